// Convolutions as implicit GEMMs. Each output pixel is a row of A, read from the image through the offsets of its taps.

// Multiply some pixels of a band by its share of the weights. A channel block is one panel of one group.
static void multiply_pixels(const Band *band, MatrixA a, Range pixels, Int group_stride, Workspace *workspace) {
    const Stage *stage = band->stage;
    Int groups = stage->layer->groups, columns = stage->out_channels / groups, depth = a.taps * a.depth;
    Int panels = stage->channel_block_count / groups, first_element = band_first_pixel(band) * stage->out_channels;
    Int block = row_block(range_size(pixels), depth, columns);
    uint32_t row_sums[MOST_BLOCK_ROWS];
    a.row_sums = row_sums;
    for (Int pixel = pixels.begin; pixel < pixels.end; pixel += block) {
        Int rows = min_int(block, pixels.end - pixel);
        Range channels = {stage->out_channels, 0};
        for (Int group = band->channel_blocks.begin / panels; group * panels < band->channel_blocks.end; group++) {
            Int element = pixel * stage->out_channels + group * columns;
            Epilogue epilogue = epilogue_from(&stage->epilogue, first_element + element, group * columns);
            Gemm gemm = {.a = a,
                         .b = stage->weight + group * packed_floats(depth, columns),
                         .c = band->out + element,
                         .rows = rows,
                         .columns = columns,
                         .c_stride = stage->out_channels,
                         .panels = {max_int(0, band->channel_blocks.begin - group * panels),
                                    min_int(panels, band->channel_blocks.end - group * panels)},
                         .epilogue = &epilogue,
                         .is_paired = stage->layer->is_paired,
                         .prefetcher = band->prefetcher};
            gemm.a.data += group * group_stride + (pixel - pixels.begin) * a.stride;
            if (a.row_offsets) gemm.a.row_offsets += pixel - pixels.begin;
            if (epilogue.weight_offsets) sum_row_bytes(row_sums, &gemm.a, rows);
            multiply_group(&gemm, stage, group);
            Range done = panel_columns(columns, gemm.panels);
            channels = (Range){min_int(channels.begin, group * columns + done.begin), group * columns + done.end};
        }
        finish_pixels(band, (Range){pixel, pixel + rows}, channels, workspace);
    }
}

static void quantised_pointwise(const Band *band, const float *x, Int pixels, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Quantisation *quantisation = &stage->layer->quantisation;
    Int stride = words_for(stage->layer, stage->channels), depth = stride / stage->layer->groups;
    Int block = row_block(pixels, depth, stage->out_channels / stage->layer->groups);
    float *words = take(stage->call, workspace, block * stride * FLOAT_BYTES + sizeof(Vec));
    MatrixA a = {.data = words,
                 .stride = stride,
                 .tap_offsets = ONE_TAP,
                 .taps = 1,
                 .depth = depth,
                 .per_word = quantisation->per_word};
    for (Int pixel = 0; words && pixel < pixels; pixel += block, x += block * stage->channels) {
        Range some = {pixel, min_int(pixels, pixel + block)};
        a.zero_point = find_zero_point(quantisation, x, range_size(some) * stage->channels);
        quantise(quantisation, words, x, range_size(some) * stage->channels, a.zero_point);
        multiply_pixels(band, a, some, depth, workspace);
    }
}

static void f32_pointwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const float *x = row_at(&band->x, band->rows.begin);
    Int depth = stage->channels / stage->layer->groups, pixels = range_size(band->rows) * stage->columns.out_size;
    if (stage->layer->quantisation.per_word) {
        quantised_pointwise(band, x, pixels, workspace);
    } else {
        multiply_pixels(band, plain_matrix(x, stage->channels, depth), (Range){0, pixels}, depth, workspace);
    }
}

// A copy of the input rows under some output rows, with the padding written out, so that no tile meets an edge.
typedef struct {
    float *data;
    Range columns;
    Int row_floats, row_words;  // they differ if the rows are quantised
    float *floats;              // one row, before it is quantised
} Padded;

// Interleave up to four planes into channels-last pixels, with zeros in any further channels. It may write a few floats
// past the end.
static void interleave_planes(float *target, const float *source, Int plane_floats, Int planes, Int channels,
                              Int width) {
    Int x = 0;
    for (; x + 4 <= width; x += 4) {
        Quad quads[4];
        UNROLLED_FOR (i, 4) quads[i] = i < planes ? load_quad(source + i * plane_floats + x) : (Quad){0};
        transpose_quads(quads);
        UNROLLED_FOR (i, 4) store_quad(target + (x + i) * channels, quads[i]);
        __builtin_prefetch(source + x / 4 % 4 * plane_floats + 2 * width + x);
    }
    for (; x < width; x++)
        for (Int i = 0; i < channels; i++) target[x * channels + i] = i < planes ? source[i * plane_floats + x] : 0;
}

// Whether any of `count` output rows reads the input row `distance` below their first. Strides and dilations skip some.
static bool is_read(const Window *window, Int distance, Int count) {
    for (Int tap = 0; tap < window->kernel && distance >= 0; tap++, distance -= window->dilation)
        if (distance % window->stride == 0 && distance / window->stride < count) return true;
    return false;
}

static void pad_row(const Band *band, const Padded *padded, Int y, float *target) {
    const Stage *stage = band->stage;
    Int channels = stage->channels, planes = stage->layer->planes, width = stage->columns.size,
        height = stage->rows.size;
    if (y < 0 || y >= height) {
        fill_floats(target, 0, padded->row_floats);
        return;
    }
    Int before = min_int(-padded->columns.begin * channels, padded->row_floats);
    Int pixels = clamp_int(padded->columns.end, 0, width), end = before + pixels * channels;
    fill_floats(target, 0, before);
    if (planes) {
        interleave_planes(target + before, band->x.data + y * width, height * width, planes, channels, pixels);
    } else {
        copy_floats(target + before, row_at(&band->x, y), pixels * channels);
    }
    fill_floats(target + end, 0, padded->row_floats - end);
}

// Returns the zero point, if the rows are quantised.
static Int pad_rows(const Band *band, const Padded *padded, Range outputs) {
    const Stage *stage = band->stage;
    const Quantisation *quantisation = &stage->layer->quantisation;
    Range rows = window_reach(&stage->rows, outputs);
    Int zero_point = max_int(quantisation->zero_point, 0);
    for (Int y = max_int(0, rows.begin); quantisation->zero_point < 0 && y < min_int(rows.end, stage->rows.size); y++)
        zero_point = max_int(zero_point,
                             find_zero_point(quantisation, row_at(&band->x, y), stage->columns.size * stage->channels));
    bool has_gaps = stage->rows.dilation > 1 || stage->rows.stride > stage->rows.kernel;
    float *target = padded->data;
    for (Int y = rows.begin; y < rows.end; y++, target += padded->row_words) {
        if (has_gaps && !is_read(&stage->rows, y - rows.begin, range_size(outputs))) continue;
        pad_row(band, padded, y, quantisation->per_word ? padded->floats : target);
        if (quantisation->per_word) quantise(quantisation, target, padded->floats, padded->row_floats, zero_point);
    }
    return zero_point;
}

// List the offsets of a window's contiguous runs, in the order of the packed weights' rows.
static MatrixA list_taps(const Stage *stage, const Padded *padded, Int *offsets) {
    const Window *rows = &stage->rows, *columns = &stage->columns;
    Int groups = stage->layer->groups, pixel_words = words_for(stage->layer, stage->channels), taps = 0;
    bool columns_touch = columns->dilation == 1 && groups == 1;
    for (Int y = 0; y < rows->kernel; y++)
        for (Int x = 0; x < (columns_touch ? 1 : columns->kernel); x++)
            offsets[taps++] = y * rows->dilation * padded->row_words + x * columns->dilation * pixel_words;
    return (MatrixA){.data = padded->data,
                     .tap_offsets = offsets,
                     .taps = taps,
                     .depth = pixel_words / groups * (columns_touch ? columns->kernel : 1),
                     .per_word = stage->layer->quantisation.per_word};
}

static void f32_convolution(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Layer *layer = stage->layer;
    const Window *rows = &stage->rows, *columns = &stage->columns;
    Int width = columns->out_size, window = rows->kernel * columns->kernel,
        pixel_words = words_for(layer, stage->channels);
    Int block = row_block(range_size(band->rows) * width, window * pixel_words, stage->out_channels);
    Int step = even_slice(range_size(band->rows), max_int(ceil_div(block, width), min_int(4, rows->kernel + 1)));

    Padded padded = {.columns = window_reach(columns, (Range){0, width})};
    bool is_in_place = !layer->planes && !layer->quantisation.per_word && band->x.capacity >= rows->size &&
                       !rows->pad_before && !columns->pad_before && padded.columns.end <= columns->size &&
                       window_reach(rows, band->rows).end <= rows->size;
    padded.row_floats = is_in_place ? band->x.stride : range_size(padded.columns) * stage->channels;
    padded.row_words = words_for(layer, padded.row_floats);
    double words = is_in_place ? 0 : (double)range_size(window_reach(rows, (Range){0, step})) * padded.row_words;
    Int floats = layer->quantisation.per_word ? padded.row_floats : 0;
    padded.data = take(stage->call, workspace, (Int)fmin(words, 0x1p56) * FLOAT_BYTES + sizeof(Vec));
    padded.floats = take(stage->call, workspace, floats * FLOAT_BYTES + sizeof(Vec));
    Int *offsets = take(stage->call, workspace, (step * width + window) * sizeof(Int));
    if (!padded.data || !padded.floats || !offsets) return;

    MatrixA a = list_taps(stage, &padded, offsets + step * width);
    a.row_offsets = offsets;
    for (Int y = 0; y < step; y++)
        for (Int x = 0; x < width; x++)
            offsets[y * width + x] = y * rows->stride * padded.row_words + x * columns->stride * pixel_words;
    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        Range outputs = {y, min_int(y + step, band->rows.end)};
        if (is_in_place) {
            a.data = row_at(&band->x, y * rows->stride);
        } else {
            a.zero_point = pad_rows(band, &padded, outputs);
        }
        Range pixels = {(outputs.begin - band->rows.begin) * width, (outputs.end - band->rows.begin) * width};
        multiply_pixels(band, a, pixels, pixel_words / layer->groups, workspace);
    }
}
