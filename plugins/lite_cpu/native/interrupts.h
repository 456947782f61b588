// What may stop a replay from Python's side: a cancel scope, or a signal whose handler raises.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "call.h"

typedef struct {
    // Cancel scopes. `flags` has the addresses of bytes that other threads set while the replay runs.
    const uintptr_t *flags;
    Int flag_count;
    double seconds_left;

    // Signals. Only the main thread handles them.
    bool is_watching;
    int pipe_ends[2], earlier_wakeup_fd;
    double started, next_signal_check;
    bool is_long;  // whether the replay has lasted long enough to be worth watching for signals

    PyThreadState *thread;
    uint64_t float_state;
} Interrupts;

// Called once, as the module loads. Returns false with a Python error.
bool interrupts_initialise(void);

// `replay` without the GIL, stopping with FAULT_CANCELLED if a scope says so. Returns false if a signal handler raised.
// `may_be_long` is only a hint. Without it, a long replay on the main thread takes the GIL once in between.
bool replay_interruptibly(Interrupts *interrupts, bool may_be_long, Call *call, const Int *commands, Int words,
                          double *seconds);
