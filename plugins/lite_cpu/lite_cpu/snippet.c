// The loop around a SnippetKernel's C, which functions.py completes and compiles when a model needs it.
#include <lite_kernel.h>
#include <stdbool.h>
#include <tgmath.h>  // so that exp and the rest take floats, as in OpenCL C and CUDA C++

// These do what the library's do, but compilers vectorise them.
static inline float least(float a, float b) { return a < b || b != b ? a : b; }
static inline float greatest(float a, float b) { return a > b || b != b ? a : b; }
#undef fmin
#undef fmax
#define fmin least
#define fmax greatest
#define fminf least
#define fmaxf greatest

// As in CUDA C++. C's own abs would truncate to an integer.
#define abs(a) fabs(a)
#define min(a, b) least(a, b)
#define max(a, b) greatest(a, b)

// C accepts these mistakes, and the result is then garbage.
#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic error "-Wreturn-type"

#include "snippet.h"

LITE_EXPORT void run_snippet(const float *x, const float *y, const float *z, float *out, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) out[i] = SNIPPET_CALL;
}
