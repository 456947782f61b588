// Products with packed weights for AVX-VNNI.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "product.h"

BEGIN_TARGET(AVX2_FEATURES)
#include "../vectors/avx2.h"
#include "../extensions/avx_vnni.h"
#define HAS_DOT_BYTES
#include "strips.h"
#include "integers.h"
END_TARGET

const PackedKernels AVX_VNNI_PACKED_INTEGERS = PACKED_INTEGERS;
#endif
