// Calling the functions that other plugins have recorded. lite_kernel.h says what they may expect.
#pragma once

#include "scalar.h"

// Runs an OP_CALL of a chain.
void call_elementwise(const Instruction *instruction, const Register *registers, float *target, Int count);
