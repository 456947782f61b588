// A stack of temporary memory, one for each thread. Kernels size their tiles from it, so Python need not know them.
#pragma once

#include "base.h"

typedef struct Workspace Workspace;

// The calling thread's workspace, which is freed when the thread ends. NULL if memory has run out.
Workspace *workspace_of_thread(void);

// Cache-line aligned memory that lasts until a release to an earlier mark. NULL if memory has run out.
void *workspace_take(Workspace *workspace, Int bytes);
Int workspace_mark(const Workspace *workspace);
void workspace_release(Workspace *workspace, Int mark);
