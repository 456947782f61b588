// The kernels for what every processor of the architecture has.
#include "compiler.h"
#include "scalar.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#include "vectors/sse2.h"
#define BASELINE_NAME "sse2"
#else
#include <arm_neon.h>

#include "vectors/neon.h"
#define BASELINE_NAME "neon"
#endif

#include "kernels/all.h"

const InstructionSet BASELINE = INSTRUCTION_SET(BASELINE_NAME, ARM_DOTPROD | ARM_I8MM, BASELINE_ON_INTEGERS);
