// A thread that waits for the others prefetches the weights that it will read next. It learns which those are from
// earlier calls, so that this works across commands and for any model. A wrong guess costs only bandwidth.
#pragma once

#include "base.h"
#include "system.h"

// Memory that will be needed soon.
typedef struct {
    uintptr_t at, end;
} Stream;

enum { SUCCESSOR_BITS = 10, LINES_AT_ONCE = 16 };

typedef struct {
    bool awaits_weights;  // it has begun a job of the pool, and read none yet
    Int latest;           // the hash of those that it last began a job with
    Stream next;
    Stream successors[1 << SUCCESSOR_BITS];
} Lookahead;

// A kernel calls this with the weights that it is about to read.
static inline void note_weights(Lookahead *lookahead, const void *weights, Int bytes) {
    if (!lookahead->awaits_weights) return;
    const uintptr_t at = (uintptr_t)weights;
    lookahead->awaits_weights = false;
    lookahead->successors[lookahead->latest] = (Stream){at, at + min_int(bytes, cache_sizes.level2 / 8)};
    lookahead->latest = at * 0x9e3779b97f4a7c15u >> (64 - SUCCESSOR_BITS);  // Fibonacci hashing
    lookahead->next = lookahead->successors[lookahead->latest];
}

// Only a few lines, so that the thread soon sees the next job.
static inline void look_ahead(Lookahead *lookahead) {
    Stream *next = &lookahead->next;
    for (int line = 0; line < LINES_AT_ONCE && next->at < next->end; line++, next->at += CACHE_LINE)
        __builtin_prefetch((const void *)next->at, 0, 2);
}
