// A layer's epilogue runs inside its GEMM, where denormals are flushed to zero. If flushing would change the epilogue's
// result, the whole band keeps its denormals.

// A scale below this turns sums of ordinary size into denormals.
#define LEAST_ORDINARY_SCALE 0x1p-60f

// Whether any value is non-zero and smaller in magnitude than `limit`. Magnitudes compare as their bits do.
static bool holds_tiny(const float *x, Int rows, Int count, Int stride, float limit) {
    if (!x) return false;
    if (count == stride) count *= rows, rows = 1;
    const UnsignedBits bound = (UnsignedBits)splat(limit) * 2 - 1;
    UnsignedBits least = bound;
    for (Int row = 0; row < rows; row++, x += stride)
        FOR_VECTORS(i, active, count, least = least_unsigned(least, (UnsignedBits)load_masked(x + i, active) * 2 - 1));
    return any_lane(least != bound);
}

// The first output channel of a channel block, for a convolution of any kind.
static Int first_channel_of(const Stage *stage, Int channel_block) {
    if (stage->algorithm == BY_DEPTHWISE) return min_int(stage->out_channels, channel_block * LANES);
    if (stage->layer->has_half_panels) return channel_block * HALF_PANEL;
    Int columns = stage->out_channels / stage->layer->groups, panels = panel_count(columns);
    return channel_block / panels * columns + panel_at(columns, channel_block % panels).column;
}

static bool epilogue_needs_denormals(const Band *band) {
    const Stage *stage = band->stage;
    Int first = 0, count = stage->out_channels, pixels = range_size(band->rows) * stage->columns.out_size;
    if (range_size(band->channel_blocks) < stage->channel_block_count) {
        first = first_channel_of(stage, band->channel_blocks.begin);
        count = first_channel_of(stage, band->channel_blocks.end) - first;
    }
    Epilogue own = epilogue_from(&stage->epilogue, band_first_pixel(band) * stage->out_channels + first, first);
    return fpclassify(own.low) == FP_SUBNORMAL || fpclassify(own.high) == FP_SUBNORMAL ||
           holds_tiny(own.bias, 1, count, count, FLT_MIN) || holds_tiny(own.shift, 1, count, count, FLT_MIN) ||
           holds_tiny(own.scale, 1, count, count, LEAST_ORDINARY_SCALE) ||
           holds_tiny(own.residual, pixels, count, stage->out_channels, FLT_MIN);
}
