// Products with weights of 2, 4 or 8 bits, which stay packed: what the scheduler and the vector kernels share.
//
// The weights lie in strips of one vector of output columns. A strip is a vector for each 32-bit word of the columns'
// packed rows, so each lane sums a column of its own. Scales and zero points have a vector for each block of a strip.
//
// Up to four rows of the input go straight through the packed words. For more rows, a slice of the depth of a few
// strips is widened into a panel in L1, and all the rows are multiplied by that.
#pragma once

#include "../instruction_sets.h"
#include "../word_block.h"

enum { STREAMS = 4, MOST_PANEL_STRIPS = 4 };  // the strips that one row, or a panel, reads at a time

// A quantised block of the input is summed as integers in one or more runs. `sum` is that of the run's own integers,
// and its products' sum starts from `start`, which allows for the weights' zero point.
typedef struct {
    float scale, sum;
    int32_t start;
} Run;

// A `PackedProduct` with its addresses resolved.
typedef struct {
    const Call *call;
    const uint32_t *weights;
    const float *scales, *codebook;
    const void *zero_points;  // bytes or floats, or NULL if `zero_point` is that of every block
    bool has_float_zero_points;
    float zero_point;
    uint32_t sign_bits;  // flipping these makes signed weights unsigned
    Int bits, columns, strips, strip_words, blocks, block_size;
    Int length, depth;  // of a row of the input, before and after it is padded to whole blocks

    // The prepared input is words[slices][rows][slice_words] and, if it is quantised, runs[slices][rows][slice_runs].
    Int per_word;  // how many values, or bfloat16 pieces of them, a word holds
    Int run_size, rows, slice_depth, slice_words, slice_runs;
    float *words;
    Run *runs;
} PackedJob;

// All but the prepared input.
PackedJob resolve_packed_rows(const Call *call, const PackedRows *weights);

// What a panel reads for one slice: the words, the scales and the zero points of each of its strips.
typedef struct {
    Stream streams[3 * MOST_PANEL_STRIPS];
    Int count, lines, lines_per_row;
} PanelMemory;

// Prefetch the share that goes with multiplying this many rows.
ALWAYS_INLINE void prefetch_for_rows(PanelMemory *memory, Int rows) {
    for (Int lines = rows * memory->lines_per_row; lines > 0 && memory->count;) {
        Stream *stream = &memory->streams[memory->count - 1];
        uintptr_t at = stream->at;
        for (; lines && at < stream->end; lines--, at += CACHE_LINE) __builtin_prefetch((const void *)at, 0, 2);
        stream->at = at;
        memory->count -= at >= stream->end;
    }
}

// Some rows of one slice of the prepared input.
typedef struct {
    const float *words;
    const Run *runs;
    Int rows, depth;
    PanelMemory *next;  // to be fetched meanwhile
} InputSlice;

// The kernels for a float input, or those for a quantised one.
typedef struct {
    Int panel_strips;
    Int row_granule;  // panels read and write whole groups of this many rows
    void (*choose_slices)(PackedJob *job, bool is_direct);
    void (*prepare_row)(const PackedJob *job, const float *x, Int row);
    // One row by `STREAMS` strips, which need not be neighbours or distinct. `out` is the whole row of the result.
    void (*multiply_row)(const PackedJob *job, Int row, const Int *strips, float *out);
    // `panel` points at the strip's own vector in the panel's first row.
    void (*widen_strip)(const PackedJob *job, Int strip, Range depths, float *panel);
    // Adds to sums[rows][panel width].
    void (*multiply_panel)(const PackedJob *job, const InputSlice *input, const float *panel, float *sums);
    // Unless it is NULL, a thread calls this before its panels, and again after each poll.
    void (*begin)(const PackedJob *job);
} PackedKernels;

extern const PackedKernels AMX_PACKED_FLOATS, AVX512_PACKED_FLOATS, AVX2_PACKED_FLOATS, BASELINE_PACKED_FLOATS;
extern const PackedKernels AMX_PACKED_INTEGERS, AVX512_VNNI_PACKED_INTEGERS, AVX512_PACKED_INTEGERS,
    AVX_VNNI_PACKED_INTEGERS, AVX2_PACKED_INTEGERS, DOTPROD_PACKED_INTEGERS, BASELINE_PACKED_INTEGERS;
