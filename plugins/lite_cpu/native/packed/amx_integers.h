// Many rows of a quantised input on AMX. The input and the panels are those of integers.h.

ALWAYS_INLINE void add_integer_run(const PackedJob *job, const float *sums, const float *factors, const Run *run,
                                   Vec *totals) {
    const Int stride = job->slice_runs;
    if (job->zero_points) {
        const Vec zero_point = load(factors + ROW_SCALED_ZERO_POINT * PANEL_WIDTH);
        UNROLLED_FOR (r, TILE_HEIGHT) {
            Vec sum = scaled_sum((Vec)((UnsignedBits)load(sums + r * LANES) + (uint32_t)run->start), factors);
            totals[r] = multiply_add(multiply_add(splat(run->sum), zero_point, sum), splat(run->scale), totals[r]);
            run += stride;
            KEEP_IN_REGISTER(run);
        }
        return;
    }
    UNROLLED_FOR (r, TILE_HEIGHT) {
        Vec sum = scaled_sum((Vec)((UnsignedBits)load(sums + r * LANES) + (uint32_t)run->start), factors);
        totals[r] = multiply_add(sum, splat(run->scale), totals[r]);
        run += stride;
        KEEP_IN_REGISTER(run);
    }
}

static void multiply_integers_on_tiles(const PackedJob *job, const InputSlice *input, const float *panel,
                                       float *totals) {
    multiply_panel_on_tiles(job, input, panel, totals, add_integer_run, FACTOR_ROWS, BYTE_PRODUCTS);
}

static void begin_integer_tiles(const PackedJob *job) {
    claim_tiles(&previous_shapes, words_in_tile(job, BYTE_PRODUCTS));
}

#define AMX_PACKED_INTEGER_KERNELS                                                            \
    {                                                                                         \
        PANEL_STRIPS, TILE_HEIGHT, choose_integer_slices, quantise_row, NULL, widen_integers, \
            multiply_integers_on_tiles, begin_integer_tiles, end_tiles                        \
    }
