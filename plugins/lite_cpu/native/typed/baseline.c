// The plain loops for what every processor of the architecture has.
#include "vectorise.h"

#include "../typed.h"
#include "all.h"

const TypedLoops BASELINE_LOOPS = TYPED_LOOPS;
