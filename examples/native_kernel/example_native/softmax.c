#include <lite_kernel.h>
#include <math.h>

LITE_EXPORT LiteKernel softmax;  // so that the compiler checks the signature

int softmax(void *const *buffers, const int64_t *integers, const double *reals, int64_t begin, int64_t end,
            void *scratch) {
    const int64_t length = integers[0];
    for (int64_t row = begin; row < end; row++) {
        const float *x = (const float *)buffers[0] + row * length;
        float *out = (float *)buffers[1] + row * length;

        float largest = -INFINITY;
        for (int64_t i = 0; i < length; i++) largest = x[i] > largest ? x[i] : largest;
        double sum = 0;
        for (int64_t i = 0; i < length; i++) sum += out[i] = expf(x[i] - largest);
        for (int64_t i = 0; i < length; i++) out[i] /= (float)sum;
    }
    return 0;
}
