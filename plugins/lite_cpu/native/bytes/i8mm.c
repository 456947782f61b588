// The byte GEMM for Arm's int8 matrix product, which multiplies two rows by two columns over a depth of eight.
#if defined(__aarch64__)
#include "../compiler.h"

#include <arm_neon.h>

#include "../byte_gemm.h"

BEGIN_TARGET(I8MM_FEATURES)
#include "../vectors/neon.h"
#include "../extensions/i8mm.h"
enum { PANEL_COLUMNS = 64 };
#include "slices.h"

enum { BLOCK_DEPTH = 8, FULL_TILE_ROWS = 8, ROW_PAIRS = 4, COLUMN_PAIRS = 4, SLICE_DEPTH = 512 };

// Rows past the last repeat it, and are not stored.
ALWAYS_INLINE void multiply_tile(const ByteProduct *product, const Slice *slice, Fetcher *fetcher, Int row, Int column,
                                 const int row_pairs, const int column_pairs) {
    const uint8_t *a[FULL_TILE_ROWS];
    UNROLLED_FOR (r, 2 * row_pairs) a[r] = row_of_a(product, min_int(row + r, product->rows - 1)) + slice->start;
    Bits sums[ROW_PAIRS][COLUMN_PAIRS] = {0};
    const int8_t *b = slice->b + column * BLOCK_DEPTH;
    for (Int tap = slice->tap; tap < slice->tap + slice->taps; tap++) {
        for (Int k = product->tap_offsets[tap], end = k + slice->depth; k < end; k += BLOCK_DEPTH) {
            fetch_for_step(fetcher, 2 * row_pairs < FEW_ROWS, column_pairs);
            UNROLLED_FOR (r, row_pairs) {
                const Bits rows = (Bits)vcombine_u8(vld1_u8(a[2 * r] + k), vld1_u8(a[2 * r + 1] + k));
                UNROLLED_FOR (c, column_pairs)
                    sums[r][c] = multiply_byte_blocks(sums[r][c], rows, load_words(b + c * VECTOR_BYTES));
            }
            b += slice->width * BLOCK_DEPTH;
        }
    }
    UNROLLED_FOR (r, 2 * row_pairs) {
        if (row + r >= product->rows) continue;
        UNROLLED_FOR (v, column_pairs / 2) {
            int32_t *out = product->sums + (row + r) * product->sums_stride + column + v * LANES;
            const int64x2_t left = (int64x2_t)sums[r / 2][2 * v], right = (int64x2_t)sums[r / 2][2 * v + 1];
            const Bits sum = (Bits)(r % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
            const int32_t *start = product->starts ? product->starts + column + v * LANES : NULL;
            const int32_t *earlier = is_first(slice) ? start : out;
            store_words(out, earlier ? add_words(sum, load_words(earlier)) : sum);
        }
    }
}

ALWAYS_INLINE void multiply_rows(const ByteProduct *product, const Slice *slice, Fetcher *fetcher, Int row,
                                 const int row_pairs) {
    Int column = 0;
    for (; column + 2 * COLUMN_PAIRS <= slice->width; column += 2 * COLUMN_PAIRS)
        multiply_tile(product, slice, fetcher, row, column, row_pairs, COLUMN_PAIRS);
    if (column < slice->width) multiply_tile(product, slice, fetcher, row, column, row_pairs, LANES / 2);
}

static void multiply(const ByteProduct *product) {
    Slice slice = first_slice(product, SLICE_DEPTH);
    const Int steps = product->b.taps * product->b.depth / BLOCK_DEPTH;
    Fetcher fetcher = spread_prefetches(product, &slice, steps, FULL_TILE_ROWS, COLUMN_PAIRS / 2);
    do {
        Int row = 0;
        for (; row + FULL_TILE_ROWS - 1 <= product->rows; row += FULL_TILE_ROWS)
            multiply_rows(product, &slice, &fetcher, row, ROW_PAIRS);
        for (; row < product->rows; row += 2) multiply_rows(product, &slice, &fetcher, row, 1);
    } while (advance(&slice, &product->b));
}
END_TARGET

const ByteGemm I8MM_BYTES = SLICED_BYTE_GEMM(BLOCK_DEPTH, .name = "i8mm", .instruction_set = "neon",
                                             .extensions = ARM_I8MM, .products_per_cycle = 64);
#endif
