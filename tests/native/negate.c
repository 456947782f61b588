#include <lite_kernel.h>

LITE_EXPORT int negate(void *const *buffers, const int64_t *integers, const double *reals, int64_t begin, int64_t end,
                       void *scratch) {
    for (int64_t i = begin; i < end; i++) ((float *)buffers[1])[i] = -((const float *)buffers[0])[i];
    return 0;
}
