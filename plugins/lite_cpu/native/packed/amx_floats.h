// Many rows of a float input on AMX, with no loss of precision. A float32 is exactly the sum of three bfloat16, and a
// weight less an integer zero point is exactly one. So every product is exact, and the sums are float32.
//
// A tile is 32 values deep. Its word number j holds values j and j + 16.

enum { TILE_VALUES = 2 * TILE_WORDS, AMX_SLICE_DEPTH = 128 };

ALWAYS_INLINE Vec truncated_to_bfloat16(Vec x) { return (Vec)((UnsignedBits)x & 0xffff0000); }

ALWAYS_INLINE Vec pair_of_bfloat16(Vec first, Vec second) {
    return (Vec)((UnsignedBits)first >> 16 | (UnsignedBits)truncated_to_bfloat16(second));
}

static void split_row(const PackedJob *job, const float *x, Int row) {
    for (Int k = 0; k < job->depth; k += TILE_VALUES) {
        float *words = job->words + (k / AMX_SLICE_DEPTH * job->rows + row) * job->slice_words +
                       k % AMX_SLICE_DEPTH / 2 * FLOAT_PIECES;
        Vec rest[2];
        UNROLLED_FOR (i, 2) {
            Int count = clamp_int(job->length - k - i * LANES, 0, LANES);
            rest[i] = count ? load_masked(x + k + i * LANES, first_lanes(count)) : splat(0);
        }
        UNROLLED_FOR (piece, FLOAT_PIECES) {
            store(words + piece * TILE_WORDS, pair_of_bfloat16(rest[0], rest[1]));
            UNROLLED_FOR (i, 2) {
                Vec taken = truncated_to_bfloat16(rest[i]);
                rest[i] = choose(taken == rest[i], splat(0), rest[i] - taken);  // infinity leaves nothing, not NaN
            }
        }
    }
}

// Each run's rows of the panel are followed by one of scales.
ALWAYS_INLINE void widen_bfloat16_strip(const PackedJob *job, Int strip, Range depths, float *panel, const int bits,
                                        const bool by_table) {
    const int per_word = 32 / bits, half_words = TILE_WORDS / per_word;
    const uint32_t sign_bits = job->sign_bits;
    Vec table[16 / LANES];
    load_table(job, table);
    for (Int k = depths.begin; k < depths.end; k += job->run_size, panel += PANEL_WIDTH) {
        Cursor at = cursor_at(job, strip, k);
        const Vec zero_point = load_zero_points(job, at.block);
        for (Int done = 0; done < job->run_size; done += TILE_VALUES, at.words += half_words * LANES) {
            for (int word = 0; word < half_words; word++, at.words += LANES) {
                UnsignedBits first = load_words(at.words, sign_bits, bits);
                UnsignedBits second = load_words(at.words + half_words * LANES, sign_bits, bits);
                UNROLLED_FOR (i, per_word) {
                    store(panel, pair_of_bfloat16(value_at(first, i, table, zero_point, bits, by_table),
                                                  value_at(second, i, table, zero_point, bits, by_table)));
                    panel += PANEL_WIDTH;
                }
            }
        }
        store(panel, load_scales(job, at.block));
    }
}

static void widen_to_bfloat16(const PackedJob *job, Int strip, Range depths, float *panel) {
    WITH_FLOAT_FORMAT(job, widen_bfloat16_strip, strip, depths, panel);
}

ALWAYS_INLINE void add_float_run(const PackedJob *job, const float *sums, const float *scales, const Run *run,
                                 Vec *totals) {
    const Vec scale = load(scales);
    UNROLLED_FOR (r, TILE_HEIGHT) totals[r] = multiply_add(load(sums + r * LANES), scale, totals[r]);
}

static void multiply_floats_on_tiles(const PackedJob *job, const InputSlice *input, const float *panel, float *totals) {
    multiply_panel_on_tiles(job, input, panel, totals, add_float_run, 1, BFLOAT16_PRODUCTS);
}

static void choose_bfloat16_slices(PackedJob *job, bool is_direct) {
    job->per_word = 2;
    job->run_size = min_int(job->block_size & -job->block_size, AMX_SLICE_DEPTH);  // a power of two that divides both
    job->slice_depth = AMX_SLICE_DEPTH;
    job->slice_words = AMX_SLICE_DEPTH / 2 * FLOAT_PIECES;
}

static void begin_float_tiles(const PackedJob *job) { claim_tiles(TILE_WORDS); }

// clang-format off
#define AMX_PACKED_FLOAT_KERNELS {              \
    .panel_strips = PANEL_STRIPS,               \
    .row_granule = TILE_HEIGHT,                 \
    .choose_slices = choose_bfloat16_slices,    \
    .prepare_row = split_row,                   \
    .widen_strip = widen_to_bfloat16,           \
    .multiply_panel = multiply_floats_on_tiles, \
    .begin = begin_float_tiles,                 \
}
// clang-format on
