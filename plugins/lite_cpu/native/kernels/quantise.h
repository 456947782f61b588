// Quantising the input of an integer GEMM to bytes or shorts. The floats are already whole multiples of the scale.

ALWAYS_INLINE void quantise_as(void *target, const float *source, Int count, float inverse_scale, Int zero_point,
                               const int per_word) {
    const Vec offset = splat(0x1.8p23f + zero_point);  // leaves the nearest integer in a sum's lowest bits
    FOR_VECTORS(i, active, count, {
        Vec quantised = multiply_add(load_masked(source + i, active), splat(inverse_scale), offset);
        if (per_word == FOUR_BYTES) store_low_bytes((uint8_t *)target + i, quantised);
        if (per_word == TWO_SHORTS) store_low_shorts((uint16_t *)target + i, quantised);
    });
}

// It may write up to one vector past the end of the result.
static void quantise(const Quantisation *quantisation, void *target, const float *source, Int count, Int zero_point) {
    if (quantisation->per_word == FOUR_BYTES) {
        quantise_as(target, source, count, quantisation->inverse_scale, zero_point, FOUR_BYTES);
    } else {
        quantise_as(target, source, count, quantisation->inverse_scale, zero_point, TWO_SHORTS);
    }
}

ALWAYS_INLINE Vec least_number(Vec least, Vec x) { return choose(x < least, x, least); }

// Bytes are unsigned, so a dynamic zero point must be large enough to quantise the lowest of these floats to 0 or more.
static Int find_zero_point(const Quantisation *quantisation, const float *source, Int count) {
    if (quantisation->zero_point >= 0) return quantisation->zero_point;
    Vec lowest[4] = {0};
    Int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLLED_FOR (j, 4) lowest[j] = least_number(lowest[j], load(source + i + j * LANES));
    FOR_VECTORS(j, active, count - i, lowest[0] = least_number(lowest[0], load_masked(source + i + j, active)));
    float needed =
        max_lanes(-at_most(at_most(lowest[0], lowest[1]), at_most(lowest[2], lowest[3]))) * quantisation->inverse_scale;
    return needed < UINT8_MAX ? (Int)(needed + 0.5f) : UINT8_MAX;
}

ALWAYS_INLINE Vec add_bytes(Vec total, Vec words) {
    ACCUMULATE_BYTES(total, words, (Vec)((Bits){0} + 0x01010101));
    return total;
}

// The sum of the bytes in each row of A. It must be below 2^24, since the lanes are added as floats.
static void sum_row_bytes(uint32_t *sums, const MatrixA *a, Int rows) {
    for (Int row = 0; row < rows; row++) {
        const float *words = a->data + (a->row_offsets ? a->row_offsets[row] : row * a->stride);
        Vec total = splat(0);
        for (const Int *tap = a->tap_offsets; tap < a->tap_offsets + a->taps; tap++)
            FOR_VECTORS(i, active, a->depth, total = add_bytes(total, load_masked(words + *tap + i, active)));
        sums[row] = sum_lanes(__builtin_convertvector((Bits)total, Vec));
    }
}
