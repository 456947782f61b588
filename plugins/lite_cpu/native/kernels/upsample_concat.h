// Fused upsample-and-concat: each input is scaled per channel, upsampled by repeating pixels, and written into its
// channels of the result.

static void upsample_row(float *out, Int stride, Int width, const ConcatInput *input, const float *x,
                         const float *channel_scale) {
    const Int channels = input->channels, factor = input->column_factor;
    if (factor == 1 && !channel_scale) {
        for (Int column = 0; column < width; column++, x += channels, out += stride) copy_floats(out, x, channels);
        return;
    }
    for (Int column = 0; column < width; column += factor, x += channels, out += factor * stride) {
        FOR_VECTORS(channel, active, channels, {
            Vec value = load_masked(x + channel, active);
            if (channel_scale) value *= load_masked(channel_scale + channel, active);
            for (Int i = 0; i < factor; i++) store_masked(out + i * stride + channel, value, active);
        });
    }
}

static void f32_upsample_concat(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const ConcatInput *inputs = ITEMS(ConcatInput, stage->layer->concat_inputs);
    const Int width = stage->columns.out_size, height = stage->rows.out_size;
    for (Int y = band->rows.begin; y < band->rows.end; y++) {
        float *out = band->out + (y - band->rows.begin) * width * stage->out_channels;
        for (const ConcatInput *input = inputs; input < inputs + stage->layer->concat_inputs.count; input++) {
            Int row = (band->image * height + y) / input->row_factor;
            const float *x =
                floats_at(stage->call, input->data) + row * (width / input->column_factor) * input->channels;
            const float *channel_scale = floats_at(stage->call, input->channel_scale);
            upsample_row(out, stage->out_channels, width, input, x,
                         channel_scale ? channel_scale + band->image * input->channels : NULL);
            out += input->channels;
        }
        const Int first = (y - band->rows.begin) * width;
        finish_pixels(band, (Range){first, first + width}, (Range){0, stage->out_channels}, workspace);
    }
}
