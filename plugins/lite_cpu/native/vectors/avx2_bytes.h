// Vectors of bytes for AVX2. Comes after avx2.h. avx512_bytes.h describes the primitives.
typedef __m256i Bytes;
#include "unmasked_bytes.h"

ALWAYS_INLINE Bytes splat_byte(uint8_t value) { return _mm256_set1_epi8(value); }
ALWAYS_INLINE Bytes larger_bytes(Bytes a, Bytes b) { return _mm256_max_epu8(a, b); }
ALWAYS_INLINE Bytes splat_short(int16_t value) { return _mm256_set1_epi16(value); }

ALWAYS_INLINE Bytes rounded_bytes(const Vec *x, Bytes zero_point) {
    __m256i low = _mm256_packs_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
    __m256i high = _mm256_packs_epi32(_mm256_cvtps_epi32(x[2]), _mm256_cvtps_epi32(x[3]));
    __m256i bytes = _mm256_packus_epi16(_mm256_adds_epi16(low, zero_point), _mm256_adds_epi16(high, zero_point));
    return _mm256_permutevar8x32_epi32(bytes, (__m256i)(Bits){0, 4, 1, 5, 2, 6, 3, 7});
}

ALWAYS_INLINE void store_interleaved(uint8_t *target, const Bytes *x) {
    Bytes first[] = {_mm256_unpacklo_epi8(x[0], x[1]), _mm256_unpackhi_epi8(x[0], x[1])};
    Bytes second[] = {_mm256_unpacklo_epi8(x[2], x[3]), _mm256_unpackhi_epi8(x[2], x[3])};
    UNROLLED_FOR (i, 2) {
        Bytes low = _mm256_unpacklo_epi16(first[i], second[i]), high = _mm256_unpackhi_epi16(first[i], second[i]);
        store_some_bytes(target + i * BYTE_LANES, _mm256_permute2x128_si256(low, high, 0x20), 0, BYTE_LANES);
        store_some_bytes(target + (i + 2) * BYTE_LANES, _mm256_permute2x128_si256(low, high, 0x31), 0, BYTE_LANES);
    }
}

#define HAS_BYTE_PAIRS
// Broadcasts and blends leave only one instruction to the shuffle units.
ALWAYS_INLINE Bits load_byte_pairs(const uint8_t *low, const uint8_t *high) {
    const __m256i both = _mm256_blend_epi32(_mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)low)),
                                            _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)high)), 0xcc);
    return (Bits)_mm256_shuffle_epi8(both, (__m256i)((UnsignedBits){0, 1, 2, 3, 4, 5, 6, 7} * 0x10001 + 0x80088000));
}

ALWAYS_INLINE Bits short_products(Bits a, Bits b) { return (Bits)_mm256_madd_epi16((__m256i)a, (__m256i)b); }

// A shuffle picks from 16 entries, or gives 0 for an index whose top bit is set. Blends pick by the three bits between.
ALWAYS_INLINE Bytes look_up_bytes(const uint8_t *table, Bytes x) {
    const Bytes flipped = x ^ splat_byte(0x80);
    Bytes found[8];
    UNROLLED_FOR (i, 8) {
        Bytes low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + i));
        Bytes high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + i + 8));
        found[i] = _mm256_shuffle_epi8(low, x) | _mm256_shuffle_epi8(high, flipped);
    }
    UNROLLED_FOR (i, 4) found[i] = _mm256_blendv_epi8(found[2 * i], found[2 * i + 1], _mm256_slli_epi16(x, 3));
    UNROLLED_FOR (i, 2) found[i] = _mm256_blendv_epi8(found[2 * i], found[2 * i + 1], _mm256_slli_epi16(x, 2));
    return _mm256_blendv_epi8(found[0], found[1], _mm256_slli_epi16(x, 1));
}
