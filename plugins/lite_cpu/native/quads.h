// Four 32-bit words, which every supported processor can transpose in registers.
#pragma once

#include "base.h"

typedef uint32_t Quad __attribute__((vector_size(16), aligned(1), may_alias));  // it may hold bytes

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Quad){__VA_ARGS__})
#endif

ALWAYS_INLINE Quad load_quad(const void *source) { return *(const Quad *)source; }
ALWAYS_INLINE void store_quad(void *target, Quad value) { *(Quad *)target = value; }

ALWAYS_INLINE void transpose_quads(Quad *rows) {
    Quad even_low = SHUFFLE(rows[0], rows[2], 0, 4, 1, 5), even_high = SHUFFLE(rows[0], rows[2], 2, 6, 3, 7);
    Quad odd_low = SHUFFLE(rows[1], rows[3], 0, 4, 1, 5), odd_high = SHUFFLE(rows[1], rows[3], 2, 6, 3, 7);
    rows[0] = SHUFFLE(even_low, odd_low, 0, 4, 1, 5);
    rows[1] = SHUFFLE(even_low, odd_low, 2, 6, 3, 7);
    rows[2] = SHUFFLE(even_high, odd_high, 0, 4, 1, 5);
    rows[3] = SHUFFLE(even_high, odd_high, 2, 6, 3, 7);
}
