// Packed weights times a float input.

// Whether 4-bit values are looked up in a table that has the zero point subtracted already.
ALWAYS_INLINE bool uses_table(const PackedJob *job) {
    return job->codebook || (LANES == 16 && job->bits == 4 && !job->zero_points);
}

ALWAYS_INLINE void load_table(const PackedJob *job, Vec *table) {
    static const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const float *values = job->codebook ? job->codebook : numbers;
    UNROLLED_FOR (i, 16 / LANES) table[i] = load(values + i * LANES) - (uses_table(job) ? job->zero_point : 0);
}

// Value number `i` of each word, less the zero point.
ALWAYS_INLINE Vec value_at(UnsignedBits words, int i, const Vec *table, Vec zero_point, const int bits,
                           const bool by_table) {
    Bits shifted = (Bits)(words >> i * bits);
    if (by_table) return look_up(table, shifted);
    if (LANES == 16 && bits == 4) return look_up(table, shifted) - zero_point;
    return __builtin_convertvector(shifted & ((1 << bits) - 1), Vec) - zero_point;
}

ALWAYS_INLINE void multiply_float_row_as(const PackedJob *job, Int row, const Int *strips, float *out, const int bits,
                                         const bool by_table) {
    Vec table[16 / LANES];
    load_table(job, table);
    const float *x = job->words + row * job->slice_words;
    Cursor at[STREAMS];
    Vec totals[STREAMS];
    UNROLLED_FOR (s, STREAMS) at[s] = cursor_at(job, strips[s], 0), totals[s] = splat(0);
    for (Int block = 0; block < job->blocks; block++) {
        Vec sums[STREAMS], zero_points[STREAMS];
        UNROLLED_FOR (s, STREAMS) {
            sums[s] = splat(0);
            zero_points[s] = by_table ? splat(0) : load_zero_points(job, at[s].block + block);
        }
        for (const float *end = x + job->block_size; x < end; x += 32 / bits) {
            UnsignedBits words[STREAMS];
            UNROLLED_FOR (s, STREAMS) {
                prefetch_ahead(at[s].words, PREFETCH_BYTES);
                words[s] = load_words(at[s].words, job->sign_bits, bits);
                at[s].words += LANES;
            }
            UNROLLED_FOR (i, 32 / bits) {
                Vec input = splat(x[i]);
                UNROLLED_FOR (s, STREAMS)
                    ACCUMULATE(sums[s], input, value_at(words[s], i, table, zero_points[s], bits, by_table));
            }
        }
        UNROLLED_FOR (s, STREAMS) {
            prefetch_ahead(job->scales + (at[s].block + block) * LANES, PREFETCH_BYTES / 2);
            totals[s] = multiply_add(sums[s], load_scales(job, at[s].block + block), totals[s]);
        }
    }
    UNROLLED_FOR (s, STREAMS) store_strip(job, strips[s], totals[s], out);
}

ALWAYS_INLINE void widen_float_strip(const PackedJob *job, Int strip, Range depths, float *panel, const int bits,
                                     const bool by_table) {
    Vec table[16 / LANES];
    load_table(job, table);
    const uint32_t sign_bits = job->sign_bits;
    Cursor at = cursor_at(job, strip, depths.begin);
    Int block_end = round_up(depths.begin + 1, job->block_size);
    for (Int k = depths.begin; k < depths.end; at.block++, block_end += job->block_size) {
        const Vec scale = load_scales(job, at.block), zero_point = load_zero_points(job, at.block);
        for (; k < min_int(block_end, depths.end); k += 32 / bits, at.words += LANES) {
            UnsignedBits words = load_words(at.words, sign_bits, bits);
            UNROLLED_FOR (i, 32 / bits) {
                store(panel, value_at(words, i, table, zero_point, bits, by_table) * scale);
                panel += PANEL_WIDTH;
            }
        }
    }
}

// Calls a function whose last arguments, `bits` and `by_table`, must be constants.
#define WITH_FLOAT_FORMAT(job, function, ...)                \
    (uses_table(job)  ? function(job, __VA_ARGS__, 4, true)  \
     : job->bits == 2 ? function(job, __VA_ARGS__, 2, false) \
     : job->bits == 4 ? function(job, __VA_ARGS__, 4, false) \
                      : function(job, __VA_ARGS__, 8, false))

static void multiply_float_row(const PackedJob *job, Int row, const Int *strips, float *out) {
    WITH_FLOAT_FORMAT(job, multiply_float_row_as, row, strips, out);
}

static void widen_floats(const PackedJob *job, Int strip, Range depths, float *panel) {
    WITH_FLOAT_FORMAT(job, widen_float_strip, strip, depths, panel);
}

static void copy_row(const PackedJob *job, const float *x, Int row) {
    for (Int k = 0, slice = 0; k < job->depth; k += job->slice_depth, slice++) {
        float *target = job->words + (slice * job->rows + row) * job->slice_words;
        Int count = clamp_int(job->length - k, 0, job->slice_depth);
        if (count) memcpy(target, x + k, count * FLOAT_BYTES);
        memset(target + count, 0, (job->slice_depth - count) * FLOAT_BYTES);
    }
}

// A slice of a panel stays in L1.
static void choose_float_slices(PackedJob *job, bool is_direct) {
    Int fitting = min_int(256, cache_sizes.level1 * 2 / 3 / (PANEL_WIDTH * FLOAT_BYTES));
    job->per_word = 1;
    job->slice_depth = job->slice_words = is_direct ? job->depth : round_up(even_slice(job->depth, fitting), 16);
}

static void multiply_float_panel(const PackedJob *job, const InputSlice *input, const float *panel, float *sums) {
    const Int step = 24;  // a multiple of the GEMM's tiles
    for (Int row = 0; row < input->rows; row += step) {
        prefetch_for_rows(input->next, step);
        job->call->instruction_set->add_product(input->words + row * job->slice_words, min_int(step, input->rows - row),
                                                input->depth, job->slice_words, panel, PANEL_WIDTH,
                                                sums + row * PANEL_WIDTH);
    }
}

// clang-format off
#define PACKED_FLOATS {                     \
    .panel_strips = PANEL_STRIPS,           \
    .row_granule = 1,                       \
    .choose_slices = choose_float_slices,   \
    .prepare_row = copy_row,                \
    .multiply_row = multiply_float_row,     \
    .widen_strip = widen_floats,            \
    .multiply_panel = multiply_float_panel, \
}
// clang-format on
