// A model of amx.h in plain C, for testing the kernels on processors without AMX. It touches the same
// bytes as the instructions do, and aborts where they would fault.
#include "bf16_model.h"

enum { MODEL_TILES = 8, MODEL_ROWS = 16, MODEL_WORDS = 16 };

typedef struct {
    TileShapes shapes;
    uint32_t words[MODEL_TILES][MODEL_ROWS][MODEL_WORDS];
} TileModel;

extern _Thread_local TileModel tile_model;

static inline void fault_unless(bool is_valid) {
    if (!is_valid) abort();
}

static inline void load_tile_shapes(const TileShapes *shapes) {
    memset(&tile_model, 0, sizeof tile_model);
    if (!shapes->palette) return;
    for (int tile = 0; tile < 16; tile++) {
        const int rows = shapes->rows[tile], bytes = shapes->row_bytes[tile];
        fault_unless(rows <= (tile < MODEL_TILES ? MODEL_ROWS : 0) && bytes <= 4 * MODEL_WORDS && !rows == !bytes);
    }
    tile_model.shapes = *shapes;
}

static inline void store_tile_shapes(TileShapes *shapes) { *shapes = tile_model.shapes; }
static inline void release_tiles(void) { memset(&tile_model, 0, sizeof tile_model); }

static inline int rows_of(int tile) {
    fault_unless(tile_model.shapes.rows[tile] && tile_model.shapes.row_bytes[tile] % 4 == 0);
    return tile_model.shapes.rows[tile];
}

static inline int words_of(int tile) { return tile_model.shapes.row_bytes[tile] / 4; }

static inline void model_zero(int tile) {
    memset(tile_model.words[tile], 0, rows_of(tile) * sizeof tile_model.words[tile][0]);
}

static inline void model_load(int tile, const void *source, Int stride) {
    for (int row = 0; row < rows_of(tile); row++)
        memcpy(tile_model.words[tile][row], (const char *)source + row * stride, 4 * words_of(tile));
}

static inline void model_store(int tile, void *target, Int stride) {
    for (int row = 0; row < rows_of(tile); row++)
        memcpy((char *)target + row * stride, tile_model.words[tile][row], 4 * words_of(tile));
}

ALWAYS_INLINE uint32_t add_byte_products(uint32_t sum, uint32_t a, uint32_t b) {
    UNROLLED_FOR (i, 4) sum += (uint8_t)(a >> 8 * i) * (int8_t)(b >> 8 * i);
    return sum;
}

typedef enum { MODEL_UNSIGNED_BY_SIGNED, MODEL_SIGNED_BY_UNSIGNED, MODEL_BFLOAT16 } ModelFactors;

static inline void model_multiply(int sums, int a, int b, ModelFactors factors) {
    fault_unless(rows_of(sums) == rows_of(a) && words_of(a) == rows_of(b) && words_of(b) == words_of(sums));
    for (int row = 0; row < rows_of(sums); row++) {
        uint32_t own[MODEL_WORDS];
        memcpy(own, tile_model.words[sums][row], sizeof own);
        for (int k = 0; k < words_of(a); k++) {
            const uint32_t x = tile_model.words[a][row][k], *y = tile_model.words[b][k];
            if (factors == MODEL_SIGNED_BY_UNSIGNED) {
                for (int i = 0; i < MODEL_WORDS; i++) own[i] = add_byte_products(own[i], y[i], x);
            } else if (factors == MODEL_UNSIGNED_BY_SIGNED) {
                for (int i = 0; i < MODEL_WORDS; i++) own[i] = add_byte_products(own[i], x, y[i]);
            } else {
                for (int i = 0; i < MODEL_WORDS; i++) own[i] = add_bfloat16_products(own[i], x, y[i]);
            }
        }
        memcpy(tile_model.words[sums][row], own, sizeof own);
    }
}

#define ZERO_TILE model_zero
#define LOAD_TILE model_load
#define STREAM_TILE model_load
#define STORE_TILE model_store
#define MULTIPLY_BYTE_TILES(sums, a, b) model_multiply(sums, a, b, MODEL_UNSIGNED_BY_SIGNED)
#define MULTIPLY_SIGNED_BY_UNSIGNED_TILES(sums, a, b) model_multiply(sums, a, b, MODEL_SIGNED_BY_UNSIGNED)
#define MULTIPLY_BFLOAT16_TILES(sums, a, b) model_multiply(sums, a, b, MODEL_BFLOAT16)
