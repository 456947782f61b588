// Vector primitives and register tiles for NEON on aarch64.
enum { LANES = 4, REGISTERS = 32, MAX_PANEL_VECTORS = 4, MOST_PAIRED_COLUMNS = 0 };
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define PANEL_COUNT(vectors) ceil_div(vectors, 4)

#define HAS_FMA
#include "four_lanes.h"

ALWAYS_INLINE Vec multiply_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
ALWAYS_INLINE Vec subtract_product(Vec c, Vec a, Vec b) { return vfmsq_f32(c, a, b); }
ALWAYS_INLINE Vec at_least(Vec x, Vec bound) { return vmaxq_f32(x, bound); }
ALWAYS_INLINE Vec at_most(Vec x, Vec bound) { return vminq_f32(x, bound); }
ALWAYS_INLINE Vec within(Vec x, Vec size) { return at_most(at_least(x, -size), size); }
ALWAYS_INLINE Vec square_root(Vec x) { return vsqrtq_f32(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return vrndnq_f32(x); }
ALWAYS_INLINE bool any_lane(Bits mask) { return vmaxvq_u32((uint32x4_t)mask); }
ALWAYS_INLINE UnsignedBits least_unsigned(UnsignedBits a, UnsignedBits b) { return vminq_u32(a, b); }
ALWAYS_INLINE float max_lanes(Vec x) { return vmaxvq_f32(x); }

// In assembly, because compilers otherwise hoist every load of a tile and then spill registers.
#define ACCUMULATE(sum, a, b) __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b))
// For an `a` whose lanes are all equal. Multiplying by one lane saves the broadcast instruction.
#define ACCUMULATE_SPLAT(sum, a, b) __asm__ volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum) : "w"((a)[0]), "w"(b))

// Each lane of `sum` adds the products of its two signed shorts.
ALWAYS_INLINE Vec dot_shorts(Vec sum, Vec a, Vec b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (Vec)vaddq_s32((int32x4_t)sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

ALWAYS_INLINE Vec load_halves(const void *source) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source))); }
ALWAYS_INLINE void store_halves(void *target, Vec x) { vst1_u16(target, vreinterpret_u16_f16(vcvt_f16_f32(x))); }
