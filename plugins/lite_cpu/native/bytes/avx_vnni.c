// The byte GEMM for AVX-VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"
#include "../extensions/avx_vnni.h"
enum { FULL_TILE_ROWS = 6, STRIP_VECTORS = 2, A_OFFSET = 0 };
#include "dot_products.h"
END_TARGET

const ByteGemm AVX_VNNI_BYTES =
    BYTE_GEMM(.name = "avx_vnni", .instruction_set = "avx2", .extensions = AVX_VNNI, .products_per_cycle = 64);
#endif
