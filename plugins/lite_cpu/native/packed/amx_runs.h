// Multiplying a widened panel on AMX. Each run has scales of its own, so its sums leave the tiles at once, and vectors
// add them to the totals. A step is one run of 16 rows and two strips. While one step is multiplied, the one before it
// is stored, and the one before that is scaled.
#include "../amx_gemm.h"

enum { STEP_STRIPS = 2, PANEL_ROW_BYTES = PANEL_WIDTH * WORD_BYTES, FLOAT_PIECES = 3 };

typedef float TileSums[TILE_HEIGHT * LANES];

// Where the next step to be multiplied is.
typedef struct {
    const char *a, *b;
    Int a_stride, tile_words, run_words, factor_rows, runs, steps;
    Int step, run, strip;
} Pipeline;

// How many words of a run one tile takes.
ALWAYS_INLINE Int words_in_tile(const PackedJob *job, const TileProducts products) {
    return products == BYTE_PRODUCTS ? min_int(TILE_WORDS, job->run_size / 4) : TILE_WORDS;
}

// Bytes of the input are signed, and those of the weights unsigned. A float is three bfloat16 pieces, a tile each.
#define MULTIPLY_RUN(left, right, a_tile, other_a_tile)                    \
    ZERO_TILE(left);                                                       \
    ZERO_TILE(right);                                                      \
    for (Int word = 0; word < line->run_words; word += line->tile_words) { \
        LOAD_TILE(a_tile, line->a, line->a_stride);                        \
        LOAD_TILE(6, line->b, (Int)PANEL_ROW_BYTES);                       \
        LOAD_TILE(7, line->b + TILE_BYTES, (Int)PANEL_ROW_BYTES);          \
        line->b += line->tile_words * PANEL_ROW_BYTES;                     \
        if (products == BYTE_PRODUCTS) {                                   \
            MULTIPLY_SIGNED_BY_UNSIGNED_TILES(left, a_tile, 6);            \
            MULTIPLY_SIGNED_BY_UNSIGNED_TILES(right, a_tile, 7);           \
            line->a += line->tile_words * WORD_BYTES;                      \
            continue;                                                      \
        }                                                                  \
        MULTIPLY_PIECE(left, right, a_tile);                               \
        LOAD_TILE(other_a_tile, line->a + TILE_BYTES, line->a_stride);     \
        MULTIPLY_PIECE(left, right, other_a_tile);                         \
        LOAD_TILE(a_tile, line->a + 2 * TILE_BYTES, line->a_stride);       \
        MULTIPLY_PIECE(left, right, a_tile);                               \
        line->a += FLOAT_PIECES * TILE_BYTES;                              \
    }

#define MULTIPLY_PIECE(left, right, a_tile)   \
    MULTIPLY_BFLOAT16_TILES(left, a_tile, 6); \
    MULTIPLY_BFLOAT16_TILES(right, a_tile, 7)

// Tiles are not renamed, so even and odd steps use different ones.
ALWAYS_INLINE void multiply_next_step(Pipeline *line, const float *panel, const TileProducts products) {
    if (line->step >= line->steps) return;
    if (line->step & 1) {
        MULTIPLY_RUN(2, 3, 5, 4)
    } else {
        MULTIPLY_RUN(0, 1, 4, 5)
    }
    line->b += line->factor_rows * PANEL_ROW_BYTES;
    if (++line->run < line->runs) return;
    line->run = 0;
    line->strip = (line->strip + STEP_STRIPS) & (PANEL_STRIPS - 1);
    line->a -= line->runs * line->run_words * WORD_BYTES * (products == BYTE_PRODUCTS ? 1 : FLOAT_PIECES);
    line->a += line->strip ? 0 : TILE_HEIGHT * line->a_stride;
    line->b = (const char *)(panel + line->strip * LANES);
}

ALWAYS_INLINE void store_step(Int step, TileSums sums[2][STEP_STRIPS]) {
    if (step & 1) {
        STORE_TILE(2, sums[1][0], (Int)TILE_BYTES);
        STORE_TILE(3, sums[1][1], (Int)TILE_BYTES);
    } else {
        STORE_TILE(0, sums[0][0], (Int)TILE_BYTES);
        STORE_TILE(1, sums[0][1], (Int)TILE_BYTES);
    }
}

// Adds the sums of one run of 16 rows and one strip, scaled by its `factors` in the panel, to their totals.
typedef void RunScaler(const PackedJob *job, const float *sums, const float *factors, const Run *run, Vec *totals);

ALWAYS_INLINE void multiply_panel_on_tiles(const PackedJob *job, const InputSlice *input, const float *panel,
                                           float *totals, RunScaler *add_run, const int factor_rows,
                                           const TileProducts products) {
    const Int runs = input->depth / job->run_size, run_words = job->run_size / (products == BYTE_PRODUCTS ? 4 : 2);
    _Alignas(CACHE_LINE) TileSums sums[2][STEP_STRIPS];
    Pipeline line = {.a = (const char *)input->words,
                     .b = (const char *)panel,
                     .a_stride = job->slice_words * WORD_BYTES,
                     .tile_words = words_in_tile(job, products),
                     .run_words = run_words,
                     .factor_rows = factor_rows,
                     .runs = runs,
                     .steps = ceil_div(input->rows, TILE_HEIGHT) * PANEL_STRIPS / STEP_STRIPS * runs};
    for (; line.step < 2; line.step++) multiply_next_step(&line, panel, products);
    store_step(0, sums);
    for (Int row = 0; row < input->rows; row += TILE_HEIGHT) {
        for (Int strip = 0; strip < PANEL_STRIPS; strip += STEP_STRIPS) {
            prefetch_for_rows(input->next, TILE_HEIGHT * STEP_STRIPS / PANEL_STRIPS);
            float *own = totals + row * PANEL_WIDTH + strip * LANES;
            const float *factors = panel + run_words * PANEL_WIDTH + strip * LANES;
            Vec held[STEP_STRIPS][TILE_HEIGHT];
            UNROLLED_FOR (s, STEP_STRIPS)
                UNROLLED_FOR (r, TILE_HEIGHT) held[s][r] = load(own + r * PANEL_WIDTH + s * LANES);
            for (Int run = 0; run < runs; run++, line.step++, factors += (run_words + factor_rows) * PANEL_WIDTH) {
                multiply_next_step(&line, panel, products);
                store_step(line.step - 1, sums);
                const Run *input_run = input->runs + row * job->slice_runs + run;
                UNROLLED_FOR (s, STEP_STRIPS)
                    add_run(job, sums[line.step & 1][s], factors + s * LANES, input_run, held[s]);
            }
            UNROLLED_FOR (s, STEP_STRIPS)
                UNROLLED_FOR (r, TILE_HEIGHT) store(own + r * PANEL_WIDTH + s * LANES, held[s][r]);
        }
    }
}
