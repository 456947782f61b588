// Plain loops on the common element types other than float32, which the compiler vectorises. They are bound by memory,
// so AVX-512 shares AVX2's. Each returns false for what it lacks, which scalar.c then does.
#pragma once

#include "scalar.h"

// A chain's instructions read and write whole multiples of this many elements.
enum { TYPED_GRANULE = 32 };

// Rows [count][columns] of a matrix whose rows are `stride` elements apart.
typedef struct {
    const void *x;
    void *out;
    Int op, type, count, columns, stride;
} Reduction;

enum { MOST_REDUCED_COLUMNS = 1024 };

typedef struct {
    bool (*run_instruction)(const Instruction *instruction, const Register *registers, void *target, Int count);
    // Reduce down each column, or with a stride of 1, along the only one.
    bool (*reduce)(const Reduction *reduction);
    // Between pixels [count][3] and three planes that are `stride` elements apart.
    bool (*split_pixels)(void *planes, Int stride, const void *pixels, Int count, Int element_bytes);
    bool (*join_planes)(void *pixels, const void *planes, Int stride, Int count, Int element_bytes);
} TypedLoops;

extern const TypedLoops AVX2_LOOPS, BASELINE_LOOPS;

ALWAYS_INLINE const TypedLoops *typed_loops(const Call *call) {
#if defined(__x86_64__)
    if (call->instruction_set != &BASELINE) return &AVX2_LOOPS;
#endif
    return &BASELINE_LOOPS;
}
