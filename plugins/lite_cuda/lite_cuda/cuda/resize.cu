// Nearest, linear or cubic resampling, by TAPS = 1, 2 or 4 along each axis.
#include "common.cuh"
#include "images.cuh"

DEVICE float weight_at(float distance, float a) {
    if (TAPS == 2) return 1 - distance;
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : a * (((distance - 5) * distance + 8) * distance - 4);
}

// The source positions and weights of one output position along one axis. `rule` holds the axis's step, start,
// denominator and shift.
struct Taps {
    int positions[TAPS];
    float weights[TAPS];

    Taps() = default;
    DEVICE Taps(int position, int size, const long long (&rule)[4], float cubic_coefficient) {
        const long long numerator = position * rule[0] + rule[1];
        long long whole = numerator / rule[2];
        whole -= whole * rule[2] > numerator;
        const float fraction = (float)(numerator - whole * rule[2]) / (float)rule[2];
        if (ROUNDS_RATIO) {
            const float ratio = __fdiv_rn(rule[0], rule[2]), start = __fdiv_rn(rule[1], rule[2]);
            whole = (long long)floorf(__fadd_rn(__fmul_rn(ratio, position), start));
        } else if (ROUNDS_POSITION) {
            const float source = __fdiv_rn(__fadd_rn(__fmul_rn(rule[0], position), rule[1]), rule[2]);
            whole = ((long long)(source * (1 << 24)) + rule[3]) >> 24;
        }
        UNROLLED_FOR (i, TAPS) {
            const int tap = i - (TAPS == 4);
            positions[i] = whole + tap < 0 ? 0 : whole + tap >= size ? size - 1 : whole + tap;
            // Exactly on a source pixel, the other cubic weights must be exactly zero, whatever the rounding.
            weights[i] = TAPS == 1 ? 1 : fraction == 0 ? tap == 0 : weight_at(fabsf(fraction - tap), cubic_coefficient);
        }
    }
};

// `image` points to the thread's channels in the first pixel of its sample.
template <class T>
DEVICE void interpolate(const Args &a, const T *image, const Taps &rows, const Taps &columns, float (&sums)[VECTOR]) {
    UNROLLED_FOR (i, TAPS)
        UNROLLED_FOR (j, TAPS) {
            // A tap of weight zero is not read, since it may be a NaN.
            const float weight = rows.weights[i] * columns.weights[j];
            const unsigned offset = (rows.positions[i] * a.width + columns.positions[j]) * a.vectors.value * VECTOR;
            const auto values = load_or_zero<VECTOR>(image + offset, weight != 0);
            UNROLLED_FOR (c, VECTOR) sums[c] = TAPS == 1 ? values[c] : sums[c] + weight * values[c];
        }
}

// A thread computes SPAN x SPAN pixels, which share their taps. They lie a SPAN-th of the image apart, so that a warp's
// stores stay together. `out_height` and `out_width` are the size of such a part. It does so in up to
// `samples` images, which share the taps too.
KERNEL resize(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    EACH_ITEM (item, a.count) {
        const Pixel pixel(a, item);
        Taps columns[SPAN];
        UNROLLED_FOR (i, SPAN)
            columns[i] = Taps(pixel.x + i * a.out_width.value, a.width, a.rule_x, a.cubic_coefficient);
        ROLLED for (int part = 0, y = pixel.y; part < SPAN && y < a.whole_height; part++, y += a.out_height.value) {
            const Taps rows(y, a.height, a.rule_y, a.cubic_coefficient);
            launch.wait_for_inputs();
            const int samples = SPAN == 1 ? 1 : a.samples, first = pixel.sample * samples;
            const int channels = a.vectors.value * VECTOR;
            ROLLED for (int sample = first; sample < first + samples && (SPAN == 1 || sample < a.batch); sample++) {
                const auto *image = a.x + (sample * a.height * a.width * channels + pixel.channel);
                auto *row = a.out + ((sample * a.whole_height + y) * a.whole_width * channels + pixel.channel);
                float sums[SPAN][VECTOR] = {};
                UNROLLED_FOR (i, SPAN) interpolate(a, image, rows, columns[i], sums[i]);
                UNROLLED_FOR (i, SPAN) {
                    const int x = pixel.x + i * a.out_width.value;
                    if (SPAN == 1 || x < a.whole_width) store(row + x * channels, sums[i]);
                }
            }
        }
    }
}
