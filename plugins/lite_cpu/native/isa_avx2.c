// The kernels for AVX2 with FMA and F16C.
#if defined(__x86_64__)
#include "compiler.h"

#include <immintrin.h>

#include "scalar.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "vectors/avx2.h"
#include "kernels/all.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif

const InstructionSet AVX2 = INSTRUCTION_SET("avx2");
#endif
