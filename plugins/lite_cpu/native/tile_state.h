// The configuration of AMX's tile registers, of which each thread has its own.
#pragma once

#include "base.h"

enum { TILE_HEIGHT = 16, TILE_WORDS = 16, TILE_BYTES = 64 };

// Shape this thread's tiles for amx_gemm.h, with `depth` words in a row of A. Another library may have changed them,
// so call this again after anything that can run foreign code, such as `must_stop`. It is cheap if nothing changed.
void claim_tiles(Int depth);

// Put back the configuration that the first `claim_tiles` found, since another library may count on it. Usually there
// was none, and the tiles are released. This follows every task.
void return_tiles(void);
