// The layers on integers for AVX2.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"
#include "../instruction_sets.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"
#include "../vectors/avx2_bytes.h"
#include "../extensions/avx_vnni.h"
#include "all.h"
END_TARGET

const IntegerKernels AVX2_ON_INTEGERS = INTEGER_KERNELS;
#endif
