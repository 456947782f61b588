// Convolutions as implicit GEMMs. Each output pixel is a row of A, read from the image through the offsets of its taps.

// Multiply some pixels of a band by its share of the weights. A channel block is one panel of one group.
static void multiply_pixels(const Band *band, MatrixA a, Range pixels, Int group_stride, Workspace *workspace) {
    const Stage *stage = band->stage;
    if (stage->layer->has_half_panels) group_stride = 0;
    Int groups = weight_matrices(stage), columns = stage->out_channels / groups, depth = a.taps * a.depth;
    Int panels = stage->channel_block_count / groups, first_element = band_first_pixel(band) * stage->out_channels;
    Int block = row_block(range_size(pixels), depth, columns);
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
            multiply_group(&gemm, stage, group);
            Range done = panel_columns(columns, gemm.panels);
            channels = (Range){min_int(channels.begin, group * columns + done.begin), group * columns + done.end};
        }
        finish_pixels(band, (Range){pixel, pixel + rows}, channels, workspace);
    }
}

static void f32_pointwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const float *x = row_at(&band->x, band->rows.begin);
    Int depth = stage->channels / stage->layer->groups, pixels = range_size(band->rows) * stage->columns.out_size;
    multiply_pixels(band, plain_matrix(x, stage->channels, depth), (Range){0, pixels}, depth, workspace);
}

// A copy of the input rows under some output rows, with the padding written out, so that no tile meets an edge.
typedef struct {
    float *data;
    Range columns;
    Int row_floats;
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
        const float *image = band->x.data;
        interleave_planes(target + before, image + y * width, height * width, planes, channels, pixels);
    } else if (is_3d(stage)) {
        const Slices slices = slices_under(stage, band->image % stage->slices.out_size);
        stack_pixels(stage, &slices, target + before, row_at(&band->x, y), pixels, 1);
    } else {
        copy_floats(target + before, row_at(&band->x, y), pixels * channels);
    }
    fill_floats(target + end, 0, padded->row_floats - end);
}

static void pad_rows(const Band *band, const Padded *padded, Range outputs) {
    const Stage *stage = band->stage;
    Range rows = window_reach(&stage->rows, outputs);
    bool has_gaps = stage->rows.dilation > 1 || stage->rows.stride > stage->rows.kernel;
    float *target = padded->data;
    for (Int y = rows.begin; y < rows.end; y++, target += padded->row_floats) {
        if (has_gaps && !is_read(&stage->rows, y - rows.begin, range_size(outputs))) continue;
        pad_row(band, padded, y, target);
    }
}

// List the offsets of a window's contiguous runs, in the order of the packed weights' rows.
static MatrixA list_taps(const Stage *stage, const Padded *padded, Int *offsets) {
    const Window *rows = &stage->rows, *columns = &stage->columns;
    Int groups = stage->layer->groups, channels = stage->channels, taps = 0;
    bool columns_touch = columns->dilation == 1 && groups == 1;
    for (Int y = 0; y < rows->kernel; y++)
        for (Int x = 0; x < (columns_touch ? 1 : columns->kernel); x++)
            offsets[taps++] = y * rows->dilation * padded->row_floats + x * columns->dilation * channels;
    return (MatrixA){.data = padded->data,
                     .tap_offsets = offsets,
                     .taps = taps,
                     .depth = channels / groups * (columns_touch ? columns->kernel : 1)};
}

static void f32_convolution(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Layer *layer = stage->layer;
    const Window *rows = &stage->rows, *columns = &stage->columns;
    Int width = columns->out_size, window = rows->kernel * columns->kernel, channels = stage->channels;
    Int block = row_block(range_size(band->rows) * width, window * channels, stage->out_channels);
    Int step = even_slice(range_size(band->rows), max_int(ceil_div(block, width), min_int(4, rows->kernel + 1)));

    Padded padded = {.columns = window_reach(columns, (Range){0, width})};
    bool is_in_place = !layer->planes && !is_3d(stage) && band->x.capacity >= rows->size && !rows->pad_before &&
                       !columns->pad_before && padded.columns.end <= columns->size &&
                       window_reach(rows, band->rows).end <= rows->size;
    padded.row_floats = is_in_place ? band->x.row_bytes / FLOAT_BYTES : range_size(padded.columns) * stage->channels;
    double floats = is_in_place ? 0 : (double)range_size(window_reach(rows, (Range){0, step})) * padded.row_floats;
    padded.data = take(stage->call, workspace, (Int)fmin(floats, 0x1p56) * FLOAT_BYTES + sizeof(Vec));
    Int *offsets = take(stage->call, workspace, (step * width + window) * sizeof(Int));
    if (!padded.data || !offsets) return;

    const Int end_pixel = range_size(band->rows) * width - band->skipped.after;
    MatrixA a = list_taps(stage, &padded, offsets + step * width);
    for (Int y = 0; y < step; y++)
        for (Int x = 0; x < width; x++)
            offsets[y * width + x] = y * rows->stride * padded.row_floats + x * columns->stride * channels;
    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        Range outputs = {y, min_int(y + step, band->rows.end)};
        if (is_in_place) {
            a.data = row_at(&band->x, y * rows->stride);
        } else {
            pad_rows(band, &padded, outputs);
        }
        const Int first = (outputs.begin - band->rows.begin) * width;
        const Range pixels = {max_int(first, band->skipped.before),
                              min_int(first + range_size(outputs) * width, end_pixel)};
        a.row_offsets = offsets + pixels.begin - first;
        multiply_pixels(band, a, pixels, channels / layer->groups, workspace);
    }
}
