// The byte GEMM for what every processor of the architecture has. It widens the bytes to shorts.
#include "../compiler.h"
#include "../byte_gemm.h"
#include "../scalar.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#include "../vectors/sse2.h"
#define NAME "sse2"
enum { FULL_TILE_ROWS = 4, STRIP_VECTORS = 2, A_OFFSET = 0 };

ALWAYS_INLINE Bits add_products(Bits sum, Bits a, Bits b) {
    return (Bits)_mm_add_epi32((__m128i)sum, _mm_madd_epi16((__m128i)a, (__m128i)b));
}
#else
#include <arm_neon.h>

#include "../vectors/neon.h"
#define NAME "neon"
enum { FULL_TILE_ROWS = 4, STRIP_VECTORS = 4, A_OFFSET = 0 };

// The product of two bytes fits a short.
ALWAYS_INLINE Bits add_products(Bits sum, Bits a, Bits b) {
    return (Bits)vpadalq_s16((int32x4_t)sum, vmulq_s16((int16x8_t)a, (int16x8_t)b));
}
#endif

#include "shorts.h"

ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) {
    return add_products(add_products(sum, even_unsigned(a), even_signed(b)), odd_unsigned(a), odd_signed(b));
}

#include "dot_products.h"

const ByteGemm BASELINE_BYTES = BYTE_GEMM(.name = NAME, .instruction_set = NAME, .products_per_cycle = 8);
