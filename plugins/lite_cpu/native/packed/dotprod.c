// Products with packed weights for Arm's dot product.
#if defined(__aarch64__)
#include "../compiler.h"

#include <arm_neon.h>

#include "product.h"

BEGIN_TARGET(DOTPROD_FEATURES)
#include "../vectors/neon.h"
#include "../extensions/dotprod.h"
#define HAS_DOT_SIGNED_BYTES
#include "strips.h"
#include "integers.h"
END_TARGET

const PackedKernels DOTPROD_PACKED_INTEGERS = PACKED_INTEGERS;
#endif
