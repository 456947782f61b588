// Depthwise convolution. A tile is a row of outputs by one vector of channels, and each input that it loads serves
// every output that it touches. Weights are packed as [vector of channels][row][column][lane].

#ifndef STORE_DEPTHWISE_TILE
#define STORE_DEPTHWISE_TILE store_tile
typedef float DepthwiseOutput;
#endif

enum { DEPTHWISE_ROWS = REGISTERS / 16, DEPTHWISE_TILE = 8, DEPTHWISE_STEP = 8, MAX_UNROLLED_KERNEL = 7 };

// Where a tile lies. One at the image's edge tests each load, and one with a partial vector of channels masks them too.
enum { TILE_INSIDE, TILE_AT_EDGE, TILE_PARTIAL };

// One column of tiles, down a few output rows.
typedef struct {
    const float *const *inputs;  // the rows from the first one's window on; NULL for padding
    const Stage *stage;
    const Epilogue *epilogue;
    DepthwiseOutput *out;
    Int rows, x;
    Range channels;
} TileColumn;

// A `kernel` of 0 stands for any window, with no reuse of loads.
ALWAYS_INLINE void accumulate_row(Vec *sums, const float *row, Int offset, const float *weight, const Stage *stage,
                                  Int first, LaneMask active, const int kernel, const int stride, const int position) {
    const Window *columns = &stage->columns;
    const uint64_t width = columns->size;
    const Int channels = stage->channels;
    if (!kernel) {
        for (Int tap = 0; tap < columns->kernel; tap++) {
            Vec factor = load(weight + tap * LANES);
            UNROLLED_FOR (i, DEPTHWISE_TILE) {
                Int x = i * columns->stride + tap * columns->dilation;
                if ((uint64_t)(first + x) >= width) continue;
                Vec value = load_masked(row + (offset + x * channels), active);
                ACCUMULATE(sums[i], value, factor);
            }
        }
        return;
    }
    Vec factors[MAX_UNROLLED_KERNEL];
    UNROLLED_FOR (tap, kernel) factors[tap] = load(weight + tap * LANES);
    uintptr_t address = (uintptr_t)row + offset * FLOAT_BYTES;  // it may start in the padding
    UNROLLED_FOR (x, (DEPTHWISE_TILE - 1) * stride + kernel) {
        if (position == TILE_INSIDE || (uint64_t)(first + x) < width) {
            const float *source = (const float *)(address + x % 4 * channels * FLOAT_BYTES);
            Vec value = load_masked(source, active);
            UNROLLED_FOR (tap, kernel) {
                int distance = x - tap;
                if (distance >= 0 && distance % stride == 0 && distance / stride < DEPTHWISE_TILE)
                    ACCUMULATE(sums[distance / stride], value, factors[tap]);
            }
        }
        if (x % 4 < 3) continue;
        address += 4 * channels * FLOAT_BYTES;
        KEEP_IN_REGISTER(address);
    }
}

ALWAYS_INLINE void depthwise_column(const TileColumn *column, const int kernel, const int stride, const int position) {
    const Stage *stage = column->stage;
    const Int channels = stage->channels, kernel_rows = stage->rows.kernel, width = stage->columns.out_size;
    const Int row_weights = (kernel ? kernel : stage->columns.kernel) * LANES;
    const Int first = column->x * stage->columns.stride - stage->columns.pad_before;
    const Int valid = position == TILE_INSIDE ? DEPTHWISE_TILE : width - column->x;
    for (Int channel = column->channels.begin; channel < column->channels.end; channel += LANES) {
        LaneMask active = first_lanes(position == TILE_PARTIAL ? min_int(LANES, channels - channel) : LANES);
        const float *const *inputs = column->inputs;
        Int element = column->x * channels + channel;
        for (Int y = 0; y < column->rows; y += DEPTHWISE_ROWS) {
            Vec sums[DEPTHWISE_ROWS][DEPTHWISE_TILE];
            UNROLLED_FOR (r, DEPTHWISE_ROWS)
                start_tile(sums[r], DEPTHWISE_TILE, 1, active, column->epilogue->bias, channel);
            const float *weight = stage->weight + channel / LANES * kernel_rows * row_weights;
            for (Int tap = 0; tap < kernel_rows; tap++, weight += row_weights) {
                UNROLLED_FOR (r, DEPTHWISE_ROWS) {
                    const float *row = inputs[(y + r) * stage->rows.stride + tap * stage->rows.dilation];
                    if (row && (r == 0 || y + r < column->rows))
                        accumulate_row(sums[r], row, first * channels + channel, weight, stage, first, active, kernel,
                                       stride, position);
                }
            }
            UNROLLED_FOR (r, DEPTHWISE_ROWS) {
                if (r && y + r == column->rows) continue;
                const Epilogue *epilogue = column->epilogue;
                if (epilogue->residual)
                    add_to_tile(sums[r], DEPTHWISE_TILE, 1, active, valid, epilogue->residual + element, channels);
                activate_tile(sums[r], DEPTHWISE_TILE, 1, active, epilogue, channel);
                STORE_DEPTHWISE_TILE(sums[r], DEPTHWISE_TILE, 1, active, valid, column->out + element, channels);
                element += width * channels;
            }
        }
    }
}

typedef void ColumnKernel(const TileColumn *column, int position);

#define DEPTHWISE_KERNEL(kernel, stride)                                                           \
    NEVER_INLINE void f32_depthwise_k##kernel##s##stride(const TileColumn *column, int position) { \
        if (position == TILE_PARTIAL || !kernel) {                                                 \
            depthwise_column(column, kernel, stride, TILE_PARTIAL);                                \
        } else if (position == TILE_AT_EDGE) {                                                     \
            depthwise_column(column, kernel, stride, TILE_AT_EDGE);                                \
        } else {                                                                                   \
            depthwise_column(column, kernel, stride, TILE_INSIDE);                                 \
        }                                                                                          \
    }
DEPTHWISE_KERNEL(0, 1)
DEPTHWISE_KERNEL(3, 1)
DEPTHWISE_KERNEL(3, 2)
DEPTHWISE_KERNEL(5, 1)
DEPTHWISE_KERNEL(5, 2)
DEPTHWISE_KERNEL(7, 1)

static ColumnKernel *pick_column_kernel(const Window *columns) {
    if (columns->dilation == 1 && columns->stride <= 2) {
        bool is_dense = columns->stride == 1;
        if (columns->kernel == 3) return is_dense ? f32_depthwise_k3s1 : f32_depthwise_k3s2;
        if (columns->kernel == 5) return is_dense ? f32_depthwise_k5s1 : f32_depthwise_k5s2;
        if (columns->kernel == 7 && is_dense) return f32_depthwise_k7s1;
    }
    return f32_depthwise_k0s1;
}

// A channel block is one vector of channels.
ALWAYS_INLINE Range band_channels(const Band *band) {
    return (Range){band->channel_blocks.begin * LANES,
                   min_int(band->stage->out_channels, band->channel_blocks.end * LANES)};
}

static void f32_depthwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Window *rows = &stage->rows, *columns = &stage->columns;
    ColumnKernel *kernel = pick_column_kernel(columns);
    Int width = columns->out_size, step = round_up(even_slice(range_size(band->rows), DEPTHWISE_STEP), DEPTHWISE_ROWS);
    Int most_inputs = range_size(window_reach(rows, (Range){0, step}));
    const float **inputs = take(stage->call, workspace, most_inputs * sizeof *inputs);
    if (!inputs) return;
    Range channels = band_channels(band);
    Int whole_end = channels.end / LANES * LANES;

    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        Int count = min_int(step, band->rows.end - y), pixel = (y - band->rows.begin) * width;
        Range reach = window_reach(rows, (Range){y, y + count});
        for (Int row = reach.begin; row < reach.begin + most_inputs; row++)
            inputs[row - reach.begin] = row >= 0 && row < min_int(rows->size, reach.end) ? row_at(&band->x, row) : NULL;
        Epilogue epilogue = epilogue_from(&stage->epilogue, (band_first_pixel(band) + pixel) * stage->channels, 0);
        TileColumn column = {inputs, stage, &epilogue, (DepthwiseOutput *)band->out + pixel * stage->channels, count};
        for (column.x = 0; column.x < width; column.x += DEPTHWISE_TILE) {
            Range under = window_reach(columns, (Range){column.x, column.x + DEPTHWISE_TILE});
            bool is_edge = under.begin < 0 || under.end > columns->size || column.x + DEPTHWISE_TILE > width;
            column.channels = (Range){channels.begin, whole_end};
            kernel(&column, is_edge ? TILE_AT_EDGE : TILE_INSIDE);
            column.channels = (Range){whole_end, channels.end};
            if (whole_end < channels.end) kernel(&column, TILE_PARTIAL);
        }
        stage->call->instruction_set->finish_pixels(band, (Range){pixel, pixel + count * width}, channels, workspace);
    }
}
