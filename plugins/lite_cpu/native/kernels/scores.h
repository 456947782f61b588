// The softmax within attention, which is the same in every precision.

// out = exp(x - peak) * 2^doublings. Returns their sum.
ALWAYS_INLINE float exponentiate_row(float *out, const float *x, Int count, float peak, const int doublings) {
    Vec total = splat(0);
    Int i = 0;
    for (; i + LANES <= count; i += LANES) {
        Vec weights = scaled_exp(load(x + i) - peak, doublings);
        store(out + i, weights);
        total += weights;
    }
    if (i < count) {
        Vec weights = scaled_exp(load_or(x + i, count - i, -INFINITY) - peak, doublings);
        store_masked(out + i, weights, first_lanes(count - i));
        total += weights;
    }
    return sum_lanes(total);
}

ALWAYS_INLINE Int row_offset(const Heads *heads, Int image, Int head, Int row) {
    return image * heads->batch_stride + head * heads->head_stride + row * heads->row_stride;
}

ALWAYS_INLINE float *head_row(const Call *call, const Heads *heads, Int image, Int head, Int row) {
    return floats_at(call, heads->data) + row_offset(heads, image, head, row);
}

// Clear the scores that are not kept. It takes a select, since a NaN would survive a multiplication.
ALWAYS_INLINE void drop_scores(float *restrict scores, const uint8_t *restrict keep, const Attention *attention) {
    const Int keys = attention->keys;
    if (!attention->keep_key_stride) {
        if (keys && !*keep) fill_floats(scores, 0, keys);
        return;
    }
    Int key = 0;
    for (; key + LANES <= keys; key += LANES)
        store(scores + key, choose(load_bytes(keep + key) != 0, load(scores + key), splat(0)));
    for (; key < keys; key++) scores[key] = keep[key] ? scores[key] : 0;
}

// Replace a row of scores by the numerators of their softmax, and return the reciprocal of their sum.
ALWAYS_INLINE float exponentiate_scores(float *scores, const float *mask, const Attention *attention) {
    const Int keys = attention->keys;
    const Vec scale = splat(attention->scale);
    Vec peak = splat(-INFINITY);
    for (Int key = 0; key < keys; key += LANES) {
        Int lanes = min_int(LANES, keys - key);
        Vec addend = splat(mask && !attention->mask_key_stride ? *mask : 0);
        if (mask && attention->mask_key_stride)
            addend = lanes == LANES ? load(mask + key) : load_masked(mask + key, first_lanes(lanes));
        Vec score = multiply_add(load(scores + key), scale, addend);
        if (lanes < LANES) score = load_or((const float *)&score, lanes, -INFINITY);
        store(scores + key, score);
        peak = at_least(peak, score);
    }
    return keys ? 1 / exponentiate_row(scores, scores, round_up(keys, LANES), max_lanes(peak), 0) : 0;
}

// Do that for the rows of some queries, which are padded to whole vectors.
static void weigh_scores(const Call *call, const Attention *attention, Int image, Int head, Range queries,
                         float *scores, Int stride, float *inverse_sums) {
    const bool has_mask = floats_at(call, attention->mask.data);
    const uint8_t *keep = pointer_at(call, attention->keep.data);
    for (Int query = queries.begin; query < queries.end; query++, scores += stride, inverse_sums++) {
        const float *mask = has_mask ? head_row(call, &attention->mask, image, head, query) : NULL;
        if (keep) drop_scores(scores, keep + row_offset(&attention->keep, image, head, query), attention);
        *inverse_sums = exponentiate_scores(scores, mask, attention);
        if (attention->nan_to_zero && isnan(*inverse_sums)) {
            fill_floats(scores, 0, attention->keys);
            *inverse_sums = 0;
        }
    }
}
