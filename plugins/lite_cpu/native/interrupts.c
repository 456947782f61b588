// Python runs signal handlers only under the GIL, and to take it now and then would stall a replay behind every busy
// Python thread. So a long replay points Python's wakeup fd at a pipe of its own, and takes the GIL only once a signal
// has been written there. It passes each byte on to the application's wakeup fd, which asyncio relies on.
#include "interrupts.h"

// The pipe costs some tens of microseconds, so a shorter replay goes without it, and signals wait for its end.
static const double LONG_SECONDS = 0.02;
static const double SECONDS_BETWEEN_SIGNAL_CHECKS = 0.005;

static PyObject *set_wakeup_fd, *no_warning;
static _Thread_local enum { UNKNOWN_THREAD, MAIN_THREAD, OTHER_THREAD } this_thread;
static Int forks;

// Whichever thread forks is the child's main thread.
static void note_fork(void) {
    this_thread = UNKNOWN_THREAD;
    forks++;
}

bool interrupts_initialise(void) {
    call_in_forked_child(note_fork);
    PyObject *module = PyImport_ImportModule("signal");
    if (!module) return false;
    set_wakeup_fd = PyObject_GetAttrString(module, "set_wakeup_fd");
    Py_DECREF(module);
    // Python does not tell how this option was set, and some applications let their buffer fill on purpose.
    return set_wakeup_fd && (no_warning = Py_BuildValue("{sO}", "warn_on_full_buffer", Py_False));
}

// Fails on any thread but the main one, and for a descriptor that is closed.
static bool swap_wakeup_fd(int fd, int *earlier) {
    PyObject *arguments = Py_BuildValue("(i)", fd);
    PyObject *result = arguments ? PyObject_Call(set_wakeup_fd, arguments, no_warning) : NULL;
    Py_XDECREF(arguments);
    if (!result) {
        PyErr_Clear();
        return false;
    }
    *earlier = (int)PyLong_AsLong(result);
    Py_DECREF(result);
    return true;
}

// The pipe lasts for one replay, so it is safe from a fork and from a program that closes all its descriptors.
static void start_watching(Interrupts *interrupts) {
    if (!open_pipe(interrupts->pipe_ends)) return;
    interrupts->is_watching = swap_wakeup_fd(interrupts->pipe_ends[1], &interrupts->earlier_wakeup_fd);
    this_thread = interrupts->is_watching ? MAIN_THREAD : OTHER_THREAD;
    if (!interrupts->is_watching) close_pipe(interrupts->pipe_ends);
}

// Returns whether any signal has arrived since the last time. It does not need the GIL.
static bool forward_signals(Interrupts *interrupts) {
    char numbers[64];
    bool has_arrived = false;
    for (Int count; (count = read_pipe(interrupts->pipe_ends[0], numbers, sizeof numbers)) > 0;) {
        has_arrived = true;
        if (interrupts->earlier_wakeup_fd >= 0) write_wakeup_fd(interrupts->earlier_wakeup_fd, numbers, count);
    }
    return has_arrived;
}

static void stop_watching(Interrupts *interrupts) {
    if (!interrupts->is_watching) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    int own;
    if (!swap_wakeup_fd(interrupts->earlier_wakeup_fd, &own)) swap_wakeup_fd(-1, &own);
    forward_signals(interrupts);
    close_pipe(interrupts->pipe_ends);
    interrupts->is_watching = false;
    PyErr_Restore(type, error, traceback);
}

// Returns false if a handler raised. The second check is for a signal that arrives just before the pipe is in place.
static bool handle_signals_and_watch(Interrupts *interrupts) {
    stop_watching(interrupts);  // so that the handlers find the application's own wakeup fd
    if (PyErr_CheckSignals() < 0) return false;
    start_watching(interrupts);
    return PyErr_CheckSignals() == 0;
}

static Int poll_signals(Interrupts *interrupts) {
    if (interrupts->is_watching && !forward_signals(interrupts)) return FAULT_NONE;
    const Int earlier_forks = forks;
    const uint64_t kernels_state = get_float_state();
    set_float_state(interrupts->float_state);
    PyEval_RestoreThread(interrupts->thread);
    bool goes_on = handle_signals_and_watch(interrupts);
    PyEval_SaveThread();
    set_float_state(kernels_state);
    return !goes_on ? FAULT_CANCELLED : forks != earlier_forks ? FAULT_FORKED : FAULT_NONE;
}

static Int poll_interrupts(void *argument) {
    Interrupts *interrupts = argument;
    for (Int i = 0; i < interrupts->flag_count; i++)
        if (*(const volatile char *)interrupts->flags[i]) return FAULT_CANCELLED;
    const double elapsed = recent_seconds() - interrupts->started;
    if (elapsed > interrupts->seconds_left) return FAULT_CANCELLED;
    if (elapsed < interrupts->next_signal_check) return FAULT_NONE;
    interrupts->is_long = elapsed >= LONG_SECONDS;
    Int fault = this_thread == OTHER_THREAD ? FAULT_NONE : poll_signals(interrupts);
    interrupts->next_signal_check = monotonic_seconds() - interrupts->started + SECONDS_BETWEEN_SIGNAL_CHECKS;
    return fault;
}

bool replay_interruptibly(Interrupts *interrupts, bool may_be_long, Call *call, const Int *commands, Int words,
                          double *seconds) {
    interrupts->started = monotonic_seconds();
    interrupts->float_state = get_float_state();
    bool watches_now = this_thread == UNKNOWN_THREAD || (this_thread == MAIN_THREAD && may_be_long);
    interrupts->next_signal_check = watches_now ? SECONDS_BETWEEN_SIGNAL_CHECKS : LONG_SECONDS;
    if (!watches_now || handle_signals_and_watch(interrupts)) {
        call->poll = this_thread != OTHER_THREAD || interrupts->flag_count ? poll_interrupts : NULL;
        call->poll_argument = interrupts;
        interrupts->thread = PyEval_SaveThread();
        do {  // if a handler has forked, the child lacks the work of the pool's threads, and starts again
            call->fault->code = FAULT_NONE;
            replay(call, commands, words, seconds);
        } while (call->fault->code == FAULT_FORKED);
        PyEval_RestoreThread(interrupts->thread);
    }
    stop_watching(interrupts);
    return !PyErr_Occurred();
}
