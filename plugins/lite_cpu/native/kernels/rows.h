// Walking a row of floats whose length is not a whole number of vectors.

// Run the statements for each vector of a row of `count` floats. `i` is its offset, and `active` masks the last one.
#define FOR_VECTORS(i, active, count, ...)                    \
    do {                                                      \
        Int i = 0;                                            \
        for (; i + LANES <= (count); i += LANES) {            \
            const LaneMask active = first_lanes(LANES);       \
            __VA_ARGS__;                                      \
        }                                                     \
        if (i < (count)) {                                    \
            const LaneMask active = first_lanes((count) - i); \
            __VA_ARGS__;                                      \
        }                                                     \
    } while (0)

ALWAYS_INLINE Vec lane_numbers(void) {
    static const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(numbers);
}

// The first `count` lanes from memory, and `filler` in the others.
ALWAYS_INLINE Vec load_or(const float *source, Int count, float filler) {
    return choose(lane_numbers() < (float)count, load_masked(source, first_lanes(count)), splat(filler));
}

ALWAYS_INLINE void copy_floats(float *target, const float *source, Int count) {
    FOR_VECTORS(i, active, count, store_masked(target + i, load_masked(source + i, active), active));
}

ALWAYS_INLINE void fill_floats(float *target, float value, Int count) {
    FOR_VECTORS(i, active, count, store_masked(target + i, splat(value), active));
}

enum { STREAM_PREFETCH_BYTES = 512 };

// For a long stream that is not in cache. The processor's own prefetcher stops at the end of each page.
ALWAYS_INLINE void prefetch_stream(const float *at) {
    __builtin_prefetch((const void *)((uintptr_t)at + STREAM_PREFETCH_BYTES));
}

ALWAYS_INLINE Vec load_streamed(const float *source, LaneMask active) {
    prefetch_stream(source);
    return load_masked(source, active);
}
