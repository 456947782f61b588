// Vectors of bytes for NEON. Comes after neon.h. avx512_bytes.h describes the primitives.
typedef uint8x16_t Bytes;
#include "unmasked_bytes.h"

ALWAYS_INLINE Bytes splat_byte(uint8_t value) { return vdupq_n_u8(value); }
ALWAYS_INLINE Bytes larger_bytes(Bytes a, Bytes b) { return vmaxq_u8(a, b); }
ALWAYS_INLINE Bytes splat_short(int16_t value) { return (Bytes)vdupq_n_s16(value); }

ALWAYS_INLINE Bytes rounded_bytes(const Vec *x, Bytes zero_point) {
    int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[0])), vcvtnq_s32_f32(x[1]));
    int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[2])), vcvtnq_s32_f32(x[3]));
    return vqmovun_high_s16(vqmovun_s16(vqaddq_s16(low, (int16x8_t)zero_point)),
                            vqaddq_s16(high, (int16x8_t)zero_point));
}

ALWAYS_INLINE void store_interleaved(uint8_t *target, const Bytes *x) {
    const uint8x16x4_t planes = {{x[0], x[1], x[2], x[3]}};
    vst4q_u8(target, planes);
}

// An index past the 64 entries that one instruction picks from leaves its lane as it was.
ALWAYS_INLINE Bytes look_up_bytes(const uint8_t *table, Bytes x) {
    Bytes found = x;
    UNROLLED_FOR (i, 4) found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * i), x ^ splat_byte(64 * i));
    return found;
}
