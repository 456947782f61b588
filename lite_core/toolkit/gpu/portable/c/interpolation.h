// Reading VECTOR channels of an image between its pixels, with TAPS = 1, 2 or 4 along each of AXES axes, which makes
// CORNERS pixels. Channels that are ADJACENT are loaded as one vector.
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

typedef struct {
    int pixels[CORNERS];
    float weights[CORNERS];
} Corners;

// `steps` are the strides of the image's axes.
static inline Corners corners_of(Arguments a, const int *steps, const float *position, float margin) {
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

    Corners corners;
    UNROLLED_FOR (i, CORNERS) {
        corners.pixels[i] = 0, corners.weights[i] = 1;
        UNROLLED_FOR (axis, AXES) {
            const int tap = (i >> TAPS / 2 * (AXES - 1 - axis)) % TAPS;
            corners.pixels[i] += pixels[axis][tap] * steps[axis], corners.weights[i] *= weights[axis][tap];
        }
    }
    return corners;
}

static inline float weighted(float weight, float value) { return weight == 0 ? 0 : weight * value; }  // not NaN

static inline void interpolate(Corners corners, BUFFER(const x_t) image, int channel_step, float *sums) {
    UNROLLED_FOR (c, VECTOR) sums[c] = 0;
    UNROLLED_FOR (i, CORNERS) {
        float values[VECTOR];
#if ADJACENT
        LOAD_VECTOR(values, image + corners.pixels[i]);
#else
        UNROLLED_FOR (c, VECTOR) values[c] = LOAD(image + (corners.pixels[i] + c * channel_step));
#endif
        UNROLLED_FOR (c, VECTOR) sums[c] += weighted(corners.weights[i], values[c]);
    }
}
