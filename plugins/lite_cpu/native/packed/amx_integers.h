// Many rows of a quantised input on AMX. The input and the panels are those of integers.h.

ALWAYS_INLINE void add_tile_to_totals(const float *sums, const float *factor_rows, const Run *run, Int run_stride,
                                      Vec *totals, const bool has_zero_points) {
    KEEP_APART(has_zero_points);
    const Factors factors = load_factors(factor_rows);
    UNROLLED_FOR (r, TILE_HEIGHT) {
        Vec biased = (Vec)((UnsignedBits)load(sums + r * LANES) + (uint32_t)run->start);
        totals[r] = add_scaled_sum(totals[r], biased, factors, run, has_zero_points);
        run += run_stride;
        KEEP_IN_REGISTER(run);
    }
}

ALWAYS_INLINE void add_integer_run(const PackedJob *job, const float *sums, const float *factor_rows, const Run *run,
                                   Vec *totals) {
    if (job->zero_points) {
        add_tile_to_totals(sums, factor_rows, run, job->slice_runs, totals, true);
    } else {
        add_tile_to_totals(sums, factor_rows, run, job->slice_runs, totals, false);
    }
}

static void multiply_integers_on_tiles(const PackedJob *job, const InputSlice *input, const float *panel,
                                       float *totals) {
    multiply_panel_on_tiles(job, input, panel, totals, add_integer_run, FACTOR_ROWS, BYTE_PRODUCTS);
}

static void begin_integer_tiles(const PackedJob *job) { claim_tiles(words_in_tile(job, BYTE_PRODUCTS)); }

// clang-format off
#define AMX_PACKED_INTEGER_KERNELS {              \
    .panel_strips = PANEL_STRIPS,                 \
    .row_granule = TILE_HEIGHT,                   \
    .choose_slices = choose_integer_slices,       \
    .prepare_row = quantise_row,                  \
    .widen_strip = widen_integers,                \
    .multiply_panel = multiply_integers_on_tiles, \
    .begin = begin_integer_tiles,                 \
}
// clang-format on
