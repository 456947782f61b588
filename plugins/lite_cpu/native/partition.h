// How threads share a layer, and roughly how many cycles that takes. The costs fit traces of 8 and 16 Xeon threads.
#pragma once

#include "layers.h"

// Each thread's part is a share of the rows, of the channel blocks and of the columns of Winograd's tiles.
typedef struct {
    Int row_parts, channel_parts, column_parts;
    Int pieces;        // of each part, for faster threads to take over
    double cycles;     // until the last thread has finished
    bool splits_rows;  // the shares are of pixels, since whole rows would be uneven
    bool skips_transformed_weight;
} Partition;

enum { LEAST_PIECE_CYCLES = 10000 };

// `columns` is the number of parts that a row can be cut into.
Partition partition_stage(const Stage *stage, Int batch, Int columns);

// The share of a tensor that other cores have used last.
static inline double remote_share(const Call *call) { return 1 - 1.0 / call->threads; }

// To start the threads on a job, with cold caches, and to wait for the last.
static inline double barrier_cycles(const Call *call) { return fmax(0, 14000 * remote_share(call) - 3000); }

// For a thread to read or write some of a tensor that all threads use. A write must take each line from the others.
static inline double read_cycles(const Call *call, double bytes) { return 0.1 * remote_share(call) * bytes; }
static inline double write_cycles(const Call *call, double bytes) { return 0.24 * remote_share(call) * bytes; }

// For a thread to compute for `cycles` with this share of the weights, which it must fetch, and maybe transform.
double cycles_with_weights(const Stage *stage, double cycles, double share);
