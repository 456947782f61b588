// The kernels for AVX-512.
#if defined(__x86_64__)
#include "compiler.h"

#include <immintrin.h>

#include "scalar.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "vectors/avx512.h"
#include "kernels/all.h"
END_TARGET

const InstructionSet AVX512 = INSTRUCTION_SET("avx512", AVX512_VNNI | AVX512_BF16 | AMX_INT8 | AMX_BF16, AVX512_ON_INTEGERS);
#endif
