// Vectors of bytes for SSE2. Comes after sse2.h. avx512_bytes.h describes the primitives.
typedef __m128i Bytes;
#include "unmasked_bytes.h"

ALWAYS_INLINE Bytes splat_byte(uint8_t value) { return _mm_set1_epi8(value); }
ALWAYS_INLINE Bytes larger_bytes(Bytes a, Bytes b) { return _mm_max_epu8(a, b); }
ALWAYS_INLINE Bytes splat_short(int16_t value) { return _mm_set1_epi16(value); }

ALWAYS_INLINE Bytes rounded_bytes(const Vec *x, Bytes zero_point) {
    __m128i low = _mm_packs_epi32(_mm_cvtps_epi32(x[0]), _mm_cvtps_epi32(x[1]));
    __m128i high = _mm_packs_epi32(_mm_cvtps_epi32(x[2]), _mm_cvtps_epi32(x[3]));
    return _mm_packus_epi16(_mm_adds_epi16(low, zero_point), _mm_adds_epi16(high, zero_point));
}

ALWAYS_INLINE void store_interleaved(uint8_t *target, const Bytes *x) {
    Bytes first[] = {_mm_unpacklo_epi8(x[0], x[1]), _mm_unpackhi_epi8(x[0], x[1])};
    Bytes second[] = {_mm_unpacklo_epi8(x[2], x[3]), _mm_unpackhi_epi8(x[2], x[3])};
    UNROLLED_FOR (i, 2) {
        store_some_bytes(target + 2 * i * BYTE_LANES, _mm_unpacklo_epi16(first[i], second[i]), 0, BYTE_LANES);
        store_some_bytes(target + (2 * i + 1) * BYTE_LANES, _mm_unpackhi_epi16(first[i], second[i]), 0, BYTE_LANES);
    }
}

ALWAYS_INLINE Bytes look_up_bytes(const uint8_t *table, Bytes x) {
    uint64_t halves[2] = {0, 0};
    UNROLLED_FOR (i, BYTE_LANES) halves[i / 8] |= (uint64_t)table[x[i / 8] >> i % 8 * 8 & UINT8_MAX] << i % 8 * 8;
    return _mm_set_epi64x(halves[1], halves[0]);
}
