// What SSE2 and NEON share: neither has masked loads or stores.
#include "types.h"

// The first few lanes of a vector.
typedef Int Part;

ALWAYS_INLINE Part first_lanes(Int count) { return count; }

ALWAYS_INLINE Vec load_part(const float *source, Part part) {
    if (part == LANES) return load(source);
    return (Vec){source[0], part > 1 ? source[1] : 0, part > 2 ? source[2] : 0, 0};
}

ALWAYS_INLINE void store_part(float *target, Vec value, Part part) {
    if (part == LANES) {
        store(target, value);
        return;
    }
    target[0] = value[0];
    if (part > 1) target[1] = value[1];
    if (part > 2) target[2] = value[2];
}

ALWAYS_INLINE Bits load_bytes(const uint8_t *source) { return (Bits){source[0], source[1], source[2], source[3]}; }
ALWAYS_INLINE Vec splat(float value) { return (Vec){value, value, value, value}; }
ALWAYS_INLINE float sum_lanes(Vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
