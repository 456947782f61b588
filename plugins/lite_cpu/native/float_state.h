// The floating-point modes of the kernels. In both, rounding is to nearest and nothing traps.
//
// Intel's cores take over a hundred cycles to multiply a denormal, and weight decay leaves many in trained layers.
// So products flush them to zero. Everything else keeps them, since a model may guard a logarithm with one.
#pragma once

#include "base.h"

#if defined(__x86_64__)
enum { KEEP_DENORMALS = 0x1fbf, FLUSH_DENORMALS = 0x9fff };  // the sticky flags are set, so no op has to set them
ALWAYS_INLINE uint64_t get_float_state(void) { return __builtin_ia32_stmxcsr(); }
ALWAYS_INLINE void set_float_state(uint64_t state) { __builtin_ia32_ldmxcsr((unsigned)state); }
#elif defined(__aarch64__)
enum { KEEP_DENORMALS = 0, FLUSH_DENORMALS = 1 << 24 };
ALWAYS_INLINE uint64_t get_float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
ALWAYS_INLINE void set_float_state(uint64_t state) { __asm__ volatile("msr fpcr, %0" : : "r"(state) : "memory"); }
#else
#error "lite_cpu supports x86-64 and aarch64"
#endif
