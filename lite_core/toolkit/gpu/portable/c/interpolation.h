// Reading VECTOR channels of a channels-last image between its pixels, with TAPS = 1, 2 or 4 along each of AXES axes.
#define ZEROS 0
#define BORDER 1
#define REFLECTION 2

// The mirrors are `margin` beyond the first and the last pixel.
static inline float reflected(float position, int size, float margin) {
    const float span = size - 1 + 2 * margin, rest = fmod(position + margin, 2 * span);
    return span == 0 ? 0 : size - 1 + margin - fabs((rest < 0 ? rest + 2 * span : rest) - span);
}

static inline float tap_weight(float away) {
    if (TAPS == 1) return 1 + 0 * away;  // NaN stays NaN
    if (TAPS == 2) return 1 - away;
    return away <= 1 ? (1.25f * away - 2.25f) * away * away + 1 : -0.75f * (((away - 5) * away + 8) * away - 4);
}

static inline void interpolate(Arguments a, BUFFER(const x_t) image, int channels, const float *position, float margin,
                               float *sums) {
    int pixels[AXES][TAPS];
    float weights[AXES][TAPS];
    UNROLLED_FOR (axis, AXES)
        UNROLLED_FOR (tap, TAPS) {
            const int size = a.space[axis];
            float pixel = TAPS == 1 ? rint(position[axis]) : floor(position[axis]) + (tap - (TAPS == 4));
            const bool is_outside = pixel < 0 || pixel >= size;
            weights[axis][tap] = PADDING == ZEROS && is_outside ? 0 : tap_weight(fabs(position[axis] - pixel));
            if (PADDING == REFLECTION && is_outside) pixel = rint(reflected(pixel, size, margin));
            pixels[axis][tap] = pixel > 0 ? pixel < size - 1 ? (int)pixel : size - 1 : 0;
        }

    UNROLLED_FOR (c, VECTOR) sums[c] = 0;
    UNROLLED_FOR (corner, 1 << TAPS / 2 * AXES) {
        int pixel = 0;
        float weight = 1, values[VECTOR];
        UNROLLED_FOR (axis, AXES) {
            const int tap = (corner >> TAPS / 2 * (AXES - 1 - axis)) % TAPS;
            pixel = pixel * (int)a.space[axis] + pixels[axis][tap];
            weight *= weights[axis][tap];
        }
        LOAD_VECTOR(values, image + pixel * channels);
        UNROLLED_FOR (c, VECTOR) sums[c] += weight == 0 ? 0 : weight * values[c];  // zero times NaN is NaN
    }
}
