// Register tiles that are stored as bfloat16: `rows` pixels by one or two vectors of channels, the last maybe partial.

typedef uint16_t Bfloat16;

ALWAYS_INLINE void add_rounded_to_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows,
                                       const Bfloat16 *source, Int stride) {
    UNROLLED_FOR (r, rows) {
        if (r >= valid_rows) continue;
        UNROLLED_FOR (v, vectors) {
            __m256i bits = _mm256_maskz_loadu_epi16(v + 1 < vectors ? first_lanes(LANES) : last, source + v * LANES);
            sums[r * vectors + v] += (Vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
        }
        source += stride;
        KEEP_IN_REGISTER(source);
    }
}

ALWAYS_INLINE void store_rounded_tile(Vec *sums, int rows, int vectors, LaneMask last, Int valid_rows, Bfloat16 *target,
                                      Int stride) {
    UNROLLED_FOR (r, rows) {
        if (r >= valid_rows) continue;
        if (vectors == 2) {
            __m512i both = (__m512i)round_in_order(sums[2 * r], sums[2 * r + 1]);
            _mm512_mask_storeu_epi16(target, (uint32_t)last << LANES | first_lanes(LANES), both);
        } else {
            _mm256_mask_storeu_epi16(target, last, round_vector(sums[r]));
        }
        target += stride;
        KEEP_IN_REGISTER(target);
    }
}
