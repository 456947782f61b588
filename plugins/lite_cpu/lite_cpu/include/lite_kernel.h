// The functions that a plugin can give to Lite's `cpu` target. There is nothing to link against.
//
// They run without the GIL, on several threads at once. Rounding is to nearest, denormals are kept and nothing traps; a
// function that changes this mode must restore it. No C++ exception may leave one.
#pragma once

#include <stdint.h>

// Put LITE_EXPORT before a definition, so that the function can be found in its library by name.
#ifdef _WIN32
#define LITE_VISIBLE __declspec(dllexport)
#else
#define LITE_VISIBLE __attribute__((visibility("default")))
#endif
#ifdef __cplusplus
#define LITE_EXPORT extern "C" LITE_VISIBLE
#else
#define LITE_EXPORT LITE_VISIBLE
#endif

// Does the items from `begin` to before `end` of a `commands.call`, whose arguments come sorted by kind, each in order.
// `scratch` is uninitialised, aligned to 64 bytes, and this invocation's own.
// Returns 0, or a code from `commands.fault`, which stops the call.
typedef int LiteKernel(void *const *buffers, const int64_t *integers, const double *reals, int64_t begin, int64_t end,
                       void *scratch);

// A `SnippetKernel` as compiled code: out[i] = f(x[i], y[i], z[i]) for each i below `count`. An op of fewer operands
// ignores the last ones. `out` may be one of the operands, and no pointer need be aligned beyond a float.
typedef void LiteElementwise(const float *x, const float *y, const float *z, float *out, int64_t count);
