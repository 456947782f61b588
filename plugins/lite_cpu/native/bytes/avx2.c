// The byte GEMM for AVX2 without VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"
#include "../extensions/vnni_model.h"
enum { PANEL_VECTORS = 2, FULL_TILE_ROWS = 4 };
#include "tiles.h"
END_TARGET

const ByteGemm AVX2_BYTES =
    BYTE_GEMM(.name = "avx2", .instruction_set = "avx2", .products_per_cycle = 32);
#endif
