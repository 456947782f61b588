// The bfloat16 arithmetic of AMX and AVX-512, in plain C. Denormals count as zero, whatever the floating-point mode.
#pragma once

ALWAYS_INLINE uint32_t flushed_bits(uint32_t bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

typedef union {
    uint32_t bits;
    float value;
} FloatBits;

ALWAYS_INLINE float flushed_float(uint32_t bits) { return (FloatBits){flushed_bits(bits)}.value; }

ALWAYS_INLINE uint16_t nearest_bfloat16(float x) {
    uint32_t bits = flushed_bits((FloatBits){.value = x}.bits);
    return (isnan(x) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

ALWAYS_INLINE uint32_t add_bfloat16_products(uint32_t sum, uint32_t a, uint32_t b) {
    float total = flushed_float(sum) + flushed_float(a << 16) * flushed_float(b << 16) +
                  flushed_float(a & 0xffff0000) * flushed_float(b & 0xffff0000);
    return flushed_bits((FloatBits){.value = total}.bits);
}
