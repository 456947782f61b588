// The range of a tensor, for dynamic quantisation. The kernel that writes the tensor notes it while it is in cache.
//
// Extremes are two words that start as zero: the bits of the greatest value, and those of the least one's magnitude.
// As integers they keep the order of floats, with NaN above all.

ALWAYS_INLINE void raise_extreme(_Atomic uint32_t *extreme, UnsignedBits complements) {
    uint32_t known = atomic_load_explicit(extreme, memory_order_relaxed), found = 0;
    if (!any_lane(complements < INT32_MAX - known)) return;
    for (int lane = 0; lane < LANES; lane++) found = max_int(found, INT32_MAX - complements[lane]);
    while (found > known && !atomic_compare_exchange_weak(extreme, &known, found)) continue;
}

// Does nothing unless the command was asked for its `extremes`.
static inline void note_extremes(const Call *call, Address extremes, const float *x, Int rows, Int columns,
                                 Int stride) {
    _Atomic uint32_t *words = pointer_at(call, extremes);
    if (!words) return;
    // With its magnitude inverted, the largest value of a sign is the least unsigned one. The other sign is above both.
    UnsignedBits positive = (UnsignedBits){0} + INT32_MAX, negative = positive;
    for (Int row = 0; row < rows; row++, x += stride) {
        FOR_VECTORS(i, active, columns, {
            const UnsignedBits bits = (UnsignedBits)load_masked(x + i, active);
            positive = least_unsigned(positive, bits ^ INT32_MAX);
            negative = least_unsigned(negative, ~bits);
        });
    }
    raise_extreme(words, positive);
    raise_extreme(words + 1, negative);
}
