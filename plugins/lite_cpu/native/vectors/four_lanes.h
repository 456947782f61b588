// What SSE2 and NEON share: neither has masked loads or stores.
#include "types.h"

// Selects the first few lanes of a vector, for masked loads and stores.
typedef Int LaneMask;

ALWAYS_INLINE LaneMask first_lanes(Int count) { return count; }

ALWAYS_INLINE Vec load_masked(const float *source, LaneMask active) {
    if (active == LANES) return load(source);
    typedef float UnalignedFloat __attribute__((aligned(1)));
    const UnalignedFloat *x = source;
    return (Vec){x[0], active > 1 ? x[1] : 0, active > 2 ? x[2] : 0, 0};
}

ALWAYS_INLINE void store_masked(float *target, Vec value, LaneMask active) {
    if (active == LANES) {
        store(target, value);
        return;
    }
    target[0] = value[0];
    if (active > 1) target[1] = value[1];
    if (active > 2) target[2] = value[2];
}

ALWAYS_INLINE void store_low_bytes(uint8_t *target, Vec x) { UNROLLED_FOR (i, LANES) target[i] = ((Bits)x)[i]; }
ALWAYS_INLINE Bits load_bytes(const uint8_t *source) { return (Bits){source[0], source[1], source[2], source[3]}; }
ALWAYS_INLINE Vec splat(float value) { return (Vec){value, value, value, value}; }
ALWAYS_INLINE float sum_lanes(Vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }

// Lane i is entry number `index[i] % 16` of a table of 16 floats.
ALWAYS_INLINE Vec look_up(const Vec *table, Bits index) {
    const float *entries = (const float *)table;
    index &= 15;
    return (Vec){entries[index[0]], entries[index[1]], entries[index[2]], entries[index[3]]};
}
