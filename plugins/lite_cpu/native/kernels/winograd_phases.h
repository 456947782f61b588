// Winograd's algorithm for dilated and 3-D convolutions: gather a few rows of the image that phases.h describes, run
// the plain kernel on them, and scatter its sums. The band's rows are that image's, and its `out` is the whole output.

typedef struct {
    const Band *band;
    Stage plain;
    Phases rows, columns;
    Int *inputs, *outputs;  // the column that lies at each place
} PhaseImage;

static void gather_phase_row(const PhaseImage *image, Int place, float *target) {
    const Stage *stage = image->band->stage;
    const Int width = image->plain.columns.size, y = phase_input(&image->rows, place);
    if (y < 0) {
        fill_floats(target, 0, width * stage->channels);
        return;
    }
    const Slices slices = slices_under(stage, place / image->rows.period);
    const float *row = row_at(&image->band->x, y);
    for (Int x = 0, count; x < width; x += count, target += count * stage->channels) {
        const Int first = image->inputs[x], spacing = stage->columns.dilation;
        count = 1;
        if (first < 0) {
            fill_floats(target, 0, stage->channels);
            continue;
        }
        while (x + count < width && image->inputs[x + count] == first + count * spacing) count++;
        stack_pixels(stage, &slices, target, row + first * stage->pixel_channels, count, spacing);
    }
}

static void scatter_phase_row(const PhaseImage *image, Int place, const float *sums, Workspace *workspace) {
    const Stage *stage = image->band->stage;
    const Int y = phase_output(&image->rows, place), width = stage->columns.out_size, channels = stage->out_channels;
    if (y >= stage->rows.out_size) return;
    Band row = {stage, image->band->image * stage->slices.out_size + place / image->rows.period, {y, y + 1}};
    row.out = image->band->out + band_first_pixel(&row) * channels;
    const Epilogue epilogue = epilogue_from(&stage->epilogue, band_first_pixel(&row) * channels, 0);
    const Range own = panel_columns(channels, image->band->channel_blocks);
    for (Int x = 0; x < image->plain.columns.out_size; x++)
        if (image->outputs[x] < width)
            store_sums(&epilogue, sums + x * channels, row.out, image->outputs[x] * channels, own);
    finish_pixels(&row, (Range){0, width}, own, workspace);
}

static void f32_winograd_phases(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    PhaseImage image = {band, stage_over_phases(stage), phases_of(&stage->rows), phases_of(&stage->columns)};
    Layer without_chain = *stage->layer;
    without_chain.chain.instructions.count = 0;
    image.plain.layer = &without_chain;

    const Window *columns = &image.plain.columns;
    const Int tile_rows = max_int(1, most_block_tiles(stage) / ceil_div(columns->out_size, WINOGRAD_TILE));
    const Int step = WINOGRAD_TILE * even_slice(ceil_div(range_size(band->rows), WINOGRAD_TILE), tile_rows);
    const Int row_floats = columns->size * stage->channels, sum_floats = columns->out_size * stage->out_channels;
    image.inputs = take(stage->call, workspace, 2 * columns->size * sizeof(Int));
    float *gathered = take(stage->call, workspace, (step + 2) * row_floats * FLOAT_BYTES);
    float *sums = take(stage->call, workspace, step * sum_floats * FLOAT_BYTES);
    if (!image.inputs || !gathered || !sums) return;
    image.outputs = image.inputs + columns->size;
    for (Int x = 0; x < columns->size; x++)
        image.inputs[x] = phase_input(&image.columns, x), image.outputs[x] = phase_output(&image.columns, x);

    // The gathered rows are a ring buffer, so each is gathered once.
    const Rows ring = {gathered, band->rows.begin, step + 2, row_floats * FLOAT_BYTES};
    for (Int top = band->rows.begin, next = top; top < band->rows.end; top += step) {
        const Range rows = {top, min_int(top + step, band->rows.end)};
        for (; next < rows.end + 2; next++) gather_phase_row(&image, next, row_at(&ring, next));
        run_band(&(Band){&image.plain, 0, rows, band->channel_blocks, ring, {sums}, band->prefetcher}, workspace);
        if (stage->call->fault->code) return;
        for (Int y = rows.begin; y < rows.end; y++)
            scatter_phase_row(&image, y, sums + (y - top) * sum_floats, workspace);
    }
}
