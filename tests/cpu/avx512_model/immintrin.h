// The AVX-512 intrinsics that the kernels use, in plain C, for a test build with -DMODEL_AVX512 on a processor with
// AVX2. With this folder on the include path, it wraps the compiler's own header. A masked access touches only its
// active lanes.
#pragma once
#pragma GCC system_header

#include_next <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef union {
    __m512 ps;
    __m512i si;
    __m256i halves[2];
    __m128i quarters[4];
    float f32[16];
    double f64[8];
    int32_t i32[16];
    uint32_t u32[16];
    int16_t i16[32];
    uint16_t u16[32];
    int8_t i8[64];
    uint8_t u8[64];
} Zmm;

// Out of line, since the kernels unroll their loops and would take minutes to compile.
#define MODEL static __attribute__((noinline, unused))
#define PS(x) ((Zmm){.ps = (x)})
#define SI(x) ((Zmm){.si = (x)})
#define EACH_LANE(type) for (int i = 0; i < (int)(sizeof(Zmm) / sizeof (Zmm){0}.type[0]); i++)
#define LANEWISE(name, parameters, type, lane) \
    MODEL Zmm zmm_##name parameters {          \
        Zmm result;                            \
        EACH_LANE(type) result.type[i] = lane; \
        return result;                         \
    }
#define LANE_MASK(name, parameters, type, is_set)        \
    MODEL uint64_t zmm_##name parameters {               \
        uint64_t mask = 0;                               \
        EACH_LANE(type) mask |= (uint64_t)(is_set) << i; \
        return mask;                                     \
    }

// Those that work within 128 bits, as AVX2 does, take each half in turn.
#define BY_HALVES(name)                                                                                             \
    MODEL Zmm zmm_##name(Zmm a, Zmm b) {                                                                            \
        return (Zmm){.halves = {_mm256_##name(a.halves[0], b.halves[0]), _mm256_##name(a.halves[1], b.halves[1])}}; \
    }

// Memory

MODEL Zmm zmm_load(uint64_t mask, const void *source, int bytes) {
    Zmm result = {0};
    for (int i = 0; mask; i += bytes, mask >>= 1)
        if (mask & 1) memcpy(result.u8 + i, (const char *)source + i, bytes);
    return result;
}

MODEL void zmm_store(void *target, uint64_t mask, Zmm x, int bytes) {
    for (int i = 0; mask; i += bytes, mask >>= 1)
        if (mask & 1) memcpy((void *)((uintptr_t)target + i), x.u8 + i, bytes);
}

#define _mm512_loadu_si512(source) zmm_load(1, source, 64).si
#define _mm512_maskz_loadu_ps(mask, source) zmm_load((__mmask16)(mask), source, 4).ps
#define _mm512_maskz_loadu_epi16(mask, source) zmm_load((__mmask32)(mask), source, 2).si
#define _mm512_maskz_loadu_epi8(mask, source) zmm_load(mask, source, 1).si
#define _mm256_maskz_loadu_epi16(mask, source) zmm_load((__mmask16)(mask), source, 2).halves[0]
#define _mm_maskz_loadu_epi8(mask, source) zmm_load((__mmask16)(mask), source, 1).quarters[0]
#define _mm512_storeu_si512(target, x) zmm_store(target, 1, SI(x), 64)
#define _mm512_mask_storeu_ps(target, mask, x) zmm_store(target, (__mmask16)(mask), PS(x), 4)
#define _mm512_mask_storeu_epi16(target, mask, x) zmm_store(target, (__mmask32)(mask), SI(x), 2)
#define _mm512_mask_storeu_epi8(target, mask, x) zmm_store(target, mask, SI(x), 1)
#define _mm256_mask_storeu_epi16(target, mask, x) zmm_store(target, (__mmask16)(mask), (Zmm){.halves = {x}}, 2)

// Floats

static inline float within_size(float x, float size) { return copysignf(fminf(fabsf(x), fabsf(size)), x); }
static inline float scaled(float x, float power) {
    return isnan(power) ? power : ldexpf(x, floorf(fmaxf(-999, fminf(power, 999))));
}

LANEWISE(set1_ps, (float x), f32, x);
LANEWISE(set1_pd, (double x), f64, x);
LANEWISE(fmadd_ps, (Zmm a, Zmm b, Zmm c), f32, fmaf(a.f32[i], b.f32[i], c.f32[i]));
LANEWISE(max_ps, (Zmm a, Zmm b), f32, a.f32[i] > b.f32[i] ? a.f32[i] : b.f32[i]);
LANEWISE(min_ps, (Zmm a, Zmm b), f32, a.f32[i] < b.f32[i] ? a.f32[i] : b.f32[i]);
LANEWISE(sqrt_ps, (Zmm a), f32, sqrtf(a.f32[i]));
LANEWISE(within_size, (Zmm a, Zmm b), f32, within_size(a.f32[i], b.f32[i]));
LANEWISE(round_even, (Zmm a), f32, nearbyintf(a.f32[i]));
LANEWISE(fraction, (Zmm a), f32, isinf(a.f32[i]) ? 0 : a.f32[i] - floorf(a.f32[i]));
LANEWISE(scalef_ps, (Zmm a, Zmm b), f32, scaled(a.f32[i], b.f32[i]));

MODEL float zmm_reduce(Zmm x, int takes_max) {
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++) {
            const float low = x.f32[i], high = x.f32[i + half];
            x.f32[i] = !takes_max ? high + low : high > low ? high : low;
        }
    return x.f32[0];
}

// Some intrinsics are modelled in one mode only. Another is an error at compile time.
#define IN_MODE(given, modelled, result) ((void)sizeof(char[(given) == (modelled) ? 1 : -1]), result)

#define _mm512_set1_ps(x) zmm_set1_ps(x).ps
#define _mm512_set1_pd(x) zmm_set1_pd(x).si
#define _mm512_fmadd_ps(a, b, c) zmm_fmadd_ps(PS(a), PS(b), PS(c)).ps
#define _mm512_fnmadd_ps(a, b, c) _mm512_fmadd_ps(-(a), b, c)
#define _mm512_max_ps(a, b) zmm_max_ps(PS(a), PS(b)).ps
#define _mm512_min_ps(a, b) zmm_min_ps(PS(a), PS(b)).ps
#define _mm512_sqrt_ps(a) zmm_sqrt_ps(PS(a)).ps
#define _mm512_range_ps(a, b, mode) IN_MODE(mode, 2, zmm_within_size(PS(a), PS(b)).ps)
#define _mm512_roundscale_ps(a, mode) IN_MODE((mode) & 7, _MM_FROUND_TO_NEAREST_INT, zmm_round_even(PS(a)).ps)
#define _mm512_reduce_ps(a, mode) IN_MODE(mode, _MM_FROUND_TO_NEG_INF, zmm_fraction(PS(a)).ps)
#define _mm512_scalef_ps(a, b) zmm_scalef_ps(PS(a), PS(b)).ps
#define _mm512_reduce_add_ps(a) zmm_reduce(PS(a), 0)
#define _mm512_reduce_max_ps(a) zmm_reduce(PS(a), 1)

// Integers

BY_HALVES(add_epi32);
BY_HALVES(adds_epi16);
BY_HALVES(subs_epu16);
BY_HALVES(subs_epu8);
BY_HALVES(add_epi16);
BY_HALVES(madd_epi16);
BY_HALVES(maddubs_epi16);
BY_HALVES(max_epi16);
BY_HALVES(max_epu8);
BY_HALVES(min_epu8);
BY_HALVES(min_epu32);
LANEWISE(set1_epi16, (int16_t x), i16, x);
LANEWISE(set1_epi8, (int8_t x), i8, x);
LANEWISE(slli_epi32, (Zmm a, int bits), u32, a.u32[i] << bits);
LANEWISE(slli_epi16, (Zmm a, int bits), u16, a.u16[i] << bits);
LANEWISE(srli_epi16, (Zmm a, int bits), u16, a.u16[i] >> bits);
#define _mm512_add_epi32(a, b) zmm_add_epi32(SI(a), SI(b)).si
#define _mm512_add_epi16(a, b) zmm_add_epi16(SI(a), SI(b)).si
#define _mm512_adds_epi16(a, b) zmm_adds_epi16(SI(a), SI(b)).si
#define _mm512_subs_epu16(a, b) zmm_subs_epu16(SI(a), SI(b)).si
#define _mm512_subs_epu8(a, b) zmm_subs_epu8(SI(a), SI(b)).si
#define _mm512_madd_epi16(a, b) zmm_madd_epi16(SI(a), SI(b)).si
#define _mm512_maddubs_epi16(a, b) zmm_maddubs_epi16(SI(a), SI(b)).si
#define _mm512_max_epi16(a, b) zmm_max_epi16(SI(a), SI(b)).si
#define _mm512_min_epu8(a, b) zmm_min_epu8(SI(a), SI(b)).si
#define _mm512_max_epu8(a, b) zmm_max_epu8(SI(a), SI(b)).si
#define _mm512_min_epu32(a, b) zmm_min_epu32(SI(a), SI(b)).si
#define _mm512_set1_epi16(x) zmm_set1_epi16(x).si
#define _mm512_set1_epi8(x) zmm_set1_epi8(x).si
#define _mm512_slli_epi32(a, bits) zmm_slli_epi32(SI(a), bits).si
#define _mm512_slli_epi16(a, bits) zmm_slli_epi16(SI(a), bits).si
#define _mm512_srli_epi16(a, bits) zmm_srli_epi16(SI(a), bits).si

// Masks

LANE_MASK(movepi32_mask, (Zmm a), i32, a.i32[i] < 0);
LANE_MASK(test_epi16_mask, (Zmm a, Zmm b), u16, (a.u16[i] & b.u16[i]) != 0);
LANE_MASK(testn_epi32_mask, (Zmm a, Zmm b), u32, (a.u32[i] & b.u32[i]) == 0);
LANEWISE(blend_epi32, (uint64_t mask, Zmm a, Zmm b), u32, mask >> i & 1 ? b.u32[i] : a.u32[i]);
LANEWISE(blend_epi16, (uint64_t mask, Zmm a, Zmm b), u16, mask >> i & 1 ? b.u16[i] : a.u16[i]);
LANEWISE(blend_epi8, (uint64_t mask, Zmm a, Zmm b), u8, mask >> i & 1 ? b.u8[i] : a.u8[i]);

#define _mm512_movepi32_mask(a) (__mmask16) zmm_movepi32_mask(SI(a))
#define _mm512_test_epi16_mask(a, b) (__mmask32) zmm_test_epi16_mask(SI(a), SI(b))
#define _mm512_testn_epi32_mask(a, b) (__mmask16) zmm_testn_epi32_mask(SI(a), SI(b))
#define _mm512_maskz_mov_epi32(mask, a) zmm_blend_epi32(mask, (Zmm){0}, SI(a)).si
#define _mm512_mask_blend_epi16(mask, a, b) zmm_blend_epi16(mask, SI(a), SI(b)).si
#define _mm512_mask_blend_epi8(mask, a, b) zmm_blend_epi8(mask, SI(a), SI(b)).si
#define _mm512_mask_srli_epi16(kept, mask, a, bits) _mm512_mask_blend_epi16(mask, kept, _mm512_srli_epi16(a, bits))

// Moving lanes

BY_HALVES(unpacklo_epi8);
BY_HALVES(unpackhi_epi8);
BY_HALVES(unpacklo_epi16);
BY_HALVES(unpackhi_epi16);
LANEWISE(permute_epi32, (Zmm a, Zmm index, Zmm b), u32, (index.u32[i] & 16 ? &b : &a)->u32[index.u32[i] & 15]);
LANEWISE(permute_epi16, (Zmm a, Zmm index, Zmm b), u16, (index.u16[i] & 32 ? &b : &a)->u16[index.u16[i] & 31]);
MODEL __m512i zmm_permutexvar_epi32(__m512i index, __m512i a) { return zmm_permute_epi32(SI(a), SI(index), SI(a)).si; }

#define _mm512_unpacklo_epi8(a, b) zmm_unpacklo_epi8(SI(a), SI(b)).si
#define _mm512_unpackhi_epi8(a, b) zmm_unpackhi_epi8(SI(a), SI(b)).si
#define _mm512_unpacklo_epi16(a, b) zmm_unpacklo_epi16(SI(a), SI(b)).si
#define _mm512_unpackhi_epi16(a, b) zmm_unpackhi_epi16(SI(a), SI(b)).si
#define _mm512_permutex2var_ps(a, index, b) zmm_permute_epi32(PS(a), SI(index), PS(b)).ps
#define _mm512_permutex2var_epi16(a, index, b) zmm_permute_epi16(SI(a), SI(index), SI(b)).si
#define _mm512_permutexvar_ps(index, a) _mm512_permutex2var_ps(a, index, a)
#define _mm512_permutexvar_epi32 zmm_permutexvar_epi32  // a macro would split a literal index at its commas
#define _mm512_permutexvar_epi16(index, a) _mm512_permutex2var_epi16(a, index, a)
#define _mm512_castsi512_si128(a) SI(a).quarters[0]
#define _mm512_castsi512_si256(a) SI(a).halves[0]
#define _mm512_extracti32x4_epi32(a, quarter) SI(a).quarters[quarter]
#define _mm512_extracti64x4_epi64(a, half) SI(a).halves[half]

// Conversions

BY_HALVES(packs_epi32);
BY_HALVES(packus_epi16);
LANEWISE(cvtepi32_epi8, (Zmm a), u8, a.u32[i % 16]);
LANEWISE(cvtepu8_epi32, (Zmm a), u32, a.u8[i]);
LANEWISE(cvtepu16_epi32, (Zmm a), u32, a.u16[i]);
LANEWISE(cvtps_epi32, (Zmm a), i32, _mm_cvtss_si32(_mm_set_ss(a.f32[i])));
LANEWISE(cvtph_ps, (Zmm a), f32, _cvtsh_ss(a.u16[i]));
LANEWISE(cvtps_ph, (Zmm a), u16, _cvtss_sh(a.f32[i % 16], 0));

#define _mm512_packs_epi32(a, b) zmm_packs_epi32(SI(a), SI(b)).si
#define _mm512_packus_epi16(a, b) zmm_packus_epi16(SI(a), SI(b)).si
#define _mm512_cvtepi32_epi8(a) zmm_cvtepi32_epi8(SI(a)).quarters[0]
#define _mm512_cvtepu8_epi32(a) zmm_cvtepu8_epi32((Zmm){.quarters = {a}}).si
#define _mm512_cvtepu16_epi32(a) zmm_cvtepu16_epi32((Zmm){.halves = {a}}).si
#define _mm512_cvtps_epi32(a) zmm_cvtps_epi32(PS(a)).si
#define _mm512_cvtph_ps(a) zmm_cvtph_ps((Zmm){.halves = {a}}).ps
#define _mm512_cvtps_ph(a, mode) IN_MODE(mode, 0, zmm_cvtps_ph(PS(a)).halves[0])
