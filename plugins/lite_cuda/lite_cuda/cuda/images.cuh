// For kernels in which a thread computes VECTOR channels of one pixel of a channels-last image.
struct Pixel {
    int sample, y, x, channel;

    DEVICE Pixel(const Args &a, int item) : sample(item) {
        channel = a.vectors.divmod(sample) * VECTOR;
        x = a.out_width.divmod(sample);
        y = a.out_height.divmod(sample);
    }

    // Loads the same channels of a pixel of the input.
    DEVICE auto source(const Args &a, int source_y, int source_x, bool is_inside = true) const {
        const unsigned pixel = ((unsigned)sample * a.height + source_y) * a.width + source_x;
        return load_or_zero<VECTOR>(a.x + (pixel * a.vectors.value * VECTOR + channel), is_inside);
    }
};

// The maximum or the sum of some pixels.
template <bool IS_MAXIMUM>
struct Pooled {
    float values[VECTOR];

    DEVICE Pooled() {
        UNROLLED_FOR (c, VECTOR) values[c] = IS_MAXIMUM ? -infinity() : 0;
    }
    template <class T>
    DEVICE void add(const Vector<T, VECTOR> &pixel) {
        UNROLLED_FOR (c, VECTOR) {
            const float value = pixel[c];
            values[c] = !IS_MAXIMUM ? values[c] + value : value > values[c] || value != value ? value : values[c];
        }
    }
    DEVICE void store_over(const Args &a, int item, int count) {
        if (!IS_MAXIMUM)
            UNROLLED_FOR (c, VECTOR) values[c] /= maximum(count, 1);
        store(a.out + item * VECTOR, values);
    }
};
