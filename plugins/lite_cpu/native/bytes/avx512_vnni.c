// The byte GEMM for AVX-512 VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "../extensions/avx512_vnni.h"
enum { FULL_TILE_ROWS = 6, STRIP_VECTORS = 4, A_OFFSET = 0 };
#include "dot_products.h"
END_TARGET

const ByteGemm AVX512_VNNI_BYTES =
    BYTE_GEMM(.name = "avx512_vnni", .instruction_set = "avx512", .extensions = AVX512_VNNI, .products_per_cycle = 128);
#endif
