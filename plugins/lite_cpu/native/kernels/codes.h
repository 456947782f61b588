// The input of an integer product: floats that are whole multiples of a step, narrowed to bytes or shorts.

ALWAYS_INLINE void encode_as(void *target, const float *source, Int count, float factor, Int zero, const int per_word) {
    const Vec offset = splat(0x1.8p23f + zero);  // leaves the nearest integer in a sum's lowest bits
    FOR_VECTORS(i, part, count, {
        Vec codes = multiply_add(load_part(source + i, part), splat(factor), offset);
        if (per_word == BYTE_CODES) store_low_bytes((uint8_t *)target + i, codes);
        if (per_word == SHORT_CODES) store_low_shorts((uint16_t *)target + i, codes);
    });
}

// It may write up to a vector beyond the codes.
static void encode(const Codes *codes, void *target, const float *source, Int count, Int zero) {
    if (codes->per_word == BYTE_CODES) {
        encode_as(target, source, count, codes->factor, zero, BYTE_CODES);
    } else {
        encode_as(target, source, count, codes->factor, zero, SHORT_CODES);
    }
}

ALWAYS_INLINE Vec least_number(Vec least, Vec x) { return choose(x < least, x, least); }

// The code for 0.0. Bytes are unsigned, so it must lift the lowest of these floats to zero or above.
static Int zero_code(const Codes *codes, const float *source, Int count) {
    if (codes->zero >= 0) return codes->zero;
    Vec lowest[4] = {0};
    Int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        UNROLLED_FOR (j, 4) lowest[j] = least_number(lowest[j], load(source + i + j * LANES));
    FOR_VECTORS(j, part, count - i, lowest[0] = least_number(lowest[0], load_part(source + i + j, part)));
    float depth = max_lanes(-at_most(at_most(lowest[0], lowest[1]), at_most(lowest[2], lowest[3]))) * codes->factor;
    return depth < UINT8_MAX ? (Int)(depth + 0.5f) : UINT8_MAX;
}
