#include <time.h>
#include <unistd.h>

#include "float_state.h"
#include "instruction_sets.h"

enum { CYCLES_WORTH_A_THREAD = 6000, CYCLES_WORTH_A_TASK = 100000, MOST_TASKS_PER_THREAD = 4 };

CacheSizes cache_sizes = {.level1 = 32 << 10, .level2 = 512 << 10};

const InstructionSet *const *detect_processor(void) {
#ifdef _SC_LEVEL2_CACHE_SIZE
    Int level1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), level2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (level1 > 0) cache_sizes.level1 = clamp_int(level1, 16 << 10, 128 << 10);
    if (level2 > 0) cache_sizes.level2 = clamp_int(level2, 256 << 10, 2 << 20);
#endif
#if defined(__x86_64__)
    static const InstructionSet *const sets[] = {&AVX512, &AVX2, &BASELINE, NULL};
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets + 2;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return has_avx512 ? sets : sets + 1;
#else
    static const InstructionSet *const sets[] = {&BASELINE, NULL};
    return sets;
#endif
}

void run_tasks(const Call *call, Task *task, const void *job, Int count) {
    if (call->holds_pool && count > 1) {
        pool_run(task, job, count, call->workspace);
    } else {
        for (Int index = 0; index < count; index++) run_task(task, job, index, call->workspace);
    }
}

Int count_parts(const Call *call, Int units, double cycles) {
    Int threads = (Int)fmax(1, fmin(call->threads, cycles / CYCLES_WORTH_A_THREAD));
    Int each = threads == 1 ? 1 : (Int)fmax(1, fmin(MOST_TASKS_PER_THREAD, cycles / threads / CYCLES_WORTH_A_TASK));
    return min_int(units, threads * each);
}

void report_fault(const Call *call, Int code, Int value, Int limit) {
    Int none = FAULT_NONE;
    if (!atomic_compare_exchange_strong(&call->fault->code, &none, code)) return;
    call->fault->value = value;
    call->fault->limit = limit;
}

void *take(const Call *call, Workspace *workspace, Int bytes) {
    void *memory = workspace_take(workspace, bytes);
    if (!memory) report_fault(call, FAULT_MEMORY, bytes, 0);
    return memory;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void replay(Call *call, const Int *table, Int words, double *seconds) {
    call->workspace = workspace_of_thread();
    if (!call->workspace) {
        report_fault(call, FAULT_MEMORY, 0, 0);
        return;
    }
    uint64_t callers_state = get_float_state();
    set_float_state(KERNEL_FLOAT_STATE);
    call->holds_pool = call->threads > 1 && pool_acquire(call->threads);
    for (Int word = 0, index = 0; word < words && !call->fault->code; index++) {
        const Header *header = (const Header *)(table + word);
        double start = seconds ? now() : 0;
        call->fault->command = index;
        call->instruction_set->commands[header->command](call, header + 1);
        workspace_release(call->workspace, 0);
        if (seconds) seconds[index] = now() - start;
        word += header->words;
    }
    if (call->holds_pool) pool_release();
    set_float_state(callers_state);
}
