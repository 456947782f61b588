// Comes first in each instruction set's file. A register tile leaves almost no register free, and GCC would otherwise
// keep constants in the last ones and reallocate the sums for each loop, spilling them as it goes.
#if !defined(__clang__)
#pragma GCC optimize("ira-region=one", "no-move-loop-invariants", "no-tree-loop-im", "no-strict-aliasing")
#endif

#include "targets.h"
