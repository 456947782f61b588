// Multiplying a widened panel on AMX. Each run has scales of its own, so its 16 x 16 sums leave the tile at once, and
// vectors add them to the totals. A step is one run of one strip and 16 rows. Its product, its store and its scaling
// are each two steps apart, so that none waits for the one before.
#include "../amx_gemm.h"

enum { STEPS_IN_FLIGHT = 4, STORE_LAG = 2, PANEL_ROW_BYTES = PANEL_WIDTH * WORD_BYTES, FLOAT_PIECES = 3 };

typedef struct {
    const char *a, *b;  // of the next step to be multiplied
    Int a_stride, tile_words, run_words, factor_rows, runs, steps;
    Int step, run, strip;
    _Alignas(CACHE_LINE) float sums[STEPS_IN_FLIGHT][TILE_HEIGHT * LANES];
} Pipeline;

// How many words of a run one tile takes.
ALWAYS_INLINE Int words_in_tile(const PackedJob *job, const TileProducts products) {
    return products == BYTE_PRODUCTS ? min_int(TILE_WORDS, job->run_size / 4) : TILE_WORDS;
}

// Bytes of the input are signed, and those of the weights unsigned. A float is three bfloat16 pieces, a tile each.
#define MULTIPLY_RUN(sums, a_tile, other_a_tile, b_tile)                   \
    ZERO_TILE(sums);                                                       \
    for (Int word = 0; word < line->run_words; word += line->tile_words) { \
        LOAD_TILE(b_tile, line->b, (Int)PANEL_ROW_BYTES);                  \
        LOAD_TILE(a_tile, line->a, line->a_stride);                        \
        line->b += line->tile_words * PANEL_ROW_BYTES;                     \
        if (products == BYTE_PRODUCTS) {                                   \
            MULTIPLY_SIGNED_BY_UNSIGNED_TILES(sums, a_tile, b_tile);       \
            line->a += line->tile_words * WORD_BYTES;                      \
            continue;                                                      \
        }                                                                  \
        MULTIPLY_BFLOAT16_TILES(sums, a_tile, b_tile);                     \
        LOAD_TILE(other_a_tile, line->a + TILE_BYTES, line->a_stride);     \
        MULTIPLY_BFLOAT16_TILES(sums, other_a_tile, b_tile);               \
        LOAD_TILE(a_tile, line->a + 2 * TILE_BYTES, line->a_stride);       \
        MULTIPLY_BFLOAT16_TILES(sums, a_tile, b_tile);                     \
        line->a += FLOAT_PIECES * TILE_BYTES;                              \
    }

// Tiles are not renamed, so successive steps take turns among them.
#define STEP(turn, stored_turn, ...)                                                   \
    case turn:                                                                         \
        if (multiplies) {                                                              \
            MULTIPLY_RUN(turn, __VA_ARGS__)                                            \
        }                                                                              \
        if (stores) STORE_TILE(stored_turn, line->sums[stored_turn], (Int)TILE_BYTES); \
        break

ALWAYS_INLINE void take_step(Pipeline *line, const float *panel, const TileProducts products) {
    const bool multiplies = line->step < line->steps;
    const bool stores = line->step >= STORE_LAG && line->step < line->steps + STORE_LAG;
    switch (line->step++ & (STEPS_IN_FLIGHT - 1)) {
        STEP(0, 2, 4, 5, 6);
        STEP(1, 3, 5, 4, 7);
        STEP(2, 0, 4, 5, 6);
        STEP(3, 1, 5, 4, 7);
    }
    if (!multiplies) return;
    line->b += line->factor_rows * PANEL_ROW_BYTES;
    if (++line->run < line->runs) return;
    line->run = 0;
    line->strip = (line->strip + 1) & (PANEL_STRIPS - 1);
    line->a -= line->runs * line->run_words * WORD_BYTES * (products == BYTE_PRODUCTS ? 1 : FLOAT_PIECES);
    line->a += line->strip ? 0 : TILE_HEIGHT * line->a_stride;
    line->b = (const char *)(panel + line->strip * LANES);
}

// Adds the sums of one run of 16 rows, scaled by its `factors` in the panel, to their totals.
typedef void RunScaler(const PackedJob *job, const float *sums, const float *factors, const Run *run, Vec *totals);

ALWAYS_INLINE void multiply_panel_on_tiles(const PackedJob *job, const InputSlice *input, const float *panel,
                                           float *totals, RunScaler *add_run, const int factor_rows,
                                           const TileProducts products) {
    const Int runs = input->depth / job->run_size, run_words = job->run_size / (products == BYTE_PRODUCTS ? 4 : 2);
    Pipeline line;
    line.a = (const char *)input->words, line.b = (const char *)panel, line.a_stride = job->slice_words * WORD_BYTES;
    line.tile_words = words_in_tile(job, products), line.run_words = run_words, line.factor_rows = factor_rows;
    line.runs = runs, line.steps = ceil_div(input->rows, TILE_HEIGHT) * PANEL_STRIPS * runs;
    line.step = line.run = line.strip = 0;
    for (int i = 0; i < STEPS_IN_FLIGHT; i++) take_step(&line, panel, products);
    for (Int row = 0; row < input->rows; row += TILE_HEIGHT) {
        for (Int strip = 0; strip < PANEL_STRIPS; strip++) {
            prefetch_for_rows(input->next, TILE_HEIGHT / PANEL_STRIPS);
            float *own = totals + row * PANEL_WIDTH + strip * LANES;
            const float *factors = panel + run_words * PANEL_WIDTH + strip * LANES;
            Vec held[TILE_HEIGHT];
            UNROLLED_FOR (r, TILE_HEIGHT) held[r] = load(own + r * PANEL_WIDTH);
            for (Int run = 0; run < runs; run++, factors += (run_words + factor_rows) * PANEL_WIDTH) {
                const float *sums = line.sums[line.step & (STEPS_IN_FLIGHT - 1)];
                take_step(&line, panel, products);
                add_run(job, sums, factors, input->runs + row * job->slice_runs + run, held);
            }
            UNROLLED_FOR (r, TILE_HEIGHT) store(own + r * PANEL_WIDTH, held[r]);
        }
    }
}

static _Thread_local TileShapes previous_shapes;

static void end_tiles(void) { return_tiles(&previous_shapes); }
