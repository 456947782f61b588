// One row of A times several panels at once. The weights are read once, so the product waits for memory, and a core
// gets more bandwidth from several long streams than from one. Each sum is added up in the order of gemm.h's tiles.

enum { GEMV_STREAMS = 4 };

// The panels have one width, and need not be distinct.
ALWAYS_INLINE void multiply_row_by_panels(const Gemm *gemm, const Int *indices, const int vectors) {
    const Int depth = gemm->a.depth, width = vectors * LANES, slice = slice_depth_of(&gemm->a, width);
    Int columns[GEMV_STREAMS];
    const float *b[GEMV_STREAMS];
    Vec totals[GEMV_STREAMS][MAX_PANEL_VECTORS], sums[GEMV_STREAMS][MAX_PANEL_VECTORS];
    UNROLLED_FOR (s, GEMV_STREAMS) {
        columns[s] = panel_at(gemm->columns, indices[s]).column;
        b[s] = gemm->b + columns[s] * depth;
    }
#define LAST_LANES(s) first_lanes(min_int(LANES, gemm->columns - columns[s] - width + LANES))
    for (Int first = 0; first < depth; first += slice) {
        const float *bias = first ? NULL : gemm->epilogue->bias;
        UNROLLED_FOR (s, GEMV_STREAMS) start_tile(sums[s], 1, vectors, LAST_LANES(s), bias, columns[s]);
        for (Int k = first, end = min_int(depth, first + slice); k < end; k++) {
            const Vec value = splat(gemm->a.data[k]);
            UNROLLED_FOR (s, GEMV_STREAMS)
                UNROLLED_FOR (v, vectors) {
                    const float *weights = b[s] + k * width + v * LANES;
                    if (v * LANES * FLOAT_BYTES % CACHE_LINE == 0) prefetch_stream(weights);
                    ACCUMULATE_SPLAT(sums[s][v], value, load(weights));
                }
        }
        UNROLLED_FOR (s, GEMV_STREAMS)
            UNROLLED_FOR (v, vectors) totals[s][v] = first ? sums[s][v] + totals[s][v] : sums[s][v];
    }
    for (int s = 0; s < GEMV_STREAMS; s++)
        if (!s || indices[s] != indices[0])
            finish_tile(totals[s], 1, vectors, LAST_LANES(s), 1, gemm->epilogue, columns[s], gemm->c, columns[s], 0);
#undef LAST_LANES
}

NEVER_INLINE void multiply_row(const Gemm *gemm, Range panels) {
    const Int vectors = panel_at(gemm->columns, panels.begin).vectors;
    const Int spacing = ceil_div(range_size(panels), GEMV_STREAMS);
    for (Int first = panels.begin; first < panels.begin + spacing; first++) {
        Int indices[GEMV_STREAMS];
        UNROLLED_FOR (s, GEMV_STREAMS) indices[s] = first + s * spacing < panels.end ? first + s * spacing : first;
        UNROLLED_FOR (v, MAX_PANEL_VECTORS)
            if (vectors == v + 1) multiply_row_by_panels(gemm, indices, v + 1);
    }
}

static void multiply(const Gemm *gemm) {
    const MatrixA *a = &gemm->a;
    const bool is_one_row = gemm->rows == 1 && a->taps == 1 && !a->tap_offsets[0] && !a->row_offsets && a->depth;
    Range rest = gemm->panels;
    if (is_one_row && !gemm->is_paired && range_size(rest) >= GEMV_STREAMS - 1) {
        const Int wide_panels = ceil_div(gemm->columns, LANES) % panel_count(gemm->columns);
        for (; rest.begin < min_int(wide_panels, rest.end) && wide_panels < GEMV_STREAMS - 1; rest.begin++)
            multiply_panel(gemm, rest.begin);
        const Int split = clamp_int(wide_panels, rest.begin, rest.end);
        if (rest.begin < split) multiply_row(gemm, (Range){rest.begin, split});
        if (split < rest.end) multiply_row(gemm, (Range){split, rest.end});
        return;
    }
    for (; rest.begin < rest.end; rest.begin++) multiply_panel(gemm, rest.begin);
}
