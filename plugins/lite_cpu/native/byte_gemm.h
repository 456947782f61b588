// The byte GEMM: exact int32 sums of unsigned bytes (A) times signed bytes (B, the weights). Zero points, scales and
// epilogues are the caller's, so each implementation is a small file of its own in bytes/.
//
// A row of A is `taps` runs of `depth` bytes, so a convolution only has to list the offsets of its window's taps.
//
// B is packed in panels of `panel_columns` columns. The last one may be narrower, and is padded with zeros to a
// multiple of `column_granule`. A panel is [taps * depth / interleaved][its width][interleaved].
#pragma once

#include "extensions.h"

enum { MOST_PANEL_COLUMNS = 128 };
enum { STAGED_ROWS = 128 };        // that a GEMM which stages A takes at a time
enum { MOST_INTEGER_TILES = 32 };  // that share one transform of the weights, in quantised/winograd.h

// Without VNNI, the products of a run of words are added as shorts: one for the first two bytes of each word, and one
// for the last two. Each level of runs is twice as long as the one before, and a run starts at a multiple of its
// length.
enum { SHORTEST_BYTE_RUN = 4, BYTE_RUN_LEVELS = 3 };

// All but the column sums are zero unless the matrix is interleaved by words.
typedef struct {
    int32_t largest;                       // magnitude
    int32_t run_squares[BYTE_RUN_LEVELS];  // no less than the sum of the squares of the weights that share a short
    int32_t column_sums[];                 // followed by a byte for each row: half its largest magnitude, rounded up
} ByteSummary;

// Matrices of one shape that lie one after another, such as the groups of a convolution.
typedef struct {
    const int8_t *panels;
    const void *summaries;  // a ByteSummary for each. Some GEMMs are slower if it is NULL
    Int columns, taps;
    Int depth;  // as `padded_byte_depth` gives it. Where the weights are padding, A must be readable but may be
                // anything
} ByteWeights;

// Some rows of A times one panel of B.
typedef struct {
    const uint8_t *a;
    Int rows, row_stride;
    const Int *row_offsets;  // of each row, instead of `row_stride`, unless it is NULL
    const Int *tap_offsets;  // of each run within a row
    Int zero_point;          // of A. The sums do not depend on it, but the speed may
    ByteWeights b;
    Int matrix, panel;
    int32_t *sums;  // overwritten for the panel's whole padded width. They wrap around
    Int sums_stride;
    const int32_t *starts;  // of each column's sums, instead of 0, unless it is NULL. Only if the GEMM `takes_starts`
    const void *prefetch;   // what the caller reads next, such as the next panel; fetched into L2 meanwhile
    Int prefetch_bytes;
    void *staged;                  // see ByteStaging
    bool keeps_staged, is_staged;  // for a later panel, and from an earlier one
} ByteProduct;

typedef struct {
    const char *name;
    const char *instruction_set;  // the name of the one that it belongs to
    Int extensions;               // that it needs
    Int panel_columns, column_granule, depth_granule, interleaved;
    Int tile_rows;  // it is fastest on a multiple of this many rows
    // Rows are read and written in whole groups of this many. Unless it is 1, there can be no `row_offsets`.
    Int row_granule;
    bool takes_starts;
    Int products_per_cycle;  // roughly, for cost models
    void (*multiply)(const ByteProduct *product);
    // Unless they are NULL, a thread calls these around its products by weights of one shape.
    void (*begin)(const ByteWeights *b), (*end)(void);
    Int (*staged_bytes)(Int rows, const ByteWeights *b, bool keeps);  // NULL if it reads A where it lies
} ByteGemm;

// Every implementation for this architecture, best first and ending in NULL. Commands name one by its index.
extern const ByteGemm *const BYTE_GEMMS[];

ALWAYS_INLINE Int padded_byte_depth(const ByteGemm *gemm, Int depth) {
    return round_up(depth, depth < gemm->depth_granule ? gemm->interleaved : gemm->depth_granule);
}

ALWAYS_INLINE Int byte_panel_count(const ByteGemm *gemm, Int columns) { return ceil_div(columns, gemm->panel_columns); }

// With its padding.
ALWAYS_INLINE Int byte_panel_width(const ByteGemm *gemm, Int columns, Int panel) {
    return min_int(gemm->panel_columns, round_up(columns, gemm->column_granule) - panel * gemm->panel_columns);
}

ALWAYS_INLINE const int8_t *byte_panel_at(const ByteGemm *gemm, const ByteWeights *b, Int matrix, Int panel) {
    Int column = matrix * round_up(b->columns, gemm->column_granule) + panel * gemm->panel_columns;
    return b->panels + column * b->taps * b->depth;
}

ALWAYS_INLINE const ByteSummary *byte_summary(const ByteWeights *b, Int matrix) {
    const Int bytes = sizeof(ByteSummary) + b->columns * sizeof(int32_t) + b->taps * b->depth;
    return (const ByteSummary *)((const char *)b->summaries + matrix * bytes);
}

ALWAYS_INLINE Int largest_byte_weight(const ByteWeights *b, Int matrix) {
    return b->summaries ? byte_summary(b, matrix)->largest : -INT8_MIN;
}

ALWAYS_INLINE Int byte_run_squares(const ByteWeights *b, Int matrix, int level) {
    return b->summaries ? byte_summary(b, matrix)->run_squares[level]
                        : (2 * SHORTEST_BYTE_RUN << level) * INT8_MIN * INT8_MIN;
}

// Some GEMMs multiply a copy of A, for which the caller gives the memory. If that can keep all the rows, each is copied
// once for all the panels of a matrix.
typedef struct {
    char *memory;  // the caller's to set, unless `bytes` is 0
    Int bytes, block_bytes;
    bool keeps;
} ByteStaging;

// For rows that are multiplied in blocks, by this many panels.
ByteStaging plan_staging(const ByteGemm *gemm, const ByteWeights *b, Int rows, Int block_rows, Int panels);

ALWAYS_INLINE void use_staging(ByteProduct *product, const ByteStaging *staging, Int block, bool is_first_panel) {
    product->staged = staging->keeps ? staging->memory + block * staging->block_bytes : staging->memory;
    product->keeps_staged = staging->keeps, product->is_staged = staging->keeps && !is_first_panel;
}

// One row of the product's sums if every byte of A were `value`. `sums` takes MOST_PANEL_COLUMNS.
void multiply_by_constant(const ByteGemm *gemm, const ByteProduct *product, Int value, int32_t *sums);

// A matrix of bytes that has yet to be packed. `flip` is XORed into each: 0x80 subtracts 128 from unsigned ones.
typedef struct {
    const void *data;
    Int depth, columns, depth_stride, column_stride;
    uint8_t flip;
} ByteMatrix;

// Pack a matrix of one tap. `target` takes the padded depth times round_up(columns, column_granule) bytes.
void pack_byte_matrix(const ByteGemm *gemm, int8_t *target, const ByteMatrix *source);

void summarise_byte_matrix(const ByteGemm *gemm, ByteSummary *summary, const int8_t *packed, Int depth, Int columns);
