// Vectors of bytes for AVX-512. Comes after avx512.h. The other instruction sets have the same primitives.
enum { BYTE_LANES = 4 * LANES };
typedef __m512i Bytes;

ALWAYS_INLINE __mmask64 first_bytes(Int count) { return count >= BYTE_LANES ? ~0ull : (1ull << count) - 1; }

// The first `count` bytes, which may be more than fit. The rest of the vector is undefined.
ALWAYS_INLINE Bytes load_byte_vector(const uint8_t *source, Int count) {
    if (__builtin_constant_p(count) && count == BYTE_LANES) return _mm512_loadu_si512(source);
    return _mm512_maskz_loadu_epi8(first_bytes(count), source);
}

// Vector number `vector` of a row of `count` bytes, with a byte in each lane. It may lie past the row's end.
ALWAYS_INLINE Bits load_widened(const uint8_t *row, int vector, Int count) {
    if (__builtin_constant_p(count) && count >= (vector + 1) * LANES) return load_bytes(row + vector * LANES);
    __mmask16 active = first_bytes(count) >> vector * LANES;
    return (Bits)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(active, row + vector * LANES));
}

// Store `count` bytes of x, from number `first` on.
ALWAYS_INLINE void store_some_bytes(uint8_t *target, Bytes x, int first, Int count) {
    if (!__builtin_constant_p(count) || count % LANES || count == 3 * LANES || count > BYTE_LANES) {
        _mm512_mask_storeu_epi8((void *)((uintptr_t)target - first), first_bytes(count) << first, x);
    } else if (count == BYTE_LANES) {
        _mm512_storeu_si512(target, x);
    } else if (count == 2 * LANES) {
        _mm256_storeu_si256((void *)target, first ? _mm512_extracti64x4_epi64(x, 1) : _mm512_castsi512_si256(x));
    } else {
        _mm_storeu_si128((void *)target, first == 0           ? _mm512_castsi512_si128(x)
                                         : first == LANES     ? _mm512_extracti32x4_epi32(x, 1)
                                         : first == 2 * LANES ? _mm512_extracti32x4_epi32(x, 2)
                                                              : _mm512_extracti32x4_epi32(x, 3));
    }
}

ALWAYS_INLINE Bytes splat_byte(uint8_t value) { return _mm512_set1_epi8(value); }
ALWAYS_INLINE Bytes larger_bytes(Bytes a, Bytes b) { return _mm512_max_epu8(a, b); }
ALWAYS_INLINE Bytes splat_short(int16_t value) { return _mm512_set1_epi16(value); }

// Moves word 4 * i + j to place 4 * j + i. Packing and unpacking stay within 128 bits, and this makes up for that.
ALWAYS_INLINE Bytes transposed_words(Bytes x) {
    return _mm512_permutexvar_epi32((__m512i)(Bits){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, x);
}

// Four vectors, rounded to even, plus a zero point from `splat_short`, and saturated. None may reach 2^31.
ALWAYS_INLINE Bytes rounded_bytes(const Vec *x, Bytes zero_point) {
    __m512i low = _mm512_packs_epi32(_mm512_cvtps_epi32(x[0]), _mm512_cvtps_epi32(x[1]));
    __m512i high = _mm512_packs_epi32(_mm512_cvtps_epi32(x[2]), _mm512_cvtps_epi32(x[3]));
    return transposed_words(
        _mm512_packus_epi16(_mm512_adds_epi16(low, zero_point), _mm512_adds_epi16(high, zero_point)));
}

// target[4 * i + j] = x[j][i].
ALWAYS_INLINE void store_interleaved(uint8_t *target, const Bytes *x) {
    Bytes a = transposed_words(x[0]), b = transposed_words(x[1]), c = transposed_words(x[2]),
          d = transposed_words(x[3]);
    Bytes first[] = {_mm512_unpacklo_epi8(a, b), _mm512_unpackhi_epi8(a, b)};
    Bytes second[] = {_mm512_unpacklo_epi8(c, d), _mm512_unpackhi_epi8(c, d)};
    UNROLLED_FOR (i, 2) {
        _mm512_storeu_si512(target + 2 * i * BYTE_LANES, _mm512_unpacklo_epi16(first[i], second[i]));
        _mm512_storeu_si512(target + (2 * i + 1) * BYTE_LANES, _mm512_unpackhi_epi16(first[i], second[i]));
    }
}

// For each short, a short whose low byte is the entry that its own low byte names.
ALWAYS_INLINE Bytes look_up_shorts(const Bytes *table, Bytes x) {
    Bytes pair = _mm512_srli_epi16(x, 1);
    Bytes low = _mm512_permutex2var_epi16(table[0], pair, table[1]);
    Bytes high = _mm512_permutex2var_epi16(table[2], pair, table[3]);
    Bytes both = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, splat_short(0x80)), low, high);
    return _mm512_mask_srli_epi16(both, _mm512_test_epi16_mask(x, splat_short(1)), both, 8);
}

// table[x], for a table of 256.
ALWAYS_INLINE Bytes look_up_bytes(const uint8_t *table, Bytes x) {
    Bytes entries[4];
    UNROLLED_FOR (i, 4) entries[i] = load_byte_vector(table + i * BYTE_LANES, BYTE_LANES);
    Bytes even = look_up_shorts(entries, x), odd = look_up_shorts(entries, _mm512_srli_epi16(x, 8));
    return _mm512_mask_blend_epi8(0x5555555555555555, _mm512_slli_epi16(odd, 8), even);
}
