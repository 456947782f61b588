#include "pool.h"

#include <stdatomic.h>

#include "float_state.h"
#include "system.h"
#include "tile_state.h"

enum {
    MAX_THREADS = 256,
    SPINS_BEFORE_YIELD = 256,
    IDLE_NS_WHILE_HELD = 2000000,  // between two commands of one replay
    IDLE_NS_WHILE_FREE = 200000,   // long enough for a loop of calls to come back
};

// Each thread starts on its own share of the tasks, which keeps successive layers in the same cache, and then steals.
typedef struct {
    _Alignas(CACHE_LINE) _Atomic Int next;
    Int end;
    atomic_bool is_inside;  // the worker sets it before it looks at a job
} Share;

static struct {
    Int workers, acquired_at;  // changed only by the holder
    atomic_bool held;
    _Atomic Int threads, sleepers;

    // Odd while a job is open. The holder then waits for the workers that are inside it, and so never for one that the
    // system has yet to schedule.
    _Alignas(CACHE_LINE) _Atomic Int generation;
    Task *task;
    const void *job;
    uint64_t float_state;
    Int share_count;
    Share shares[MAX_THREADS];
} pool;

static Int now_ns(void) { return monotonic_seconds() * 1e9; }

// Returns true if it yielded, which it does now and then because the awaited thread may need this core.
static bool spin(Int turn, Workspace *workspace) {
    if (workspace) look_ahead(workspace_lookahead(workspace));
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
    if (turn % SPINS_BEFORE_YIELD) return false;
    yield_thread();
    return true;
}

void run_task(Task *task, const void *job, Int index, Workspace *workspace) {
    Int mark = workspace_mark(workspace);
    task(job, index, workspace);
    return_tiles();
    workspace_release(workspace, mark);
}

static void run_shares(Int thread, Workspace *workspace) {
    set_float_state(pool.float_state);
    workspace_lookahead(workspace)->awaits_weights = true;
    for (Int i = 0; i < pool.share_count; i++) {
        Share *share = &pool.shares[(thread + i) % pool.share_count];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            Int index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end) run_task(pool.task, pool.job, index, workspace);
        }
    }
    workspace_lookahead(workspace)->awaits_weights = false;
}

static void sleep_until_needed(Int thread, Int seen) {
    lock_sleepers();
    pool.sleepers++;
    while (pool.generation == seen || thread >= pool.threads) {
        wait_as_sleeper();
        if (pool.held && thread < pool.threads) break;
    }
    pool.sleepers--;
    unlock_sleepers();
}

// A worker that sleeps gives up its workspace meanwhile, so that it can be freed.
static Int wait_for_job(Int thread, Int seen, Workspace **workspace) {
    Int idle_since = 0;
    for (Int turn = 1;; turn++) {
        Int generation = pool.generation;
        bool wanted = thread < pool.threads;
        if (generation != seen && generation % 2 && wanted) return generation;
        if (wanted && !spin(turn, *workspace)) continue;
        if (!idle_since) idle_since = now_ns();
        if (!wanted || now_ns() - idle_since > (pool.held ? IDLE_NS_WHILE_HELD : IDLE_NS_WHILE_FREE)) {
            if (*workspace) workspace_return(*workspace);
            *workspace = NULL;
            sleep_until_needed(thread, generation);
            idle_since = 0;
        }
    }
}

static void *work(void *argument) {
    Int thread = (intptr_t)argument;
    Workspace *workspace = NULL;
    for (Int generation = 0;;) {
        generation = wait_for_job(thread, generation, &workspace);
        if (!workspace && !(workspace = workspace_borrow(thread))) continue;  // the others take over its share
        pool.shares[thread].is_inside = true;
        if (pool.generation == generation) run_shares(thread, workspace);
        atomic_store_explicit(&pool.shares[thread].is_inside, false, memory_order_release);
    }
    return NULL;
}

// Only the forking thread exists in the child, so the pool starts afresh there.
static void forget_workers(void) {
    renew_sleepers();
    for (; pool.workers; pool.workers--) pool.shares[pool.workers].is_inside = false;
    pool.sleepers = 0;
    pool.generation = 0;
    pool.held = false;
}

__attribute__((constructor)) static void watch_forks(void) { call_in_forked_child(forget_workers); }

static void start_workers(Int count) {
    while (pool.workers < count && start_thread(work, (void *)(intptr_t)(pool.workers + 1))) pool.workers++;
}

static void wake_workers(void) {
    // Workers beyond `threads` are meant to sleep.
    if (pool.sleepers <= max_int(0, pool.workers + 1 - pool.threads)) return;
    lock_sleepers();
    wake_sleepers();
    unlock_sleepers();
}

bool pool_acquire(Int threads) {
    if (atomic_exchange(&pool.held, true)) return false;
    pool.threads = min_int(threads, MAX_THREADS);
    pool.acquired_at = pool.generation;
    if (pool.workers + 1 < pool.threads) start_workers(pool.threads - 1);
    return true;
}

void pool_release(void) { pool.held = false; }

bool pool_has_run(void) { return pool.generation != pool.acquired_at; }

void pool_run(Task *task, const void *job, Int count, Workspace *workspace, void (*on_idle)(const void *),
              const void *argument) {
    pool.task = task;
    pool.job = job;
    pool.float_state = get_float_state();
    pool.share_count = min_int(pool.threads, count);
    for (Int i = 0; i < pool.share_count; i++) {
        Range tasks = share_of(count, 1, i, pool.share_count);
        atomic_store_explicit(&pool.shares[i].next, tasks.begin, memory_order_relaxed);
        pool.shares[i].end = tasks.end;
    }
    const Int opened = ++pool.generation;
    wake_workers();
    run_shares(0, workspace);
    pool.generation = opened + 1;  // not an increment, since a signal handler may have forked, which resets it
    for (Int thread = 1, turn = 1; thread <= pool.workers; thread++)
        while (pool.shares[thread].is_inside)
            if (spin(turn++, workspace)) on_idle(argument);
}
