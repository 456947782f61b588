// Products with packed weights for what every processor of the architecture has.
#include "../compiler.h"
#include "../scalar.h"
#include "product.h"

#if defined(__x86_64__)
#include <emmintrin.h>

#include "../vectors/sse2.h"
#else
#include <arm_neon.h>

#include "../vectors/neon.h"
#endif

#include "strips.h"
#include "floats.h"
#include "integers.h"

const PackedKernels BASELINE_PACKED_FLOATS = PACKED_FLOATS, BASELINE_PACKED_INTEGERS = PACKED_INTEGERS;
