// Preloaded into a benchmark, this makes a processor look as if it had only AVX2, to every engine alike.
// Built with -DKEEP_AVX512, it hides only VNNI, bfloat16, float16 and AMX.
// Linux lets a process trap its own CPUID instructions where /proc/cpuinfo lists cpuid_fault.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// The features in leaf 7.
#ifdef KEEP_AVX512
static const unsigned HIDDEN_EBX = 0, HIDDEN_ECX = 0x00000800, HIDDEN_EDX = 0x03c00000;
#else
static const unsigned HIDDEN_EBX = 0xdc230000, HIDDEN_ECX = 0x00005842, HIDDEN_EDX = 0x03c0010c;
#endif

static long allow_cpuid(int allows) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allows); }

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], "\x0f\xa2", 2)) {
        signal(SIGSEGV, SIG_DFL);  // a real fault, which now happens again
        return;
    }
    unsigned leaf = registers[REG_RAX], part = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, part, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && part == 0) b &= ~HIDDEN_EBX, c &= ~HIDDEN_ECX, d &= ~HIDDEN_EDX;
    if (leaf == 7 && part == 1) a = d = 0;  // AVX-VNNI and later
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) == 0) return;
    perror("CPUID cannot be trapped here");
    exit(1);
}
