// Vector primitives and register tiles for AVX-512.
enum { LANES = 16, REGISTERS = 32, MAX_PANEL_VECTORS = 4, MOST_PAIRED_COLUMNS = 24 };
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define PANEL_COUNT(vectors) ceil_div(vectors, 4)

#define HAS_PAIRS
#define HAS_FMA
#define HAS_DOT_BYTE_PAIRS
#include "types.h"

// Selects the first few lanes of a vector, for masked loads and stores.
typedef __mmask16 LaneMask;

ALWAYS_INLINE LaneMask first_lanes(Int count) { return (LaneMask)((1u << count) - 1); }

ALWAYS_INLINE Vec load_masked(const float *source, LaneMask active) {
    return __builtin_constant_p(active) && active == 0xffff ? load(source) : (Vec)_mm512_maskz_loadu_ps(active, source);
}

ALWAYS_INLINE void store_masked(float *target, Vec value, LaneMask active) {
    _mm512_mask_storeu_ps(target, active, value);
}

ALWAYS_INLINE Vec splat(float value) { return _mm512_set1_ps(value); }
ALWAYS_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec subtract_product(Vec c, Vec a, Vec b) { return _mm512_fnmadd_ps(a, b, c); }
ALWAYS_INLINE Vec at_least(Vec x, Vec bound) { return _mm512_max_ps(bound, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec bound) { return _mm512_min_ps(bound, x); }
ALWAYS_INLINE Vec within(Vec x, Vec size) { return _mm512_range_ps(x, size, 2); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm512_sqrt_ps(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
ALWAYS_INLINE bool any_lane(Bits mask) { return _mm512_movepi32_mask((__m512i)mask); }
ALWAYS_INLINE UnsignedBits least_unsigned(UnsignedBits a, UnsignedBits b) {
    return (UnsignedBits)_mm512_min_epu32((__m512i)a, (__m512i)b);
}
ALWAYS_INLINE float sum_lanes(Vec x) { return _mm512_reduce_add_ps(x); }
ALWAYS_INLINE float max_lanes(Vec x) { return _mm512_reduce_max_ps(x); }

ALWAYS_INLINE Vec splat_pair(const float *source) {
    double pair;
    memcpy(&pair, source, sizeof pair);
    return (Vec)_mm512_set1_pd(pair);
}

// The sums of neighbouring lanes: eight from each vector.
ALWAYS_INLINE Vec add_pairs(Vec low, Vec high) {
    Bits even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(low, (__m512i)even, high) + _mm512_permutex2var_ps(low, (__m512i)(even + 1), high);
}

#ifdef MODEL_AVX512
#define ACCUMULATE(sum, a, b) ((sum) = multiply_add(a, b, sum))
#else
// In assembly, because compilers otherwise pick another form of the instruction and then shuffle or spill registers.
#define ACCUMULATE(sum, a, b) __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif
#define ACCUMULATE_SPLAT ACCUMULATE

// Each lane of `sum` adds the products of its two signed shorts.
ALWAYS_INLINE Vec dot_shorts(Vec sum, Vec a, Vec b) {
    return (Vec)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
}

ALWAYS_INLINE void store_low_bytes(void *target, Vec x) { _mm_storeu_si128(target, _mm512_cvtepi32_epi8((__m512i)x)); }
ALWAYS_INLINE Bits load_bytes(const void *source) { return (Bits)_mm512_cvtepu8_epi32(_mm_loadu_si128(source)); }
ALWAYS_INLINE Vec load_halves(const void *source) { return _mm512_cvtph_ps(_mm256_loadu_si256(source)); }
ALWAYS_INLINE void store_halves(void *target, Vec x) { _mm256_storeu_si256(target, _mm512_cvtps_ph(x, 0)); }

// Lane i is entry number `index[i] % 16` of a table of 16 floats.
ALWAYS_INLINE Vec look_up(const Vec *table, Bits index) { return _mm512_permutexvar_ps((__m512i)index, *table); }

// Each short of `sum` adds the two products of its unsigned bytes of `a` and signed ones of `b`. Their sum must fit.
ALWAYS_INLINE Bits dot_byte_pairs(Bits sum, Bits a, Bits b) {
#ifdef MODEL_AVX512
    return (Bits)_mm512_add_epi16((__m512i)sum, _mm512_maddubs_epi16((__m512i)a, (__m512i)b));
#else
    Bits products;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#endif
}
