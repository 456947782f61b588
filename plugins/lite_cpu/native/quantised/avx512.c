// The layers on integers for AVX-512.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "../byte_gemm.h"
#include "../instruction_sets.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "../vectors/avx512_bytes.h"
#include "../extensions/avx512_vnni.h"
#include "all.h"
END_TARGET

const IntegerKernels AVX512_ON_INTEGERS = INTEGER_KERNELS;
#endif
