// A layer that is only its requantisations: of floats, of bytes, or of bytes with a scale and a bias for each channel.

enum { ELEMENTWISE_BLOCK = 8192 };

static void u8_elementwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const IntegerLayer *layer = &stage->layer->integers;
    const Range channels = {0, stage->channels};
    const Int pixels = range_size(band->rows) * stage->columns.size,
              step = ceil_div(ELEMENTWISE_BLOCK, stage->channels);
    ByteEpilogue epilogue;
    if (!prepare_byte_epilogue(&epilogue, band, channels, workspace)) return;
    const uint8_t *rows = row_at(&band->x, band->rows.begin);
    for (Int pixel = 0; pixel < pixels; pixel += step) {
        const OutputBlock block = output_block(band, (Range){pixel, min_int(pixels, pixel + step)}, channels);
        const uint8_t *x = rows + pixel * stage->channels * stage->element_bytes;
        if (stage->layer->type == TYPE_FLOAT32) {
            quantise_floats(stage->call, ITEMS(Requantisation, layer->requantisations), block.out, (const float *)x,
                            block.rows * block.columns);
        } else if (pointer_at(stage->call, layer->channel_scales)) {
            requantise_channels(&(StepArgs){block, epilogue.steps, x, .terms = epilogue.terms});
        } else {
            step_on_bytes(epilogue.steps, x, block);
        }
        run_steps(&epilogue, 1, block);
    }
}
