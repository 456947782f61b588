// Stepping through the positions of some axes, for commands that move elements.
#pragma once

#include "call.h"

enum { MAX_AXES = 72, BYTES_PER_CYCLE = 8 };

// An iterator over some axes, with its offset in each of two tensors.
typedef struct {
    const Axis *axes;
    Int count, first, second, index[MAX_AXES];
} Walk;

static inline Int count_positions(const Axis *axes, Int count) {
    Int positions = 1;
    for (Int i = 0; i < count; i++) positions *= axes[i].size;
    return positions;
}

static inline void start_walk(Walk *walk, const Axis *axes, Int count, Int position) {
    walk->axes = axes;
    walk->count = count;
    walk->first = walk->second = 0;
    for (Int i = count - 1; i >= 0; position /= axes[i--].size) {
        walk->index[i] = position % axes[i].size;
        walk->first += walk->index[i] * axes[i].first_stride;
        walk->second += walk->index[i] * axes[i].second_stride;
    }
}

ALWAYS_INLINE void advance(Walk *walk) {
    for (Int i = walk->count - 1; i >= 0; i--) {
        const Axis *axis = &walk->axes[i];
        walk->first += axis->first_stride;
        walk->second += axis->second_stride;
        if (++walk->index[i] < axis->size) return;
        walk->index[i] = 0;
        walk->first -= axis->size * axis->first_stride;
        walk->second -= axis->size * axis->second_stride;
    }
}

// Run a statement with `bytes` as a constant if it is a common length, so that a memcpy of it is no call.
#define WITH_CONSTANT_LENGTH(bytes, constant, ...) \
    switch (bytes) {                               \
        case 1: {                                  \
            const Int constant = 1;                \
            __VA_ARGS__;                           \
        } break;                                   \
        case 2: {                                  \
            const Int constant = 2;                \
            __VA_ARGS__;                           \
        } break;                                   \
        case 4: {                                  \
            const Int constant = 4;                \
            __VA_ARGS__;                           \
        } break;                                   \
        case 8: {                                  \
            const Int constant = 8;                \
            __VA_ARGS__;                           \
        } break;                                   \
        case 16: {                                 \
            const Int constant = 16;               \
            __VA_ARGS__;                           \
        } break;                                   \
        case 32: {                                 \
            const Int constant = 32;               \
            __VA_ARGS__;                           \
        } break;                                   \
        default: {                                 \
            const Int constant = bytes;            \
            __VA_ARGS__;                           \
        }                                          \
    }
