// Convolution without padding, for windows that often reach outside the image, as dilated and 3-D ones do, or any on a
// tiny image. Each tap is a GEMM of its own, on only the pixels for which it falls inside, and reads the image in
// place. The pixels of a block are ordered by the taps that they have, so that each tap's are a few long runs.

typedef struct {
    Int y, x;
} Pixel;

typedef struct {
    const Band *band;
    Int count;
    Pixel *pixels;
    Int *offsets;  // of each pixel's input at the current tap
    Range *runs;   // the pixels that have that tap
    Int run_count, reading;
    float *sums;  // a row of `sum_stride` for each pixel
    Int sum_stride;
} PixelBlock;

// Where the outputs end that have the same taps as the first.
static Int end_of_same_taps(const Window *window, Int first, Int end) {
    const Range taps = window_taps(window, first);
    for (Int output = first + 1; output < end; output++) {
        const Range own = window_taps(window, output);
        if (own.begin != taps.begin || own.end != taps.end) return output;
    }
    return end;
}

static void list_pixels(PixelBlock *block, Range rows, Range columns) {
    const Stage *stage = block->band->stage;
    block->count = 0;
    for (Int top = rows.begin, bottom; top < rows.end; top = bottom) {
        bottom = end_of_same_taps(&stage->rows, top, rows.end);
        for (Int left = columns.begin, right; left < columns.end; left = right) {
            right = end_of_same_taps(&stage->columns, left, columns.end);
            for (Int y = top; y < bottom; y++)
                for (Int x = left; x < right; x++) block->pixels[block->count++] = (Pixel){y, x};
        }
    }
}

static void list_runs(PixelBlock *block, Int row_tap, Int column_tap) {
    const Stage *stage = block->band->stage;
    const Window *rows = &stage->rows, *columns = &stage->columns;
    const float *start = block->band->x.data;
    block->run_count = block->reading = 0;
    for (Int i = 0; i < block->count; i++) {
        const Int y = block->pixels[i].y * rows->stride - rows->pad_before + row_tap * rows->dilation;
        const Int x = block->pixels[i].x * columns->stride - columns->pad_before + column_tap * columns->dilation;
        if (y < 0 || y >= rows->size || x < 0 || x >= columns->size) continue;
        block->offsets[i] = (const float *)row_at(&block->band->x, y) - start + x * stage->pixel_channels;
        if (!block->run_count || block->runs[block->run_count - 1].end < i) block->runs[block->run_count++].begin = i;
        block->runs[block->run_count - 1].end = i + 1;
        block->reading++;
    }
}

// The depth of a slice of the widest panel that stays in L1 while the block's pixels are multiplied by it.
static Int tap_slice_depth(const Stage *stage) {
    const Int widest = panel_at(stage->out_channels / weight_matrices(stage), 0).vectors * LANES;
    return round_up(even_slice(tap_channels(stage), cache_sizes.level1 * 2 / 3 / (widest * FLOAT_BYTES)),
                    UNROLLED_DEPTH);
}

// Add the products of one group's channels `x` with the rows of its weights from `first_row` on.
static void multiply_runs(const PixelBlock *block, Int group, const float *x, Int first_row) {
    const Stage *stage = block->band->stage;
    const Int groups = weight_matrices(stage), columns = stage->out_channels / groups, channels = tap_channels(stage);
    const Int depth = stage->rows.kernel * stage->columns.kernel * stage->channels / stage->layer->groups;
    const Int count = stage->channel_block_count / groups, slice = tap_slice_depth(stage);
    const Range own = block->band->channel_blocks;
    const Range panels = {max_int(0, own.begin - group * count), min_int(count, own.end - group * count)};
    const float *weight = stage->weight + group * packed_floats(depth, columns);
    MicrokernelArgs args = {.c_stride = block->sum_stride,
                            .pairs = pair_vectors(stage->layer->is_paired, columns),
                            .adds_to_c = true,
                            .epilogue = &NO_EPILOGUE};
    for (Int k = 0; k < channels; k += slice) {
        args.a = plain_matrix(x + k, 0, min_int(slice, channels - k));
        for (Int index = panels.begin; index < panels.end; index++) {
            const bool is_last = index + 1 == panels.end;
            const Panel panel = panel_at(columns, index), next = panel_at(columns, is_last ? panels.begin : index + 1);
            args.b = weight + panel.column * depth + (first_row + k) * panel.vectors * LANES;
            args.column = group * columns + panel.column;
            args.last_lanes = min_int(LANES, columns - panel.column - (panel.vectors - 1) * LANES);
            // Each run prefetches its share of the next slice.
            const float *ahead =
                weight + next.column * depth + (first_row + k + is_last * args.a.depth) * next.vectors * LANES;
            for (const Range *run = block->runs; run < block->runs + block->run_count; run++) {
                const Int share = slice * next.vectors * LANES * range_size(*run) / block->reading;
                args.a.row_offsets = block->offsets + run->begin;
                args.c = block->sums + run->begin * block->sum_stride;
                run_microkernel(&args, range_size(*run), panel.vectors, stream_of(ahead, share), NULL);
                ahead += share;
            }
        }
    }
}

static void convolve_block(PixelBlock *block, Range channels) {
    const Band *band = block->band;
    const Stage *stage = band->stage;
    const Slices slices = slices_under(stage, band->image % stage->slices.out_size);
    const Int columns = stage->out_channels / weight_matrices(stage), run = tap_channels(stage);
    const Int group_stride = stage->layer->has_half_panels ? 0 : run;
    for (Int i = 0; i < block->count; i++)
        fill_floats(block->sums + i * block->sum_stride + channels.begin, 0, range_size(channels));
    for (Int tap = 0; tap < stage->rows.kernel * stage->columns.kernel; tap++) {
        list_runs(block, tap / stage->columns.kernel, tap % stage->columns.kernel);
        for (Int slice = slices.taps.begin; slice < slices.taps.end && block->run_count; slice++) {
            const float *x = (const float *)band->x.data + slice_offset(&slices, slice);
            for (Int group = channels.begin / columns; group * columns < channels.end; group++)
                multiply_runs(block, group, x + group * group_stride, (tap * stage->slices.kernel + slice) * run);
        }
    }
    const Epilogue epilogue = epilogue_from(&stage->epilogue, band_first_pixel(band) * stage->out_channels, 0);
    for (Int i = 0; i < block->count; i++) {
        const Int pixel = (block->pixels[i].y - band->rows.begin) * stage->columns.out_size + block->pixels[i].x;
        store_sums(&epilogue, block->sums + i * block->sum_stride, band->out, pixel * stage->out_channels, channels);
    }
}

static void f32_unpadded(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Range channels = {first_channel_of(stage, band->channel_blocks.begin),
                            first_channel_of(stage, band->channel_blocks.end)};
    const Int width = stage->columns.out_size, height = range_size(band->rows);
    const Int fitting = cache_sizes.level2 / 2 / ((tap_slice_depth(stage) + range_size(channels)) * FLOAT_BYTES);
    const Int most = clamp_int(fitting, 6 * ROW_GRANULE, MOST_BLOCK_ROWS);
    // A block of a wide image is several rows tall, since those read the same inputs.
    const Int step = even_slice(height, width <= most ? most / width : most / (2 * ROW_GRANULE));
    const Int across = width <= most ? width : round_up(even_slice(width, most / step), ROW_GRANULE);
    const Int pixels = step * across, line = CACHE_LINE / FLOAT_BYTES;
    PixelBlock block = {band,
                        .sum_stride = round_up(stage->out_channels, line) | line};  // spread over the cache's sets
    block.pixels = take(stage->call, workspace, pixels * sizeof(Pixel));
    block.offsets = take(stage->call, workspace, pixels * sizeof(Int));
    block.runs = take(stage->call, workspace, pixels * sizeof(Range));
    block.sums = take(stage->call, workspace, (pixels * block.sum_stride + LANES) * FLOAT_BYTES);
    if (!block.pixels || !block.offsets || !block.runs || !block.sums) return;
    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        const Range rows = {y, min_int(y + step, band->rows.end)};
        for (Int x = 0; x < width; x += across) {
            if (must_stop(stage->call, workspace)) return;
            list_pixels(&block, rows, (Range){x, min_int(x + across, width)});
            convolve_block(&block, channels);
        }
        const Range done = {(rows.begin - band->rows.begin) * width, (rows.end - band->rows.begin) * width};
        finish_pixels(band, done, channels, workspace);
    }
}
