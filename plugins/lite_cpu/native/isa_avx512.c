// The kernels for AVX-512.
#if defined(__x86_64__)
#include "compiler.h"

#include <immintrin.h>

#include "scalar.h"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl,avx512bw"))), \
                             apply_to = function)
#else
#pragma GCC target("avx2,fma,avx512f,avx512dq,avx512vl,avx512bw")
#endif

#include "vectors/avx512.h"
#include "kernels/all.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif

const InstructionSet AVX512 = INSTRUCTION_SET("avx512");
#endif
