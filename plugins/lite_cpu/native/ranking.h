// Finding the best elements of a row, in order. Ties keep their order, NaN is the greatest value, and -0 equals 0.
#pragma once

#include "call.h"

// Every element type maps to keys, of which the least is the best.
typedef struct {
    Int key, position;
} Ranked;

typedef struct {
    Int type, count, stride;
    Int flip;       // all ones if the largest values are the best
    Int nan_order;  // NaN's key, before the flip
    Int worst_key;  // of an element that may be taken
} Ranking;

// The largest of `count` contiguous floats, leaving out NaN and those below `least`.
Ranking ranking_of_scores(Int count, float least);

// The best `k` elements, or all that may be taken, in memory from the workspace. `found` gets their number.
// Returns NULL if the call has a fault.
const Ranked *rank_row(const Call *call, Workspace *workspace, const Ranking *ranking, const void *row, Int k,
                       Int *found);
