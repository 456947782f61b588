// The scalar kernels, which take every element type.
//
// A chain's registers hold float32, float16 and bool as float, float64 as double, and every integer as 64 bits.
#pragma once

#include "instruction_sets.h"

// A block of elements, indexed by `i & mask`. A mask of 0 broadcasts one value, which for floats must fill a vector.
typedef struct {
    const void *data;
    Int mask;
} Register;

ALWAYS_INLINE bool is_held_as_float(Int type) { return type <= TYPE_BOOL; }

ALWAYS_INLINE Int element_bytes(Int type) {
    static const int8_t bytes[] = {4, 2, 1, 1, 1, 8, 1, 2, 4, 8, 1, 2, 4, 8};
    return bytes[type];
}

// Between memory and the form that registers hold.
void load_elements(void *target, const void *source, Int type, Int stride, Int count);
void store_elements(void *target, Register source, Int type, Int count);

void run_scalar_instruction(const Instruction *instruction, const Register *registers, void *target, Int count);

CommandKernel run_scalar_reduce;
