// Vector primitives and register tiles for SSE2, which every x86-64 processor has.
enum { LANES = 4, REGISTERS = 16, MAX_PANEL_VECTORS = 2, MOST_PAIRED_COLUMNS = 0 };
#define TILE_ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define PANEL_COUNT(vectors) ceil_div(vectors, 2)

#include "four_lanes.h"

ALWAYS_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return a * b + c; }
ALWAYS_INLINE Vec subtract_product(Vec c, Vec a, Vec b) { return c - a * b; }
ALWAYS_INLINE Vec at_least(Vec x, Vec bound) { return _mm_max_ps(bound, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec bound) { return _mm_min_ps(bound, x); }
ALWAYS_INLINE Vec within(Vec x, Vec size) { return at_most(at_least(x, -size), size); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm_sqrt_ps(x); }
ALWAYS_INLINE bool any_lane(Bits mask) { return _mm_movemask_ps((Vec)mask); }
ALWAYS_INLINE UnsignedBits least_unsigned(UnsignedBits a, UnsignedBits b) {
    return (UnsignedBits)choose(a < b, (Vec)a, (Vec)b);
}

ALWAYS_INLINE Vec round_even(Vec x) {
    Vec size = absolute(x), whole = splat(0x1p23f);  // from here up, every float is a whole number
    return choose(size < whole, with_sign_of((size + whole) - whole, x), x);
}

ALWAYS_INLINE float max_lanes(Vec x) {
    Vec half = _mm_max_ps(x, _mm_movehl_ps(x, x));
    return half[0] > half[1] ? half[0] : half[1];
}

#define ACCUMULATE(sum, a, b) ((sum) += (a) * (b))
#define ACCUMULATE_SPLAT ACCUMULATE

// Each lane of `sum` adds the products of its two signed shorts.
ALWAYS_INLINE Vec dot_shorts(Vec sum, Vec a, Vec b) {
    return (Vec)_mm_add_epi32((__m128i)sum, _mm_madd_epi16((__m128i)a, (__m128i)b));
}

ALWAYS_INLINE Vec load_halves(const void *source) {
    Vec x;
    load_elements(&x, source, TYPE_FLOAT16, 1, LANES);
    return x;
}

ALWAYS_INLINE void store_halves(void *target, Vec x) {
    store_elements(target, (Register){&x, -1}, TYPE_FLOAT16, LANES);
}
