// A block of a product whose operands are 32-bit words, each of several values from successive depths.
#pragma once

#include "call.h"

enum { WORD_BYTES = 4, BLOCK_ROWS = 32, BLOCK_COLUMNS = 32 };

// Memory to fetch into L2 during a product, a few lines in each step. It is read at several places at once, which
// gives a core more bandwidth than one stream does.
enum { PREFETCH_STREAMS = 4 };

typedef struct {
    uintptr_t at, end;  // of the first stream
    Int stream_bytes, step_bytes;
    Int fetched;  // the bytes of each stream from `at` on that are already on their way
} Prefetch;

ALWAYS_INLINE Prefetch prefetch_over(const void *data, Int bytes, Int steps) {
    const Int stream_bytes = round_up(ceil_div(bytes, PREFETCH_STREAMS), CACHE_LINE);
    return (Prefetch){(uintptr_t)data, (uintptr_t)data + stream_bytes, stream_bytes,
                      bytes ? ceil_div(stream_bytes, max_int(1, steps)) : 0};
}

ALWAYS_INLINE void prefetch_some(Prefetch *prefetch) {
    if (prefetch->at >= prefetch->end) return;
    for (; prefetch->fetched < prefetch->step_bytes; prefetch->fetched += CACHE_LINE)
        UNROLLED_FOR (i, PREFETCH_STREAMS)
            __builtin_prefetch((const void *)(prefetch->at + prefetch->fetched + i * prefetch->stream_bytes), 0, 2);
    prefetch->at += prefetch->step_bytes;
    prefetch->fetched -= prefetch->step_bytes;
}

// Strides and offsets count bytes. Rows and columns are read and written up to the next multiple of 16.
typedef struct {
    const char *a, *b;
    Int a_stride, b_stride;
    const Int *run_offsets;  // a row of A is `runs` runs of `run_words`, and B has a row for each of those words
    Int runs, run_words;
    Int a_low, b_low;           // if the factors are split in two: how far each low part lies after its high part
    bool streams_a, streams_b;  // an operand that is streamed from L2 should not push the other out of L1
    char *sums;
    Int sum_stride, rows, columns;
    Prefetch prefetch;  // it goes on from one block to the next
} WordBlock;

// For a product that takes these rows of A through one panel after another, of `columns` in all. They stay in L1 if
// they fit, and otherwise a panel does, which serves one block of rows after another.
ALWAYS_INLINE void choose_streamed(WordBlock *block, Int rows, Int columns) {
    const Int parts = block->b_low ? 2 : 1, room = cache_sizes.level1 * 2 / 3;
    const Int a_bytes = parts * rows * block->a_stride,
              column_bytes = parts * block->runs * block->run_words * WORD_BYTES;
    if (a_bytes + columns * column_bytes <= room) return;
    block->streams_b = a_bytes <= room || BLOCK_COLUMNS * column_bytes > cache_sizes.level1 * 5 / 6;
    block->streams_a = !block->streams_b;
}
