// Max and average pooling, with fixed or adaptive windows.

ALWAYS_INLINE void pool_row(const Band *band, const float *const *rows, Span down, const Span *spans, float *out,
                            const bool is_max) {
    const Stage *stage = band->stage;
    const Int channels = stage->channels, step = stage->columns.dilation * channels;
    const Range own = band_channels(band);
    for (Int x = 0; x < stage->columns.out_size; x++, out += channels) {
        Span across = spans[x];
        Vec divisor = splat(down.divisor * across.divisor);
        FOR_VECTORS(channel, active, range_size(own), {
            Vec result = splat(is_max ? -INFINITY : 0);
            for (Int y = 0; y < down.count; y++) {
                for (Int i = 0; i < across.count; i++) {
                    Vec value = load_masked(rows[y] + across.first * channels + i * step + own.begin + channel, active);
                    result = is_max ? maximum(result, value) : result + value;
                }
            }
            store_masked(out + own.begin + channel, is_max ? result : result / divisor, active);
        });
    }
}

static void f32_pool(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    Int width = stage->columns.out_size;
    Span *spans = take(stage->call, workspace, width * sizeof(Span));
    const float **rows = take(stage->call, workspace, stage->rows.size * sizeof *rows);
    if (!spans || !rows) return;
    for (Int x = 0; x < width; x++) spans[x] = pooled_span(&stage->columns, x);
    for (Int y = band->rows.begin; y < band->rows.end; y++) {
        Span down = pooled_span(&stage->rows, y);
        for (Int i = 0; i < down.count; i++) rows[i] = row_at(&band->x, down.first + i * stage->rows.dilation);
        float *out = band->out + (y - band->rows.begin) * width * stage->channels;
        if (stage->layer->kind == LAYER_MAX_POOL) {
            pool_row(band, rows, down, spans, out, true);
        } else {
            pool_row(band, rows, down, spans, out, false);
        }
    }
}
