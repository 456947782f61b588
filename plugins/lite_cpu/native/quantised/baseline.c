// The layers on integers for what every processor of the architecture has.
#include "../compiler.h"
#include "../byte_gemm.h"
#include "../scalar.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#include "../vectors/sse2.h"
#include "../vectors/sse2_bytes.h"
#else
#include <arm_neon.h>

#include "../vectors/neon.h"
#include "../vectors/neon_bytes.h"
#endif

// Neither multiplies unsigned bytes by signed ones, so depthwise weights are never packed for that.
ALWAYS_INLINE Bits dot_bytes(Bits sum, Bits a, Bits b) { __builtin_unreachable(); }

#include "all.h"

const IntegerKernels BASELINE_ON_INTEGERS = INTEGER_KERNELS;
