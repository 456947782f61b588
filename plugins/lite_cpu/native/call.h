// One replay of a program, and what kernels may ask of it.
#pragma once

#include <stdatomic.h>

#include "commands.h"
#include "extensions.h"
#include "float_state.h"
#include "pool.h"
#include "system.h"

typedef struct {
    _Atomic Int code;
    Int command, value, limit;
} Fault;

typedef struct {
    const struct InstructionSet *instruction_set;
    const uintptr_t *regions;
    Int threads;  // to split the work for, even if another call holds the pool
    bool holds_pool;
    Workspace *workspace;  // of the calling thread
    Fault *fault;
    Int (*poll)(void *argument);  // gives a fault's code to stop the call with, or FAULT_NONE; it may be NULL
    void *poll_argument;
    Int extensions;  // that the kernels may use
} Call;

typedef void CommandKernel(const Call *call, const void *command);

// The argument of tasks that need only their command.
typedef struct {
    const Call *call;
    const void *command;
    Int parts;
} Job;

ALWAYS_INLINE void *pointer_at(const Call *call, Address address) {
    return (void *)(call->regions[address.region] + address.offset);
}

ALWAYS_INLINE float *floats_at(const Call *call, Address address) { return pointer_at(call, address); }

// Run a command buffer, stopping at the first fault. `seconds`, if given, gets the time of each command.
void replay(Call *call, const Int *commands, Int words, double *seconds);

// Whether the call has a fault, so that the rest of its work is of no use. Tasks that can last long ask this every few
// microseconds at most. `workspace` tells the calling thread, which alone polls for a reason to stop, from the workers.
bool must_stop(const Call *call, const Workspace *workspace);

void run_tasks(const Call *call, Task *task, const void *job, Int count);

// Into how many tasks to split `units` of work that take about `cycles` altogether.
Int count_parts(const Call *call, Int units, double cycles);

// The first fault of a call is the one that is kept.
void report_fault(const Call *call, Int code, Int value, Int limit);

// The index counted from the front, or -1 after reporting it.
ALWAYS_INLINE Int resolve_index(const Call *call, Int index, Int size, bool wraps) {
    if (__builtin_expect(index >= 0 && index < size, true)) return index;
    if (wraps && index < 0 && index >= -size) return index + size;
    report_fault(call, FAULT_INDEX, index, size);
    return -1;
}

// `workspace_take`, with a failure reported as a fault.
void *take(const Call *call, Workspace *workspace, Int bytes);
