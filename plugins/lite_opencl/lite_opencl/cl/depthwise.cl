// Depthwise convolution. A work-item computes four channels of PIXELS neighbouring pixels in a line.
//
// If WINDOW is not zero, the window is WINDOW x WINDOW, is not dilated, and has the horizontal stride STRIDE. The loops
// are then unrolled, and each loaded pixel serves several results. The weights are [tap][channels rounded up to 4].

#include "epilogue.cl"

typedef struct {
    Offset x, weight, bias, first, second, out;
    int batch, channels, in_height, in_width, out_height, out_width;
    int window[2], strides[2], dilations[2], pads[2];
    Activation activation;
    Operand first_layout, second_layout;
} Arguments;

kernel void run(const Arguments a, global const x_t *restrict x, global const weight_t *restrict weight,
                global const bias_t *restrict bias, global const first_t *restrict first,
                global const second_t *restrict second, global out_t *restrict out) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(first), SEEK(second), SEEK(out);
    const uint vectors = ceil_div(a.channels, 4), runs = ceil_div(a.out_width, PIXELS);
    const uint id = get_global_id(0), place = id / vectors, line = place / runs, image = line / a.out_height;
    if (image >= a.batch) return;
    const int channel = 4 * (id - place * vectors), remaining = a.channels - channel;
    const int out_x = (place - line * runs) * PIXELS, out_y = line - image * a.out_height;
    const int left_edge = out_x * a.strides[1] - a.pads[1], top_edge = out_y * a.strides[0] - a.pads[0];
    x += image * a.in_height * a.in_width * a.channels + channel;
    weight += channel;

    float4 sums[PIXELS];
    UNROLLED_FOR (p, PIXELS) sums[p] = LOAD_SOME(bias + channel, remaining, ALIGNED);
#if WINDOW
    UNROLLED_FOR (tap_y, WINDOW) {
        const int in_y = top_edge + tap_y;
        float4 values[(PIXELS - 1) * STRIDE + WINDOW];
        UNROLLED_FOR (i, (PIXELS - 1) * STRIDE + WINDOW) {
            const bool inside = within(in_y, a.in_height) && within(left_edge + i, a.in_width);
            const int offset = (in_y * a.in_width + left_edge + i) * a.channels;
            values[i] = WIDEN(x_t, inside ? LOAD_STORED(x_t, x + offset) : (FOUR_OF(x_t))0);
        }
        UNROLLED_FOR (tap_x, WINDOW) {
            const float4 factor = LOAD4(weight + (tap_y * WINDOW + tap_x) * 4 * vectors);
            UNROLLED_FOR (p, PIXELS) sums[p] += values[p * STRIDE + tap_x] * factor;
        }
    }
#else
    for (int tap_y = 0; tap_y < a.window[0]; tap_y++) {
        const int in_y = top_edge + tap_y * a.dilations[0];
        if (!within(in_y, a.in_height)) continue;
        for (int tap_x = 0; tap_x < a.window[1]; tap_x++) {
            const float4 factor = LOAD4(weight + (tap_y * a.window[1] + tap_x) * 4 * vectors);
            UNROLLED_FOR (p, PIXELS) {
                const int in_x = left_edge + p * a.strides[1] + tap_x * a.dilations[1];
                if (within(in_x, a.in_width))
                    sums[p] += LOAD_SOME(x + (in_y * a.in_width + in_x) * a.channels, remaining, ALIGNED) * factor;
            }
        }
    }
#endif
#pragma unroll 1
    for (int p = out_x; p < min(out_x + PIXELS, a.out_width); p++) {
        STORE_WITH_EPILOGUE(sums[0], line * a.out_width + p, channel, a.channels, remaining, ALIGNED);
        UNROLLED_FOR (i, PIXELS - 1) sums[i] = sums[i + 1];  // so the epilogue is not unrolled
    }
}
