// Leaving out the last keys of some queries if a mask hides them, as a causal one does for half of all the scores.
//
// Their weights are exactly zero only if every number is moderate, and a weight of zero would not stop a NaN in a
// value.

#define HIDING_MASK -0x1p120f
#define MODERATE 0x1p28f  // a score is at most the product of three such numbers, so it cannot offset such a mask

static bool are_moderate(const float *x, Int rows, Int columns, Int stride) {
    Bits is_large = {0};
    for (Int row = 0; row < rows; row++, x += stride)
        FOR_VECTORS(i, active, columns, is_large |= ~(absolute(load_masked(x + i, active)) < MODERATE));
    return !any_lane(is_large);
}

// How many keys there are up to the last that one of the queries sees. All, unless each of the queries sees some key.
static Int keys_in_sight(const Call *call, const Attention *attention, Int image, Int head, Range queries) {
    const Int keys = attention->keys;
    if (!attention->mask_key_stride || !(fabs(attention->scale) * attention->depth < MODERATE)) return keys;
    Int most = 0;
    for (Int query = queries.end - 1; query >= queries.begin && most < keys; query--) {
        const float *mask = head_row(call, &attention->mask, image, head, query);
        Int end = keys;
        while (end >= LANES && !any_lane(~(load(mask + end - LANES) <= HIDING_MASK))) end -= LANES;
        while (end && mask[end - 1] <= HIDING_MASK) end--;
        most = end && mask[end - 1] > -MODERATE ? max_int(most, end) : keys;
    }
    return most;
}
