// The scalar kernels, which take every element type.
//
// A chain's registers hold float16 as float, and every other type as memory does. Scalar code computes in a wide form:
// float for float32, float16 and bool, double for float64, and 64 bits for every integer.
#pragma once

#include "instruction_sets.h"

// A block of elements, indexed by `i & mask`. A mask of 0 broadcasts one value, which must fill the chain's granule.
typedef struct {
    const void *data;
    Int mask;
} Register;

ALWAYS_INLINE bool is_held_as_float(Int type) { return type < TYPE_BOOL; }

ALWAYS_INLINE Int element_bytes(Int type) {
    static const int8_t bytes[] = {4, 2, 1, 1, 1, 8, 1, 2, 4, 8, 1, 2, 4, 8};
    return bytes[type];
}

ALWAYS_INLINE Int held_bytes(Int type) { return is_held_as_float(type) ? FLOAT_BYTES : element_bytes(type); }

ALWAYS_INLINE bool is_comparison(Int op) { return op >= OP_EQUAL && op <= OP_GREATER_EQUAL; }

ALWAYS_INLINE bool compares_to_bytes(const Instruction *step) { return step->immediate && is_comparison(step->op); }

// Repeat an element of 1, 2, 4 or 8 bytes.
void fill_elements(void *target, const void *source, Int bytes, Int count);

// `count` elements in which each of the source's comes `repeats` times, less `skipped` for the first. Those must fit in
// MOST_REPEATED_BYTES, and as many may be written past the end.
enum { MOST_REPEATED_BYTES = 32 };
void repeat_elements(void *target, const void *source, Int bytes, Int stride, Int repeats, Int skipped, Int count);

// Between memory and the wide form.
void load_elements(void *target, const void *source, Int type, Int stride, Int count);
void store_elements(void *target, Register source, Int type, Int count);

void run_scalar_instruction(const Instruction *instruction, const Register *registers, void *target, Int count);

ALWAYS_INLINE bool finds_position(const Reduce *reduce) {
    return reduce->op == REDUCE_ARG_MAX || reduce->op == REDUCE_ARG_MIN;
}

CommandKernel run_scalar_reduce;
