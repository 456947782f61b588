// Layers without weights: pooling, and assembling an image from enlarged and gated parts.

// The inputs of one output along one axis: `count` of them from `first`, and what an average divides by.
typedef struct {
    Int first, count, divisor;
} Span;

static Span pooled_span(const Window *window, Int output) {
    if (!window->kernel) {
        Int first = output * window->size / window->out_size;
        Int count = ceil_div((output + 1) * window->size, window->out_size) - first;
        return (Span){first, count, count};
    }
    Window counted = *window;
    counted.size += window->counted_before + window->counted_after;
    counted.pad_before -= window->counted_before;
    Range taps = window_taps(window, output);
    return (Span){output * window->stride - window->pad_before + taps.begin * window->dilation,
                  max_int(0, range_size(taps)), max_int(1, range_size(window_taps(&counted, output)))};
}

ALWAYS_INLINE void pool_row(const Band *band, const float *const *rows, Span down, const Span *spans, float *out,
                            const bool is_max) {
    const Stage *stage = band->stage;
    const Int channels = stage->channels, step = stage->columns.dilation * channels;
    const Range own = vector_pieces(band);
    for (Int x = 0; x < stage->columns.out_size; x++, out += channels) {
        Span across = spans[x];
        Vec divisor = splat(down.divisor * across.divisor);
        FOR_VECTORS(channel, part, range_size(own), {
            Vec result = splat(is_max ? -INFINITY : 0);
            for (Int y = 0; y < down.count; y++) {
                for (Int i = 0; i < across.count; i++) {
                    Vec value = load_part(rows[y] + across.first * channels + i * step + own.begin + channel, part);
                    result = is_max ? maximum(result, value) : result + value;
                }
            }
            store_part(out + own.begin + channel, is_max ? result : result / divisor, part);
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

static void upsample_row(float *out, Int stride, Int width, const ConcatInput *source, const float *x,
                         const float *channel_scale) {
    const Int channels = source->channels, factor = source->column_factor;
    for (Int column = 0; column < width; column += factor, x += channels, out += factor * stride) {
        FOR_VECTORS(channel, part, channels, {
            Vec value = load_part(x + channel, part);
            if (channel_scale) value *= load_part(channel_scale + channel, part);
            for (Int i = 0; i < factor; i++) store_part(out + i * stride + channel, value, part);
        });
    }
}

static void f32_upsample_concat(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const ConcatInput *sources = ITEMS(ConcatInput, stage->layer->concat_inputs);
    const Int width = stage->columns.out_size, height = stage->rows.out_size;
    for (Int y = band->rows.begin; y < band->rows.end; y++) {
        float *out = band->out + (y - band->rows.begin) * width * stage->out_channels;
        for (const ConcatInput *source = sources; source < sources + stage->layer->concat_inputs.count; source++) {
            Int row = (band->image * height + y) / source->row_factor;
            const float *x =
                floats_at(stage->call, source->data) + row * (width / source->column_factor) * source->channels;
            const float *channel_scale = floats_at(stage->call, source->channel_scale);
            upsample_row(out, stage->out_channels, width, source, x,
                         channel_scale ? channel_scale + band->image * source->channels : NULL);
            out += source->channels;
        }
    }
}
