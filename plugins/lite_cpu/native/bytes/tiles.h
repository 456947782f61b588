// A byte GEMM on `dot_bytes`: four bytes of a row of A are broadcast against a row of a panel.

enum { WORD = 4, MOST_TILE_ROWS = 8 };

ALWAYS_INLINE Bits splat_word(const uint8_t *source) {
    int32_t word;
    memcpy(&word, source, sizeof word);
    return (Bits){0} + word;
}

ALWAYS_INLINE void multiply_tile(const ByteProduct *product, const int8_t *b, Int row, const int rows,
                                 const int vectors) {
    Bits sums[MOST_TILE_ROWS * PANEL_VECTORS];
    const uint8_t *a[MOST_TILE_ROWS];
    UNROLLED_FOR (r, rows)
        a[r] = product->a + (product->row_offsets ? product->row_offsets[row + r] : (row + r) * product->row_stride);
    UNROLLED_FOR (i, rows * vectors) sums[i] = (Bits){0};
    for (Int tap = 0; tap < product->b.taps; tap++) {
        for (Int k = product->tap_offsets[tap], end = k + product->b.depth; k != end; k += WORD) {
            Bits weights[PANEL_VECTORS];
            UNROLLED_FOR (v, vectors) weights[v] = (Bits)load((const float *)b + v * LANES);
            UNROLLED_FOR (r, rows) {
                Bits word = splat_word(a[r] + k);
                UNROLLED_FOR (v, vectors) sums[r * vectors + v] = dot_bytes(sums[r * vectors + v], word, weights[v]);
            }
            b += vectors * sizeof(Bits);
        }
    }
    UNROLLED_FOR (r, rows)
        UNROLLED_FOR (v, vectors)
            store((float *)product->sums + (row + r) * product->sums_stride + v * LANES, (Vec)sums[r * vectors + v]);
}

static void multiply(const ByteProduct *product);

static const ByteGemm SHAPE = {.panel_columns = PANEL_VECTORS * LANES, .column_granule = LANES};

static void multiply(const ByteProduct *product) {
    const int8_t *b = byte_panel_at(&SHAPE, &product->b, product->matrix, product->panel);
    UNROLLED_FOR (v, PANEL_VECTORS) {
        if (byte_panel_width(&SHAPE, product->b.columns, product->panel) != (v + 1) * LANES) continue;
        Int row = 0;
        for (; row + FULL_TILE_ROWS <= product->rows; row += FULL_TILE_ROWS)
            multiply_tile(product, b, row, FULL_TILE_ROWS, v + 1);
        for (; row < product->rows; row++) multiply_tile(product, b, row, 1, v + 1);
    }
}

#define BYTE_GEMM(...)                                                                                       \
    {__VA_ARGS__, .panel_columns = PANEL_VECTORS * LANES, .column_granule = LANES, .depth_granule = WORD,    \
     .interleaved = WORD, .tile_rows = FULL_TILE_ROWS, .row_granule = 1, .multiply = multiply}
