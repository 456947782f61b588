// Resamples with 1, 2 or 4 `taps` along each axis. A work-item computes four channels of one pixel.

// Position d reads the source at (d * step + start) / denominator.
typedef struct {
    long step, start, denominator, shift;
} Axis;

typedef struct {
    Offset x, out;
    Axis down, across;
    int batch, channels, in_height, in_width, out_height, out_width, taps, rounds_ratio, rounds_position;
    float cubic;
} Arguments;

static inline int source_of(Axis axis, int d, bool rounds_ratio, bool rounds_position, float *fraction) {
    *fraction = 0;
    if (rounds_ratio)
        return floor(multiply(divide(axis.step, axis.denominator), d) + divide(axis.start, axis.denominator));
    if (rounds_position) {
        const float position = divide(multiply(axis.step, d) + (float)axis.start, axis.denominator);
        return ((long)(position * 0x1p24f) + axis.shift) >> 24;
    }
    const long numerator = d * axis.step + axis.start;
    const long whole = (numerator < 0 ? numerator - axis.denominator + 1 : numerator) / axis.denominator;
    *fraction = divide(numerator - whole * axis.denominator, axis.denominator);
    return clamp(whole, -4L, INT_MAX - 4L);
}

static inline float tap_weight(float fraction, int tap, int taps, float c) {
    if (taps == 1 || fraction == 0) return tap == 0;
    const float distance = fabs(fraction - tap);
    if (taps == 2) return 1 - distance;
    if (distance <= 1) return ((c + 2) * distance - (c + 3)) * distance * distance + 1;
    return c * (((distance - 5) * distance + 8) * distance - 4);
}

kernel void run(const Arguments a, global const x_t *restrict x, global out_t *restrict out) {
    SEEK(x), SEEK(out);
    const uint vectors = ceil_div(a.channels, 4);
    const uint id = get_global_id(0), pixel = id / vectors, line = pixel / a.out_width, image = line / a.out_height;
    if (image >= a.batch) return;
    const int channel = 4 * (id - pixel * vectors), remaining = a.channels - channel, first_tap = a.taps == 4 ? -1 : 0;
    const bool aligned = a.channels % 4 == 0;
    float past_x, past_y;
    const int near_x = source_of(a.across, pixel - line * a.out_width, a.rounds_ratio, a.rounds_position, &past_x);
    const int near_y = source_of(a.down, line - image * a.out_height, a.rounds_ratio, a.rounds_position, &past_y);
    x += image * a.in_height * a.in_width * a.channels + channel;

    float4 sum = -0.0f;  // adding to this keeps the sign of a zero
    for (int i = first_tap; i < first_tap + a.taps; i++) {
        const int line_start = clamp(near_y + i, 0, a.in_height - 1) * a.in_width;
        const float line_weight = tap_weight(past_y, i, a.taps, a.cubic);
        for (int j = first_tap; j < first_tap + a.taps; j++) {
            const int source = line_start + clamp(near_x + j, 0, a.in_width - 1);
            const float weight = line_weight * tap_weight(past_x, j, a.taps, a.cubic);
            const float4 value = LOAD_SOME(x + source * a.channels, remaining, aligned);
            if (weight != 0) sum += weight * value;  // zero times NaN is NaN
        }
    }
    STORE_SOME(out + pixel * a.channels + channel, sum, remaining, aligned);
}
