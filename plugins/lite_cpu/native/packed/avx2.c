// Products with packed weights for AVX2.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "product.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"
#include "strips.h"
#include "floats.h"
#include "integers.h"
END_TARGET

const PackedKernels AVX2_PACKED_FLOATS = PACKED_FLOATS, AVX2_PACKED_INTEGERS = PACKED_INTEGERS;
#endif
