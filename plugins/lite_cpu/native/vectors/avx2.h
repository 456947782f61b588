// Vector primitives and register tiles for AVX2 with FMA.
enum { LANES = 8, REGISTERS = 16, MAX_PANEL_VECTORS = 3, MOST_PAIRED_COLUMNS = 0 };
#define TILE_ROWS(vectors) ((vectors) == 3 ? 4 : (vectors) == 2 ? 6 : 8)
#define PANEL_COUNT(vectors) max_int(1, (vectors) / 2)

#define HAS_FMA
#define HAS_DOT_BYTE_PAIRS
#include "types.h"

// Selects the first few lanes of a vector, for masked loads and stores.
typedef Int LaneMask;

ALWAYS_INLINE LaneMask first_lanes(Int count) { return count; }

ALWAYS_INLINE Vec load_masked(const float *source, LaneMask active) {
    static const int32_t masks[2 * LANES] = {-1, -1, -1, -1, -1, -1, -1, -1};
    if (__builtin_constant_p(active) && active == LANES) return load(source);
    return _mm256_maskload_ps(source, _mm256_loadu_si256((const __m256i *)(masks + LANES - active)));
}

// In pieces, because a masked store is microcoded on AMD's cores.
ALWAYS_INLINE void store_masked(float *target, Vec value, LaneMask active) {
    if (active == LANES) {
        store(target, value);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(value);
    if (active & 4) {
        _mm_storeu_ps(target, rest);
        rest = _mm256_extractf128_ps(value, 1);
    }
    if (active & 2) {
        memcpy(target + (active & 4), &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (active & 1) target[active - 1] = rest[0];
}

ALWAYS_INLINE Vec splat(float value) { return _mm256_set1_ps(value); }
ALWAYS_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
ALWAYS_INLINE Vec subtract_product(Vec c, Vec a, Vec b) { return _mm256_fnmadd_ps(a, b, c); }
ALWAYS_INLINE Vec at_least(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
ALWAYS_INLINE Vec within(Vec x, Vec size) { return at_most(at_least(x, -size), size); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm256_sqrt_ps(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
ALWAYS_INLINE bool any_lane(Bits mask) { return _mm256_movemask_ps((Vec)mask); }
ALWAYS_INLINE UnsignedBits least_unsigned(UnsignedBits a, UnsignedBits b) {
    return (UnsignedBits)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

ALWAYS_INLINE float sum_lanes(Vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

ALWAYS_INLINE float max_lanes(Vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return half[0] > half[1] ? half[0] : half[1];
}

// In assembly, because compilers otherwise pick another form of the instruction and then shuffle or spill registers.
#define ACCUMULATE(sum, a, b) __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#define ACCUMULATE_SPLAT ACCUMULATE

// Each lane of `sum` adds the products of its two signed shorts.
ALWAYS_INLINE Vec dot_shorts(Vec sum, Vec a, Vec b) {
    Vec products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}

ALWAYS_INLINE void store_low_bytes(void *target, Vec x) {
    __m256i low = (__m256i)((Bits)x & UINT8_MAX);
    __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64(target, _mm_packus_epi16(shorts, shorts));
}

ALWAYS_INLINE Bits load_bytes(const void *source) { return (Bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64(source)); }
ALWAYS_INLINE Vec load_halves(const void *source) { return _mm256_cvtph_ps(_mm_loadu_si128(source)); }
ALWAYS_INLINE void store_halves(void *target, Vec x) { _mm_storeu_si128(target, _mm256_cvtps_ph(x, 0)); }

// Lane i is entry number `index[i] % 16` of a table of 16 floats.
ALWAYS_INLINE Vec look_up(const Vec *table, Bits index) {
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(table[0], (__m256i)index),
                            _mm256_permutevar8x32_ps(table[1], (__m256i)index), (Vec)((UnsignedBits)index << 28));
}

// Each short of `sum` adds the two products of its unsigned bytes of `a` and signed ones of `b`. Their sum must fit.
ALWAYS_INLINE Bits dot_byte_pairs(Bits sum, Bits a, Bits b) {
    Bits products;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}
