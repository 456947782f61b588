// Products with packed weights for AVX-512.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "product.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "strips.h"
#include "floats.h"
#include "integers.h"
END_TARGET

const PackedKernels AVX512_PACKED_FLOATS = PACKED_FLOATS, AVX512_PACKED_INTEGERS = PACKED_INTEGERS;
#endif
