// The maximum or average of each window or, if `adaptive`, of each bin. A work-item computes four channels of a pixel.

typedef struct {
    Offset x, out;
    int batch, channels, in_height, in_width, out_height, out_width;
    int window[2], strides[2], dilations[2], pads[2], pads_after[2];
    int adaptive, largest, exclusive;
} Arguments;

// The taps along one axis that lie inside the image.
typedef struct {
    int start, taps, step;
    int counted;  // the divisor of an average
} Span;

static inline Span bin(int position, int bins, int size) {
    const int start = (long)position * size / bins, end = ((long)(position + 1) * size + bins - 1) / bins;
    const Span span = {start, end - start, 1, end - start};
    return span;
}

// How many of a window's taps lie before `limit`.
static inline int taps_before(int limit, int start, int step, int taps) {
    const int room = max(limit - start, 0);
    return min(step == 1 ? room : ceil_div(room, step), taps);
}

static inline Span window(const Arguments a, int axis, int position, int size) {
    const int start = position * a.strides[axis] - a.pads[axis], step = a.dilations[axis], taps = a.window[axis];
    const int skipped = taps_before(0, start, step, taps), inside = taps_before(size, start, step, taps) - skipped;
    const int counted = a.exclusive ? inside : taps_before(size + a.pads_after[axis], start, step, taps);
    const Span span = {start + skipped * step, inside, step, counted};
    return span;
}

kernel void run(const Arguments a, global const x_t *restrict x, global out_t *restrict out) {
    SEEK(x), SEEK(out);
    const uint vectors = ceil_div(a.channels, 4);
    const uint id = get_global_id(0), pixel = id / vectors, line = pixel / a.out_width, image = line / a.out_height;
    if (image >= a.batch) return;
    const int channel = 4 * (id - pixel * vectors), remaining = a.channels - channel;
    const int out_x = pixel - line * a.out_width, out_y = line - image * a.out_height;
    const bool aligned = a.channels % 4 == 0;
    const Span down = a.adaptive ? bin(out_y, a.out_height, a.in_height) : window(a, 0, out_y, a.in_height);
    const Span across = a.adaptive ? bin(out_x, a.out_width, a.in_width) : window(a, 1, out_x, a.in_width);
    x += image * a.in_height * a.in_width * a.channels + channel;

    float4 result = a.largest ? -INFINITY : 0;
    for (int i = 0, in_y = down.start; i < down.taps; i++, in_y += down.step) {
        for (int j = 0, in_x = across.start; j < across.taps; j++, in_x += across.step) {
            const float4 value = LOAD_SOME(x + (in_y * a.in_width + in_x) * a.channels, remaining, aligned);
            result = a.largest ? select(result, value, (value > result) | (value != value)) : result + value;
        }
    }
    if (!a.largest) {
        const float n = fmax((float)down.counted * across.counted, 1.0f);
        result = (float4)(divide(result.x, n), divide(result.y, n), divide(result.z, n), divide(result.w, n));
    }
    STORE_SOME(out + pixel * a.channels + channel, result, remaining, aligned);
}
