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

// Scale and mask one query's scores, which are padded to whole vectors. Returns the largest of each lane.
ALWAYS_INLINE Vec mask_scores(const Call *call, const Attention *attention, Int image, Int head, Int query,
                              float *scores) {
    const Int keys = attention->keys;
    const float *mask =
        floats_at(call, attention->mask.data) ? head_row(call, &attention->mask, image, head, query) : NULL;
    const uint8_t *keep = pointer_at(call, attention->keep.data);
    if (keep) drop_scores(scores, keep + row_offset(&attention->keep, image, head, query), attention);
    const Vec scale = splat(attention->scale);
    Vec peak = splat(-INFINITY);
    const bool varies = mask && attention->mask_key_stride;
    const Vec same_for_all = splat(mask && !varies && keys ? *mask : 0);
    Int key = 0;
    for (; key + LANES <= keys; key += LANES) {
        Vec score = multiply_add(load(scores + key), scale, varies ? load(mask + key) : same_for_all);
        store(scores + key, score);
        peak = at_least(peak, score);
    }
    if (key == keys) return peak;
    Vec addend = varies ? load_masked(mask + key, first_lanes(keys - key)) : same_for_all;
    Vec score = multiply_add(load(scores + key), scale, addend);
    store(scores + key, score = load_or((const float *)&score, keys - key, -INFINITY));
    return at_least(peak, score);
}

// Replace some queries' scores by the numerators of their softmax, and give the reciprocal of each row's sum.
static inline void weigh_scores(const Call *call, const Attention *attention, Int image, Int head, Range queries,
                                float *scores, Int stride, float *inverse_sums) {
    const Int padded = round_up(attention->keys, LANES);
    for (Int query = queries.begin; query < queries.end; query++, scores += stride, inverse_sums++) {
        const float peak = max_lanes(mask_scores(call, attention, image, head, query, scores));
        *inverse_sums = padded ? 1 / exponentiate_row(scores, scores, padded, peak, 0) : 0;
        if (attention->nan_to_zero && isnan(*inverse_sums)) {
            fill_floats(scores, 0, attention->keys);
            *inverse_sums = 0;
        }
    }
}
