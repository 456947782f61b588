// Pools of bytes. A maximum is one of the bytes, and an average is a real value.

enum { MOST_SUMMED_BYTES = 1 << 16 };  // their int32 sum is exact as a float

// The inputs of one output pixel: in each of `down.count` rows, `across.count` pixels that are `step` bytes apart.
typedef struct {
    const uint8_t *const *rows;
    Span down, across;
    Int stride, step;
} PoolWindow;

ALWAYS_INLINE void maximum_over(uint8_t *out, const PoolWindow *window, Range channels, Int height, Int width) {
    for (Int channel = channels.begin; channel < channels.end; channel += BYTE_LANES) {
        const Int count = channels.end - channel, first = window->across.first * window->stride + channel;
        Bytes largest = splat_byte(0);
#pragma GCC unroll 3
        for (Int y = 0; y < height; y++)
#pragma GCC unroll 3
            for (Int i = 0; i < width; i++)
                largest = larger_bytes(largest, load_byte_vector(window->rows[y] + first + i * window->step, count));
        store_some_bytes(out + channel - channels.begin, largest, 0, count);
    }
}

ALWAYS_INLINE void pool_maximum(uint8_t *out, const PoolWindow *window, Range channels) {
    if (window->down.count == 3 && window->across.count == 3) {
        maximum_over(out, window, channels, 3, 3);
    } else {
        maximum_over(out, window, channels, window->down.count, window->across.count);
    }
}

// The averages of a vector of bytes, of which `count` are channels.
ALWAYS_INLINE void average_vector(Vec *averages, const PoolWindow *window, Int channel, Int count, float scale,
                                  int32_t zero_point) {
    Bits sums[4];
    int32_t summed = 0;
    UNROLLED_FOR (v, 4) sums[v] = (Bits){0}, averages[v] = splat(0);
    for (Int y = 0; y < window->down.count; y++) {
        for (Int i = 0; i < window->across.count; i++) {
            const uint8_t *x = window->rows[y] + window->across.first * window->stride + i * window->step + channel;
            UNROLLED_FOR (v, 4) sums[v] += load_widened(x, v, count);
            if (++summed < MOST_SUMMED_BYTES) continue;
            UNROLLED_FOR (v, 4) averages[v] += as_floats(sums[v] - summed * zero_point), sums[v] = (Bits){0};
            summed = 0;
        }
    }
    const float divisor = window->down.divisor * window->across.divisor;
    UNROLLED_FOR (v, 4) averages[v] = (averages[v] + as_floats(sums[v] - summed * zero_point)) * scale / divisor;
}

NEVER_INLINE void pool_average(float *out, const PoolWindow *window, Range channels, float scale, int32_t zero_point) {
    for (Int channel = channels.begin; channel < channels.end; channel += BYTE_LANES, out += BYTE_LANES) {
        Vec averages[4];
        Int count = min_int(BYTE_LANES, channels.end - channel);
        if (count == BYTE_LANES) {
            average_vector(averages, window, channel, BYTE_LANES, scale, zero_point);
        } else {
            average_vector(averages, window, channel, count, scale, zero_point);
        }
        copy_floats(out, (const float *)averages, count);
    }
}

static void u8_pool(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Call *call = stage->call;
    const IntegerLayer *layer = &stage->layer->integers;
    const Range channels = byte_band_channels(band);
    const Int width = stage->columns.out_size, stride = stage->channels;
    const bool is_max = stage->layer->kind == LAYER_MAX_POOL;
    Span *spans = take(call, workspace, width * sizeof(Span));
    const uint8_t **rows = take(call, workspace, stage->rows.size * sizeof *rows);
    float *averages = take(call, workspace, stride * FLOAT_BYTES);
    ByteEpilogue epilogue;
    if (!spans || !rows || !averages || !prepare_byte_epilogue(&epilogue, band, channels, workspace)) return;
    for (Int x = 0; x < width; x++) spans[x] = pooled_span(&stage->columns, x);
    for (Int y = band->rows.begin, pixel = 0; y < band->rows.end; y++, pixel += width) {
        PoolWindow window = {rows, pooled_span(&stage->rows, y), .stride = stride,
                             .step = stage->columns.dilation * stride};
        for (Int i = 0; i < window.down.count; i++)
            rows[i] = row_at(&band->x, window.down.first + i * stage->rows.dilation);
        const OutputBlock block = output_block(band, (Range){pixel, pixel + width}, channels);
        for (Int x = 0; x < width; x++) {
            window.across = spans[x];
            if (is_max) {
                pool_maximum(block.out + x * stride, &window, channels);
                continue;
            }
            float *real = epilogue.step_count ? averages : (float *)block.out + x * stride;
            pool_average(real, &window, channels, scale_of(call, layer->input), zero_point_of(call, layer->input));
            if (epilogue.step_count)
                quantise_floats(call, ITEMS(Requantisation, layer->requantisations), block.out + x * stride, real,
                                block.columns);
        }
        run_steps(&epilogue, is_max ? 0 : 1, block);
    }
}
