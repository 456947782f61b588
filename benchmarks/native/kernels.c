// A third party's kernels for plugins.py. Images are channels-last.
#include <lite_kernel.h>

LITE_EXPORT LiteKernel scale_channels, hard_swish;

// Each item is a pixel.
int scale_channels(void *const *buffers, const int64_t *integers, const double *reals, int64_t begin, int64_t end,
                   void *scratch) {
    const int64_t pixels = integers[0], channels = integers[1];
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const float *x = (const float *)buffers[0] + pixel * channels;
        const float *scale = (const float *)buffers[1] + pixel / pixels * channels;
        float *restrict out = (float *)buffers[2] + pixel * channels;
        for (int64_t channel = 0; channel < channels; channel++) out[channel] = x[channel] * scale[channel];
    }
    return 0;
}

int hard_swish(void *const *buffers, const int64_t *integers, const double *reals, int64_t begin, int64_t end,
               void *scratch) {
    const float *x = buffers[0];
    float *restrict out = buffers[1];
    for (int64_t i = begin; i < end; i++) {
        const float above = x[i] < -3 ? -3 : x[i], within = above > 3 ? 3 : above;
        out[i] = x[i] * (within + 3) * (1.0f / 6);
    }
    return 0;
}
