// Narrow groups and transposed convolutions are packed as dense weights, padded with zeros that the model does not
// have. Zero times NaN or infinity is NaN, which would reach outputs that do not depend on that input. So a sum that
// comes out as NaN is computed again, from the model's own weights alone.

// The input channels that one output channel reads at one position of its window.
typedef struct {
    int32_t begin, end;
} ChannelSpan;

ALWAYS_INLINE bool is_sparse(const Stage *stage) { return pointer_at(stage->call, stage->layer->spans); }

static bool holds_nan(const float *x, Int rows, Int count, Int stride) {
    if (count == stride) count *= rows, rows = 1;
    Bits found = {0};
    for (Int row = 0; row < rows; row++, x += stride)
        FOR_VECTORS(i, active, count, found |= load_masked(x + i, active) != load_masked(x + i, active));
    return any_lane(found);
}

// One element of a product, before its epilogue. It stops at the first NaN, so a wide area of them costs little.
static float sparse_sum(const Gemm *gemm, Panel panel, Int row, Int column, const ChannelSpan *spans, Int channels) {
    const MatrixA *a = &gemm->a;
    const Int width = panel.vectors * LANES;
    const float *x = a->data + (a->row_offsets ? a->row_offsets[row] : row * a->stride);
    const float *b = gemm->b + panel.column * a->taps * a->depth;
    float sum = gemm->epilogue->bias ? gemm->epilogue->bias[column] : 0;
    for (Int tap = 0; tap < a->taps; tap++, b += a->depth * width) {
        for (Int start = 0; start < a->depth; start += channels, spans++) {
            for (Int k = start + spans->begin; k < start + spans->end; k++) {
                Int place = gemm->is_paired ? (k & ~1) * width + 2 * column + k % 2 : k * width + column - panel.column;
                sum += x[a->tap_offsets[tap] + k] * b[place];
                if (isnan(sum)) return sum;
            }
        }
    }
    return sum;
}

NEVER_INLINE void redo_nan_sums(const Gemm *gemm, const Stage *stage, Int group) {
    const Int window = stage->rows.kernel * stage->columns.kernel, channels = stage->channels / stage->layer->groups;
    const ChannelSpan *spans = pointer_at(stage->call, stage->layer->spans);
    spans += group * gemm->columns * window;
    for (Int index = gemm->panels.begin; index < gemm->panels.end; index++) {
        Panel panel = panel_at(gemm->columns, index);
        Range columns = panel_columns(gemm->columns, (Range){index, index + 1});
        for (Int row = 0; row < gemm->rows; row++) {
            for (Int column = columns.begin; column < columns.end; column++) {
                Int element = row * gemm->c_stride + column;
                if (!isnan(gemm->c[element])) continue;
                Vec sum = splat(sparse_sum(gemm, panel, row, column, spans + column * window, channels));
                finish_tile(&sum, 1, 1, first_lanes(1), 1, gemm->epilogue, column, gemm->c, element, gemm->c_stride);
            }
        }
    }
}

// The GEMM for one group of a convolution. Every op of an epilogue propagates NaN, so checking the result is enough.
static void multiply_group(const Gemm *gemm, const Stage *stage, Int group) {
    multiply(gemm);
    if (!is_sparse(stage)) return;
    Range columns = panel_columns(gemm->columns, gemm->panels);
    if (holds_nan(gemm->c + columns.begin, gemm->rows, range_size(columns), gemm->c_stride))
        redo_nan_sums(gemm, stage, group);
}
