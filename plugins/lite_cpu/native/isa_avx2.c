// The kernels for AVX2 with FMA and F16C.
#if defined(__x86_64__)
#include "compiler.h"

#include <immintrin.h>

#include "scalar.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "vectors/avx2.h"
#include "kernels/all.h"
END_TARGET

const InstructionSet AVX2 = INSTRUCTION_SET("avx2", AVX_VNNI, AVX2_ON_INTEGERS);
#endif
