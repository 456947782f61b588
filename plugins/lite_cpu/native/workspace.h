// A stack of temporary memory for one running thread. Kernels size their tiles from it, so Python need not know them.
#pragma once

#include "lookahead.h"

typedef struct Workspace Workspace;

// A workspace that no other thread is using, or NULL if memory has run out. Each worker has its own, by its number.
// Calling threads share theirs as worker 0, so there are only as many as calls have run at once.
Workspace *workspace_borrow(Int worker);
void workspace_return(Workspace *workspace);

Lookahead *workspace_lookahead(Workspace *workspace);

// Give the memory of every workspace back to the system: at once if it is idle, else when its stack is next empty.
void workspace_free_all(void);

// Cache-line aligned memory that lasts until a release to an earlier mark. NULL if memory has run out.
void *workspace_take(Workspace *workspace, Int bytes);
Int workspace_mark(const Workspace *workspace);
void workspace_release(Workspace *workspace, Int mark);
