// A byte GEMM on `dot_bytes`: four bytes of a row of A are broadcast against a row of a strip of the panel.
//
// The file that includes this gives the largest tile, as FULL_TILE_ROWS by STRIP_VECTORS. If its `dot_bytes` subtracts
// something from each byte of A, it gives that as A_OFFSET.
enum { PANEL_COLUMNS = 64 };
#include "slices.h"

enum { SLICE_DEPTH = 384, WIDE_VECTORS = 4 };

typedef struct {
    const ByteProduct *product;
    Slice slice;
    Fetcher fetcher;
    const int32_t *column_terms;  // what A_OFFSET takes from each column's sums
} Work;

ALWAYS_INLINE void multiply_tile(Work *work, Int row, Int column, const int rows, const int vectors) {
    const ByteProduct *product = work->product;
    const Slice *slice = &work->slice;
    const uint8_t *a[MOST_TILE_ROWS];
    UNROLLED_FOR (r, rows) a[r] = row_of_a(product, row + r);
    UNROLLED_FOR (r, rows) KEEP_IN_REGISTER(a[r]);
    Bits sums[MOST_TILE_ROWS * WIDE_VECTORS];
    UNROLLED_FOR (i, rows * vectors) sums[i] = (Bits){0};

    Fetcher fetcher = work->fetcher;
    const int8_t *b = slice->b + column * WORD;
    const Int b_stride = slice->width * WORD, *tap = product->tap_offsets + slice->tap, *last_tap = tap + slice->taps;
    do {
        Int k = *tap + slice->start;
        const Int end = k + slice->depth;
        for (; k != end; k += WORD) {
            KEEP_IN_REGISTER(k);
            Bits weights[WIDE_VECTORS];
            UNROLLED_FOR (v, vectors) weights[v] = load_words(b + v * VECTOR_BYTES);
            fetch_for_step(&fetcher, rows < FEW_ROWS, vectors);
            UNROLLED_FOR (r, rows) {
                const Bits word = splat_word(a[r] + k);
                UNROLLED_FOR (v, vectors) sums[r * vectors + v] = dot_bytes(sums[r * vectors + v], word, weights[v]);
            }
            b += b_stride;
        }
    } while (++tap != last_tap);
    work->fetcher.at = fetcher.at;
    finish_tile(product, slice, sums, A_OFFSET ? work->column_terms : NULL, row, column, rows, vectors);
}

// Few rows take wider strips, to have enough independent sums.
ALWAYS_INLINE int strip_vectors(int rows) { return rows <= 2 ? WIDE_VECTORS : STRIP_VECTORS; }

ALWAYS_INLINE void multiply_rows(Work *work, Int row, const int rows) {
    const int most = strip_vectors(rows);
    Int column = 0;
    for (; column + most * LANES <= work->slice.width; column += most * LANES)
        multiply_tile(work, row, column, rows, most);
    UNROLLED_FOR (v, WIDE_VECTORS - 1)
        if (v + 1 < most && work->slice.width - column == (v + 1) * LANES)
            multiply_tile(work, row, column, rows, v + 1);
}

// Each is a function of its own, or compilers spill its sums.
NEVER_INLINE void multiply_full_rows(Work *work, Int row) { multiply_rows(work, row, FULL_TILE_ROWS); }
NEVER_INLINE void multiply_4_rows(Work *work, Int row) { multiply_rows(work, row, 4); }
NEVER_INLINE void multiply_2_rows(Work *work, Int row) { multiply_rows(work, row, 2); }
NEVER_INLINE void multiply_1_row(Work *work, Int row) { multiply_rows(work, row, 1); }

static void multiply(const ByteProduct *product) {
    const Int rows = product->rows, words = product->b.taps * product->b.depth / WORD;
    int32_t column_terms[MOST_PANEL_COLUMNS];
    Work work = {product, first_slice(product, SLICE_DEPTH), .column_terms = column_terms};
    if (A_OFFSET) multiply_by_constant(&LAYOUT, product, A_OFFSET, column_terms);
    work.fetcher = spread_prefetches(product, &work.slice, words, FULL_TILE_ROWS, STRIP_VECTORS);
    do {
        Int row = 0;
        for (; row + FULL_TILE_ROWS <= rows; row += FULL_TILE_ROWS) multiply_full_rows(&work, row);
        if (FULL_TILE_ROWS > 4 && row + 4 <= rows) multiply_4_rows(&work, row), row += 4;
        if (row + 2 <= rows) multiply_2_rows(&work, row), row += 2;
        if (row < rows) multiply_1_row(&work, row);
    } while (advance(&work.slice, &product->b));
}
