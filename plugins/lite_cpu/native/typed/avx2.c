// The plain loops for AVX2 and AVX-512.
#if defined(__x86_64__)
#include "vectorise.h"

#include "../targets.h"
#include "../typed.h"

BEGIN_TARGET("avx2")
#include "all.h"
END_TARGET

const TypedLoops AVX2_LOOPS = TYPED_LOOPS;
#endif
