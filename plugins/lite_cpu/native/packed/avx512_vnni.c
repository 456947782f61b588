// Products with packed weights for AVX-512 VNNI, and for AMX with a quantised input.
#if defined(__x86_64__)
#include "../compiler.h"

#include <immintrin.h>

#include "product.h"

BEGIN_TARGET(AVX512_FEATURES)
#include "../vectors/avx512.h"
#include "../extensions/avx512_vnni.h"
#define HAS_DOT_BYTES
#include "strips.h"
#include "integers.h"
#include "amx_runs.h"
#include "amx_integers.h"
END_TARGET

const PackedKernels AVX512_VNNI_PACKED_INTEGERS = PACKED_INTEGERS;
const PackedKernels AMX_PACKED_INTEGERS = AMX_PACKED_INTEGER_KERNELS;
#endif
