// The byte GEMM for Arm's dot product, which takes factors of the same signedness.
#if defined(__aarch64__)
#include "../compiler.h"

#include <arm_neon.h>

#include "../byte_gemm.h"

BEGIN_TARGET(DOTPROD_FEATURES)
#include "../vectors/neon.h"
#include "../extensions/dotprod.h"

enum { FULL_TILE_ROWS = 6, STRIP_VECTORS = 4, A_OFFSET = 128 };

ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) {
    return dot_signed_bytes(sum, (Bits)veorq_u8((uint8x16_t)a, vdupq_n_u8(A_OFFSET)), b);
}

#include "dot_products.h"
END_TARGET

const ByteGemm DOTPROD_BYTES =
    BYTE_GEMM(.name = "dotprod", .instruction_set = "neon", .extensions = ARM_DOTPROD, .products_per_cycle = 32);
#endif
