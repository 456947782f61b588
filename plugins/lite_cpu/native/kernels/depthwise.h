// Depthwise convolution. A tile is a row of outputs by one vector of channels, and each input that it loads serves
// every output that it touches. Weights are packed as [vector of channels][slice][row][column][lane].

#ifndef STORE_DEPTHWISE_TILE
#define STORE_DEPTHWISE_TILE store_tile
typedef float DepthwiseOutput;
#endif

enum { DEPTHWISE_ROWS = REGISTERS / 16, DEPTHWISE_TILE = 8, DEPTHWISE_STEP = 8, MAX_UNROLLED_KERNEL = 7 };
enum { STREAMED_VECTORS = 4 };

// Where a tile lies. One at the image's edge tests each load, and one with a partial vector of channels masks them too.
enum { TILE_INSIDE, TILE_AT_EDGE, TILE_PARTIAL };

// One column of tiles, down a few output rows. A dilated layer's tiles may lie on one phase of the columns, where it is
// a plain layer. `first`, `width` and `valid` then count only that phase's pixels.
typedef struct {
    const float *const *inputs;  // the rows from the first one's window on; NULL for padding
    Window window;               // over those rows
    const Stage *stage;
    const Epilogue *epilogue;
    DepthwiseOutput *out;
    Int rows;
    Int first, width, valid;      // the first input, and how many inputs and outputs there are
    Int in_element, out_element;  // where the tile starts in a row
    Int step;                     // elements between its pixels
    Range channels;
} TileColumn;

// A `kernel` of 0 stands for any window, with no reuse of loads.
ALWAYS_INLINE void accumulate_row(Vec *sums, const float *row, Int offset, const float *weight,
                                  const TileColumn *column, Int step, Int first, LaneMask active, const int kernel,
                                  const int stride, const int position) {
    const Window *columns = &column->stage->columns;
    const uint64_t width = column->width;
    if (!kernel) {
        for (Int tap = 0; tap < columns->kernel; tap++) {
            Vec factor = load(weight + tap * LANES);
            UNROLLED_FOR (i, DEPTHWISE_TILE) {
                Int x = i * columns->stride + tap * columns->dilation;
                if ((uint64_t)(first + x) >= width) continue;
                Vec value = load_masked(row + (offset + x * step), active);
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
            const float *source = (const float *)(address + x % 4 * step * FLOAT_BYTES);
            Vec value = load_masked(source, active);
            UNROLLED_FOR (tap, kernel) {
                int distance = x - tap;
                if (distance >= 0 && distance % stride == 0 && distance / stride < DEPTHWISE_TILE)
                    ACCUMULATE(sums[distance / stride], value, factors[tap]);
            }
        }
        if (x % 4 < 3) continue;
        address += 4 * step * FLOAT_BYTES;
        KEEP_IN_REGISTER(address);
    }
}

ALWAYS_INLINE void depthwise_column(const TileColumn *column, const int kernel, const int stride, const int position) {
    const Stage *stage = column->stage;
    const Int channels = stage->channels, kernel_rows = column->window.kernel, width = stage->columns.out_size;
    const Int row_weights = (kernel ? kernel : stage->columns.kernel) * LANES;
    const Int first = column->first, step = column->step;
    const Int valid = position == TILE_INSIDE ? DEPTHWISE_TILE : column->valid;
    for (Int channel = column->channels.begin; channel < column->channels.end; channel += LANES) {
        LaneMask active = first_lanes(position == TILE_PARTIAL ? min_int(LANES, channels - channel) : LANES);
        const float *const *inputs = column->inputs;
        Int element = column->out_element + channel;
        for (Int y = 0; y < column->rows; y += DEPTHWISE_ROWS) {
            Vec sums[DEPTHWISE_ROWS][DEPTHWISE_TILE];
            UNROLLED_FOR (r, DEPTHWISE_ROWS)
                start_tile(sums[r], DEPTHWISE_TILE, 1, active, column->epilogue->bias, channel);
            const float *weight = stage->weight + channel / LANES * kernel_rows * row_weights;
            for (Int tap = 0; tap < kernel_rows; tap++, weight += row_weights) {
                UNROLLED_FOR (r, DEPTHWISE_ROWS) {
                    const float *row = inputs[(y + r) * column->window.stride + tap * column->window.dilation];
                    if (row && (r == 0 || y + r < column->rows))
                        accumulate_row(sums[r], row, column->in_element + channel, weight, column, step, first, active,
                                       kernel, stride, position);
                }
            }
            UNROLLED_FOR (r, DEPTHWISE_ROWS) {
                if (r && y + r == column->rows) continue;
                const Epilogue *epilogue = column->epilogue;
                if (epilogue->residual)
                    add_to_tile(sums[r], DEPTHWISE_TILE, 1, active, valid, epilogue->residual + element, step);
                activate_tile(sums[r], DEPTHWISE_TILE, 1, active, epilogue, channel);
                STORE_DEPTHWISE_TILE(sums[r], DEPTHWISE_TILE, 1, active, valid, column->out + element, step);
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

// Into how many phases to split the columns. Short ones would leave most of each tile idle.
static Int column_phases(const Window *columns) {
    const bool is_unrolled = columns->kernel == 3 || columns->kernel == 5 || columns->kernel == 7;
    const bool are_long = columns->out_size >= DEPTHWISE_TILE / 2 * columns->dilation;
    return is_unrolled && are_long && columns->stride == 1 ? columns->dilation : 1;
}

static ColumnKernel *pick_column_kernel(const Window *columns) {
    if (columns->dilation == column_phases(columns) && columns->stride <= 2) {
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

// A volume's table has rows of its own for each output row: those of its window in one slice after the other.
static Window window_over_table(const Stage *stage) {
    const Int taps = stage->slices.kernel * stage->rows.kernel;
    return is_3d(stage) ? (Window){.kernel = taps, .stride = taps, .dilation = 1} : stage->rows;
}

// Fill a table of `size` with the input rows under some output rows.
static void list_input_rows(const Band *band, Range outputs, const float **table, Int size) {
    const Stage *stage = band->stage;
    const Window *rows = &stage->rows;
    const Range reach = window_reach(rows, outputs);
    const Int end = min_int(rows->size, reach.end);
    if (!is_3d(stage)) {
        for (Int row = reach.begin; row < reach.begin + size; row++)
            table[row - reach.begin] = row >= 0 && row < end ? row_at(&band->x, row) : NULL;
        return;
    }
    const Slices slices = slices_under(stage, band->image % stage->slices.out_size);
    for (Int top = reach.begin, i = 0; i < size; top += rows->stride) {
        for (Int slice = 0; slice < stage->slices.kernel; slice++) {
            for (Int tap = 0, row = top; tap < rows->kernel; tap++, row += rows->dilation) {
                const bool is_inside = slice >= slices.taps.begin && slice < slices.taps.end && row >= 0 && row < end;
                table[i++] = is_inside ? (const float *)row_at(&band->x, row) + slice_offset(&slices, slice) : NULL;
            }
        }
    }
}

// Compute the column's rows, on one of `phases` phases.
ALWAYS_INLINE void depthwise_phase(TileColumn *column, ColumnKernel *kernel, Range channels, Int phase, Int phases) {
    const Stage *stage = column->stage;
    const Window *columns = &stage->columns;
    const Int start = floor_div(phase - columns->pad_before, phases), whole_end = channels.end / LANES * LANES;
    const Int input_phase = phase - columns->pad_before - start * phases;
    const Int outputs = ceil_div(columns->out_size - phase, phases);
    const Int reach = (DEPTHWISE_TILE - 1) * columns->stride + ceil_div(window_extent(columns), phases);
    column->width = ceil_div(columns->size - input_phase, phases);
    column->step = phases * stage->channels;
    for (Int x = 0; x < outputs; x += DEPTHWISE_TILE) {
        column->first = start + x * columns->stride;
        column->valid = outputs - x;
        column->in_element = (input_phase + column->first * phases) * stage->channels;
        column->out_element = (phase + x * phases) * stage->channels;
        bool is_edge = column->first < 0 || column->first + reach > column->width || column->valid < DEPTHWISE_TILE;
        column->channels = (Range){channels.begin, whole_end};
        kernel(column, is_edge ? TILE_AT_EDGE : TILE_INSIDE);
        column->channels = (Range){whole_end, channels.end};
        if (whole_end < channels.end) kernel(column, TILE_PARTIAL);
    }
}

// A tile's pixels may lie a multiple of 4 KiB apart, and then compete for one set of the cache. A small window takes
// one pixel at a time instead, and streams through its channels. So does a dilated one that has no phases.
static bool streams_channels(const Stage *stage) {
    const Window *columns = &stage->columns;
    const Int phases = column_phases(columns), taps = stage->slices.kernel * stage->rows.kernel * columns->kernel;
    const bool compete = phases * stage->channels * FLOAT_BYTES % 4096 == 0;
    return stage->channels >= STREAMED_VECTORS * LANES && ((compete && taps <= 9) || phases < columns->dilation);
}

// A tap of one output pixel that falls inside the image.
typedef struct {
    const float *input, *weight;
} PixelTap;

ALWAYS_INLINE void stream_vectors(const TileColumn *column, const PixelTap *taps, Int count, Int element, Int channel,
                                  const int vectors, LaneMask last) {
    const Int window = column->window.kernel * column->stage->columns.kernel;
    const Epilogue *epilogue = column->epilogue;
    Vec sums[STREAMED_VECTORS];
    start_tile(sums, 1, vectors, last, epilogue->bias, channel);
    for (Int i = 0; i < count; i++) {
        UNROLLED_FOR (v, vectors) {
            Vec value = load_tile_vector(taps[i].input + channel, v, vectors, last);
            Vec factor = load(taps[i].weight + (channel + v * LANES) * window);
            ACCUMULATE(sums[v], value, factor);
        }
    }
    if (epilogue->residual) add_to_tile(sums, 1, vectors, last, 1, epilogue->residual + element + channel, 0);
    activate_tile(sums, 1, vectors, last, epilogue, channel);
    UNROLLED_FOR (v, vectors)
        STORE_DEPTHWISE_TILE(sums + v, 1, 1, last, 1, column->out + element + channel + v * LANES, 0);
}

// `taps` is room for a whole window.
NEVER_INLINE void stream_pixels(const TileColumn *column, Range channels, PixelTap *taps) {
    const Stage *stage = column->stage;
    const Window *rows = &column->window, *columns = &stage->columns;
    for (Int y = 0, element = 0; y < column->rows; y++) {
        for (Int x = 0; x < columns->out_size; x++, element += stage->channels) {
            const Range across = window_taps(columns, x);
            Int count = 0, channel = channels.begin;
            for (Int down = 0; down < rows->kernel; down++) {
                const float *row = column->inputs[y * rows->stride + down * rows->dilation];
                for (Int tap = across.begin; row && tap < across.end; tap++) {
                    const Int input = x * columns->stride - columns->pad_before + tap * columns->dilation;
                    taps[count++] = (PixelTap){row + input * stage->channels,
                                               stage->weight + (down * columns->kernel + tap) * LANES};
                }
            }
            for (; channel + STREAMED_VECTORS * LANES <= channels.end; channel += STREAMED_VECTORS * LANES)
                stream_vectors(column, taps, count, element, channel, STREAMED_VECTORS, first_lanes(LANES));
            for (; channel < channels.end; channel += LANES)
                stream_vectors(column, taps, count, element, channel, 1,
                               first_lanes(min_int(LANES, channels.end - channel)));
        }
    }
}

static void f32_depthwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Window window = window_over_table(stage);
    const Int width = stage->columns.out_size, phases = column_phases(&stage->columns);
    const Int step = round_up(even_slice(range_size(band->rows), DEPTHWISE_STEP), DEPTHWISE_ROWS);
    const Int most_inputs = range_size(window_reach(&window, (Range){0, step}));
    const float **inputs = take(stage->call, workspace, most_inputs * sizeof *inputs);
    const bool streams = streams_channels(stage);
    PixelTap *taps =
        streams ? take(stage->call, workspace, window.kernel * stage->columns.kernel * sizeof *taps) : NULL;
    if (!inputs || (streams && !taps)) return;
    ColumnKernel *kernel = pick_column_kernel(&stage->columns);
    const Range channels = band_channels(band);

    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        Int count = min_int(step, band->rows.end - y), pixel = (y - band->rows.begin) * width;
        list_input_rows(band, (Range){y, y + count}, inputs, most_inputs);
        Epilogue epilogue = epilogue_from(&stage->epilogue, (band_first_pixel(band) + pixel) * stage->channels, 0);
        DepthwiseOutput *out = (DepthwiseOutput *)band->out + pixel * stage->channels;
        TileColumn column = {inputs, window, stage, &epilogue, out, count};
        if (streams) {
            stream_pixels(&column, channels, taps);
        } else if (phases == 1) {  // without the divisions
            depthwise_phase(&column, kernel, channels, 0, 1);
        } else {
            for (Int phase = 0; phase < phases; phase++) depthwise_phase(&column, kernel, channels, phase, phases);
        }
        stage->call->instruction_set->finish_pixels(band, (Range){pixel, pixel + count * width}, channels, workspace);
    }
}
