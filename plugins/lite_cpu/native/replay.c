#include "instruction_sets.h"

enum {
    CYCLES_WORTH_A_THREAD = 6000,
    CYCLES_WORTH_A_BUSY_THREAD = 1500,
    CYCLES_WORTH_A_TASK = 100000,
    MOST_TASKS_PER_THREAD = 4,
};

bool must_stop(const Call *call, const Workspace *workspace) {
    if (atomic_load_explicit(&call->fault->code, memory_order_relaxed)) return true;
    Int code = call->poll && workspace == call->workspace ? call->poll(call->poll_argument) : FAULT_NONE;
    if (code) report_fault(call, code, 0, 0);
    return code;
}

static void poll_while_waiting(const void *argument) {
    const Call *call = argument;
    must_stop(call, call->workspace);
}

void run_tasks(const Call *call, Task *task, const void *job, Int count) {
    if (call->holds_pool && count > 1) {
        pool_run(task, job, count, call->workspace, poll_while_waiting, call);
    } else {
        for (Int index = 0; index < count; index++) run_task(task, job, index, call->workspace);
    }
}

Int count_parts(const Call *call, Int units, double cycles) {
    // Once the workers have taken part in a call, they are awake, and its tensors are spread over their caches.
    const bool is_spread = call->holds_pool && pool_has_run();
    const double worth = is_spread ? CYCLES_WORTH_A_BUSY_THREAD : CYCLES_WORTH_A_THREAD;
    Int threads = (Int)fmax(1, fmin(call->threads, cycles / worth));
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

// Layers are left out because they choose their floating-point mode for each band.
static bool is_product(Int command) {
    return command == COMMAND_MATMUL || command == COMMAND_ATTENTION || command == COMMAND_RECURRENT ||
           command == COMMAND_QUANTISED_LSTM || command == COMMAND_WINOGRAD_WEIGHTS || command == COMMAND_PACKED_PRODUCT ||
           command == COMMAND_GATHERED_PRODUCT;
}

void replay(Call *call, const Int *commands, Int words, double *seconds) {
    call->workspace = workspace_borrow(0);
    if (!call->workspace) {
        report_fault(call, FAULT_MEMORY, 0, 0);
        return;
    }
    uint64_t callers_state = get_float_state();
    call->holds_pool = call->threads > 1 && pool_acquire(call->threads);
    for (Int word = 0, index = 0; word < words && !must_stop(call, call->workspace); index++) {
        const Header *header = (const Header *)(commands + word);
        double start = seconds ? monotonic_seconds() : 0;
        call->fault->command = index;
        set_float_state(is_product(header->command) ? FLUSH_DENORMALS : KEEP_DENORMALS);
        // COMMAND_COUNT stands for a command that is skipped at this shape.
        if (header->command != COMMAND_COUNT) call->instruction_set->commands[header->command](call, header + 1);
        workspace_release(call->workspace, 0);
        if (seconds) seconds[index] = monotonic_seconds() - start;
        word += header->words;
    }
    if (call->holds_pool) pool_release();
    workspace_return(call->workspace);
    set_float_state(callers_state);
}
