// Every plain loop.

// A NaN on either side is the result.
#define GREATER_OF(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define LESSER_OF(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))

#include "exponentials.h"
#include "elementwise.h"
#include "reductions.h"

#define FOR_CHANNELS(Type, statement)      \
    case sizeof(Type): {                   \
        typedef Type Element;              \
        INDEPENDENT_FOR (i, count)         \
            UNROLLED_FOR (c, 3) statement; \
        return true;                       \
    }
#define FOR_PIXELS(statement)             \
    switch (element_bytes) {              \
        FOR_CHANNELS(uint8_t, statement)  \
        FOR_CHANNELS(uint32_t, statement) \
        default: return false;            \
    }

static bool split_pixels(void *planes, Int stride, const void *pixels, Int count, Int element_bytes) {
    FOR_PIXELS(((Element *)planes)[c * stride + i] = ((const Element *)pixels)[3 * i + c])
}

static bool join_planes(void *pixels, const void *planes, Int stride, Int count, Int element_bytes){
    FOR_PIXELS(((Element *)pixels)[3 * i + c] = ((const Element *)planes)[c * stride + i])}

#define TYPED_LOOPS {run_instruction, reduce, split_pixels, join_planes}
