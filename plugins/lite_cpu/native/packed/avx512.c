// Products with packed weights for AVX-512, and for AMX with a float input.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "product.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "strips.h"
#include "floats.h"
#include "integers.h"
#include "amx_runs.h"
#include "amx_floats.h"
END_TARGET

const PackedKernels AVX512_PACKED_FLOATS = PACKED_FLOATS, AVX512_PACKED_INTEGERS = PACKED_INTEGERS;
const PackedKernels AMX_PACKED_FLOATS = AMX_PACKED_FLOAT_KERNELS;
#endif
