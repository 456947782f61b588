// Integer helpers that every other file uses.
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t Int;

#if defined(__SANITIZE_ADDRESS__)
#define ALWAYS_INLINE static inline  // checking every inlined copy would double the time to build
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif
#define NEVER_INLINE static __attribute__((noinline))

// A loop with a constant count, unrolled so that arrays indexed by it live in registers.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED_FOR(i, count) for (int i = 0; i < (count); i++)
#elif defined(__clang__)
#define UNROLLED_FOR(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define UNROLLED_FOR(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#endif

// A loop in which no step reads what another writes, so that it may be vectorised.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INDEPENDENT_FOR(i, count) for (Int i = 0; i < (count); i++)
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed"  // not every instruction set can
#define INDEPENDENT_FOR(i, count) _Pragma("clang loop vectorize(assume_safety)") for (Int i = 0; i < (count); i++)
#else
#define INDEPENDENT_FOR(i, count) _Pragma("GCC ivdep") for (Int i = 0; i < (count); i++)
#endif

enum { CACHE_LINE = 64, FLOAT_BYTES = sizeof(float) };

ALWAYS_INLINE Int min_int(Int a, Int b) { return a < b ? a : b; }
ALWAYS_INLINE Int max_int(Int a, Int b) { return a > b ? a : b; }
ALWAYS_INLINE Int clamp_int(Int value, Int low, Int high) { return max_int(low, min_int(value, high)); }
ALWAYS_INLINE Int ceil_div(Int a, Int b) { return (a + b - 1) / b; }
ALWAYS_INLINE Int floor_div(Int a, Int b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
ALWAYS_INLINE Int round_up(Int a, Int multiple) { return ceil_div(a, multiple) * multiple; }

// An element of a tensor of int32 or int64.
ALWAYS_INLINE Int index_at(const void *indices, Int bytes, Int at) {
    return bytes == 8 ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
}

// The size of the slices that split `total` evenly into the fewest parts of at most `limit`.
ALWAYS_INLINE Int even_slice(Int total, Int limit) {
    return total <= limit ? total : ceil_div(total, ceil_div(total, limit));
}

typedef struct {
    Int begin, end;
} Range;

ALWAYS_INLINE Int range_size(Range range) { return range.end - range.begin; }

// One of `parts` nearly equal shares of [0, total), cut at multiples of `granule`.
ALWAYS_INLINE Range share_of(Int total, Int granule, Int part, Int parts) {
    Int granules = ceil_div(total, granule);
    return (Range){granules * part / parts * granule, min_int(total, granules * (part + 1) / parts * granule)};
}
