// The byte GEMM for AVX-512 without VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "../extensions/vnni_model.h"
enum { PANEL_VECTORS = 4, FULL_TILE_ROWS = 4 };
#include "tiles.h"
END_TARGET

const ByteGemm AVX512_BYTES =
    BYTE_GEMM(.name = "avx512", .instruction_set = "avx512", .products_per_cycle = 48);
#endif
