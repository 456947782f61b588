// Reading the strips of packed weights, whose layout product.h describes.

enum { PANEL_STRIPS = REGISTERS / 8, PANEL_WIDTH = PANEL_STRIPS * LANES, PREFETCH_BYTES = 1024 };

// Where a strip's next word and block are.
typedef struct {
    const uint32_t *words;
    Int block;
} Cursor;

ALWAYS_INLINE Cursor cursor_at(const PackedJob *job, Int strip, Int depth) {
    return (Cursor){job->weights + (strip * job->strip_words + depth * job->bits / 32) * LANES,
                    strip * job->blocks + depth / job->block_size};
}

ALWAYS_INLINE UnsignedBits load_words(const uint32_t *words, uint32_t sign_bits, const int bits) {
    UnsignedBits loaded = (UnsignedBits)load((const float *)words);
    return bits == 8 ? loaded ^ sign_bits : loaded;
}

ALWAYS_INLINE Vec load_scales(const PackedJob *job, Int block) { return load(job->scales + block * LANES); }

ALWAYS_INLINE Vec load_zero_points(const PackedJob *job, Int block) {
    if (!job->zero_points) return splat(job->zero_point);
    const int sign_bit = job->sign_bits & 0xff;
    if (job->has_float_zero_points) return load((const float *)job->zero_points + block * LANES) + (float)sign_bit;
    return __builtin_convertvector(load_bytes((const uint8_t *)job->zero_points + block * LANES) ^ sign_bit, Vec);
}

// The processor's own prefetcher stops at the end of each page.
ALWAYS_INLINE void prefetch_ahead(const void *at, Int bytes) {
    __builtin_prefetch((const void *)((uintptr_t)at + bytes));
}

ALWAYS_INLINE void store_strip(const PackedJob *job, Int strip, Vec sums, float *out) {
    store_masked(out + strip * LANES, sums, first_lanes(min_int(LANES, job->columns - strip * LANES)));
}
