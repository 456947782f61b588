// The byte GEMM for AMX.
#if defined(__x86_64__)
#include "../amx_gemm.h"
#include "../byte_gemm.h"

extern const ByteGemm AMX_BYTES;

static void begin(const ByteWeights *b) { claim_tiles(tile_depth(b->depth / WORD_BYTES)); }

static void multiply(const ByteProduct *product) {
    const Int run_words = product->b.depth / WORD_BYTES, depth = tile_depth(run_words);
    const Int width = byte_panel_width(&AMX_BYTES, product->b.columns, product->panel);
    WordBlock block = {.b = (const char *)byte_panel_at(&AMX_BYTES, &product->b, product->matrix, product->panel),
                       .a_stride = product->row_stride,
                       .b_stride = width * WORD_BYTES,
                       .run_offsets = product->tap_offsets,
                       .runs = product->b.taps,
                       .run_words = run_words,
                       .sum_stride = product->sums_stride * WORD_BYTES,
                       .columns = width};
    choose_streamed(&block, product->rows, product->b.columns);
    const Int steps = ceil_div(product->rows, BLOCK_ROWS) * block.runs * ceil_div(run_words, TILE_WORDS);
    block.prefetch = prefetch_over(product->prefetch, product->prefetch_bytes, steps);
    for (Int row = 0; row < product->rows; row += BLOCK_ROWS) {
        block.a = (const char *)product->a + row * block.a_stride;
        block.sums = (char *)product->sums + row * block.sum_stride;
        block.rows = min_int(BLOCK_ROWS, product->rows - row);
        multiply_on_tiles(&block, depth, BYTE_PRODUCTS);
    }
}

const ByteGemm AMX_BYTES = {.name = "amx",
                            .instruction_set = "avx512",
                            .extensions = AMX_INT8,
                            .panel_columns = BLOCK_COLUMNS,
                            .column_granule = TILE_WORDS,
                            .depth_granule = TILE_BYTES,
                            .interleaved = WORD_BYTES,
                            .tile_rows = BLOCK_ROWS,
                            .row_granule = TILE_HEIGHT,
                            .products_per_cycle = 700,
                            .multiply = multiply,
                            .begin = begin};
#endif
