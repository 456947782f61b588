// What the processor offers: its caches, and the instruction sets that both it and the operating system support.
#include <unistd.h>

#include "instruction_sets.h"

CacheSizes cache_sizes = {.level1 = 32 << 10, .level2 = 512 << 10};

static void read_cache_sizes(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    Int level1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), level2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (level1 > 0) cache_sizes.level1 = clamp_int(level1, 16 << 10, 128 << 10);
    if (level2 > 0) cache_sizes.level2 = clamp_int(level2, 256 << 10, 2 << 20);
#endif
}

#if defined(__x86_64__)
#include <cpuid.h>

enum { YMM_STATE = 0x06, ZMM_STATE = 0xe0 };  // the bits of XCR0

bool has_avx512_vnni;

static bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

// The registers that the operating system saves when it switches threads.
static unsigned saved_registers(void) {
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

// A hypervisor may hide any one feature, so this asks for all that a set's compiler target implies.
static const InstructionSet *const *usable_sets(void) {
    static const InstructionSet *const sets[] = {&AVX512, &AVX2, &BASELINE, NULL};
    const unsigned before_avx = bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
    unsigned eax, ebx, ecx, edx;
    bool has_avx2 = __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
                    has_all(ecx, before_avx | bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) &&
                    has_all(saved_registers(), YMM_STATE) && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
                    has_all(ebx, bit_AVX2);
    if (!has_avx2) return sets + 2;
    has_avx512_vnni = has_all(ecx, bit_AVX512VNNI);
    bool has_avx512 = has_all(ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW);
    return has_avx512 && has_all(saved_registers(), ZMM_STATE) ? sets : sets + 1;
}
#else
static const InstructionSet *const *usable_sets(void) {
    static const InstructionSet *const sets[] = {&BASELINE, NULL};
    return sets;
}
#endif

const InstructionSet *const *detect_processor(void) {
    read_cache_sizes();
    return usable_sets();
}
