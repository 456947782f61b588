// A block of a product whose operands are 32-bit words, each of several values from successive depths.
#pragma once

#include "base.h"

enum { WORD_BYTES = 4, BLOCK_ROWS = 32, BLOCK_COLUMNS = 32 };

// Strides and offsets count bytes. Rows and columns are read and written up to the next multiple of 16.
typedef struct {
    const char *a, *b;
    Int a_stride, b_stride;
    const Int *run_offsets;  // a row of A is `runs` runs of `run_words`, and B has a row for each of those words
    Int runs, run_words;
    Int a_low, b_low;  // if the factors are split in two: how far each low part lies after its high part
    char *sums;
    Int sum_stride, rows, columns;
} WordBlock;

// A little other work, to be done while a product is under way.
typedef void Meanwhile(void *argument);
