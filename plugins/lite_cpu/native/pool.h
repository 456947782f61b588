// The process's worker threads. One replay at a time holds them; any other runs on its own thread alone.
#pragma once

#include "workspace.h"

// Whatever a task takes from the workspace is released when it returns.
typedef void Task(const void *job, Int index, Workspace *workspace);

// Try to take the pool, starting workers until `threads` run, the caller included.
bool pool_acquire(Int threads);
void pool_release(void);
bool pool_has_run(void);  // a job, since its holder took it

// Run tasks [0, count) on the workers and on the caller, who holds the pool. All use its floating-point mode.
// While the caller waits for the last workers, it calls `on_idle(argument)` now and then.
void pool_run(Task *task, const void *job, Int count, Workspace *workspace, void (*on_idle)(const void *),
              const void *argument);

// Run one task on the calling thread.
void run_task(Task *task, const void *job, Int index, Workspace *workspace);
