// The floating-point mode of the kernels: denormals are zero, rounding is to nearest, and nothing traps.
#pragma once

#include "base.h"

#if defined(__x86_64__)
enum { KERNEL_FLOAT_STATE = 0x9fc0 };
ALWAYS_INLINE uint64_t get_float_state(void) { return __builtin_ia32_stmxcsr(); }
ALWAYS_INLINE void set_float_state(uint64_t state) { __builtin_ia32_ldmxcsr((unsigned)state); }
#elif defined(__aarch64__)
enum { KERNEL_FLOAT_STATE = 1 << 24 };
ALWAYS_INLINE uint64_t get_float_state(void) {
    uint64_t state;
    __asm__ volatile("mrs %0, fpcr" : "=r"(state));
    return state;
}
ALWAYS_INLINE void set_float_state(uint64_t state) { __asm__ volatile("msr fpcr, %0" : : "r"(state)); }
#else
#error "lite_cpu supports x86-64 and aarch64"
#endif
