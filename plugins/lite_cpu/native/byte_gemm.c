// The table of byte GEMMs, and the packing that they share.
#include "byte_gemm.h"

#include "quads.h"

#if defined(__x86_64__)
extern const ByteGemm AMX_BYTES, AVX512_VNNI_BYTES, AVX512_BYTES, AVX_VNNI_BYTES, AVX2_BYTES, BASELINE_BYTES;
const ByteGemm *const BYTE_GEMMS[] = {&AMX_BYTES,  &AVX512_VNNI_BYTES, &AVX512_BYTES, &AVX_VNNI_BYTES,
                                      &AVX2_BYTES, &BASELINE_BYTES,    NULL};
#else
extern const ByteGemm I8MM_BYTES, DOTPROD_BYTES, BASELINE_BYTES;
const ByteGemm *const BYTE_GEMMS[] = {&I8MM_BYTES, &DOTPROD_BYTES, &BASELINE_BYTES, NULL};
#endif

typedef int8_t SignedBytes __attribute__((vector_size(sizeof(Quad))));
typedef int16_t Shorts __attribute__((vector_size(sizeof(Quad))));
typedef uint16_t UnsignedShorts __attribute__((vector_size(sizeof(Quad))));

enum { QUAD_BYTES = sizeof(Quad), MOST_INTERLEAVED = 8, ROWS_IN_SHORTS = 128 };

// Adds each column's sum to `sums`.
static void sum_columns(const int8_t *panel, Int depth, Int width, Int interleaved, uint32_t *sums) {
    const Int row_bytes = width * interleaved, rows = depth / interleaved;
    for (Int first = 0; first < rows; first += ROWS_IN_SHORTS) {
        Shorts pairs[MOST_PANEL_COLUMNS * MOST_INTERLEAVED / QUAD_BYTES];
        memset(pairs, 0, row_bytes);
        for (Int row = first; row < min_int(rows, first + ROWS_IN_SHORTS); row++) {
            for (Int i = 0; i < row_bytes / QUAD_BYTES; i++) {
                const Shorts bytes = (Shorts)load_quad(panel + row * row_bytes + i * QUAD_BYTES);
                pairs[i] += ((Shorts)((UnsignedShorts)bytes << 8) >> 8) + (bytes >> 8);
            }
        }
        const int16_t *pair = (const int16_t *)pairs;
        for (Int column = 0; column < width; column++)
            for (Int i = 0; i < interleaved / 2; i++) sums[column] += *pair++;
    }
}

static Int largest_magnitude(const int8_t *bytes, Int count) {
    uint8_t largest[QUAD_BYTES] = {0};
    for (Int i = 0; i < count; i += QUAD_BYTES) {
        for (int j = 0; j < QUAD_BYTES; j++) {
            const uint8_t byte = bytes[i + j], negated = -byte, magnitude = byte < negated ? byte : negated;
            largest[j] = magnitude > largest[j] ? magnitude : largest[j];
        }
    }
    Int result = 0;
    for (int j = 0; j < QUAD_BYTES; j++) result = max_int(result, largest[j]);
    return result;
}

void summarise_byte_matrix(const ByteGemm *gemm, int32_t *summary, const int8_t *packed, Int depth, Int columns) {
    summary[0] = largest_magnitude(packed, depth * round_up(columns, gemm->column_granule));
    for (Int panel = 0, first = 0; first < columns; panel++, first += gemm->panel_columns) {
        uint32_t sums[MOST_PANEL_COLUMNS] = {0};
        sum_columns(packed + first * depth, depth, byte_panel_width(gemm, columns, panel), gemm->interleaved, sums);
        memcpy(summary + 1 + first, sums, min_int(gemm->panel_columns, columns - first) * sizeof *sums);
    }
}

void multiply_by_constant(const ByteGemm *gemm, const ByteProduct *product, Int value, int32_t *sums) {
    const ByteWeights *b = &product->b;
    const Int first = product->panel * gemm->panel_columns, width = byte_panel_width(gemm, b->columns, product->panel);
    uint32_t *totals = memset(sums, 0, MOST_PANEL_COLUMNS * sizeof *sums);
    if (!value) return;
    if (b->summaries) {
        const int32_t *column_sums = b->summaries + product->matrix * (1 + b->columns) + 1;
        memcpy(totals, column_sums + first, min_int(width, b->columns - first) * sizeof *sums);
    } else {
        const int8_t *panel = byte_panel_at(gemm, b, product->matrix, product->panel);
        sum_columns(panel, b->taps * b->depth, width, gemm->interleaved, totals);
    }
    for (Int column = 0; column < width; column += 4)
        store_quad(totals + column, load_quad(totals + column) * (uint32_t)value);
}

// Packing

typedef struct {
    int8_t *data;
    Int width, interleaved;
} BytePanel;

ALWAYS_INLINE int8_t *place_of(BytePanel panel, Int k, Int column) {
    const Int within = k & (panel.interleaved - 1);
    return panel.data + (k - within) * panel.width + column * panel.interleaved + within;
}

// `words` has four bytes of depth for each of four columns.
ALWAYS_INLINE void place_words(BytePanel panel, Int k, Int column, Quad words) {
    if (panel.interleaved == 4) return store_quad(place_of(panel, k, column), words);
    UNROLLED_FOR (i, 4) memcpy(place_of(panel, k, column + i), &(uint32_t){words[i]}, 4);
}

// Afterwards, word j of rows[i] holds byte 4 * i + j of each of the four rows.
ALWAYS_INLINE void interleave_bytes(Quad *rows) {
#define ZIP(a, b, first)                                                                                         \
    __builtin_shufflevector((SignedBytes)a, (SignedBytes)b, first, first + 16, first + 1, first + 17, first + 2, \
                            first + 18, first + 3, first + 19, first + 4, first + 20, first + 5, first + 21,     \
                            first + 6, first + 22, first + 7, first + 23)
    const SignedBytes even_low = ZIP(rows[0], rows[2], 0), even_high = ZIP(rows[0], rows[2], 8);
    const SignedBytes odd_low = ZIP(rows[1], rows[3], 0), odd_high = ZIP(rows[1], rows[3], 8);
    rows[0] = (Quad)ZIP(even_low, odd_low, 0);
    rows[1] = (Quad)ZIP(even_low, odd_low, 8);
    rows[2] = (Quad)ZIP(even_high, odd_high, 0);
    rows[3] = (Quad)ZIP(even_high, odd_high, 8);
#undef ZIP
}

static void pack_byte_panel(BytePanel panel, ByteMatrix source) {
    const uint8_t *data = source.data;
    const uint32_t flips = source.flip * 0x01010101u;
    Int depth = 0, columns = 0;  // of the part that is packed in whole quads
    Quad quads[4];
    if (source.depth_stride == 1) {
        depth = source.depth & -QUAD_BYTES, columns = source.columns & -4;
        for (Int column = 0; column < columns; column += 4) {
            for (Int k = 0; k < depth; k += QUAD_BYTES) {
                UNROLLED_FOR (i, 4) quads[i] = load_quad(data + (column + i) * source.column_stride + k) ^ flips;
                transpose_quads(quads);
                UNROLLED_FOR (i, 4) place_words(panel, k + 4 * i, column, quads[i]);
            }
        }
    } else if (source.column_stride == 1) {
        depth = source.depth & -4, columns = source.columns & -QUAD_BYTES;
        for (Int k = 0; k < depth; k += 4) {
            for (Int column = 0; column < columns; column += QUAD_BYTES) {
                UNROLLED_FOR (i, 4) quads[i] = load_quad(data + (k + i) * source.depth_stride + column) ^ flips;
                interleave_bytes(quads);
                UNROLLED_FOR (i, 4) place_words(panel, k, column + 4 * i, quads[i]);
            }
        }
    }
    for (Int column = 0; column < source.columns; column++)
        for (Int k = column < columns ? depth : 0; k < source.depth; k++)
            *place_of(panel, k, column) = data[k * source.depth_stride + column * source.column_stride] ^ source.flip;
}

void pack_byte_matrix(const ByteGemm *gemm, int8_t *target, const ByteMatrix *source) {
    const Int depth = padded_byte_depth(gemm, source->depth);
    for (Int index = 0, first = 0; first < source->columns; index++, first += gemm->panel_columns) {
        const BytePanel panel = {target + first * depth, byte_panel_width(gemm, source->columns, index),
                                 gemm->interleaved};
        ByteMatrix part = *source;
        part.data = (const uint8_t *)source->data + first * source->column_stride;
        part.columns = min_int(panel.width, source->columns - first);
        if (part.depth < depth || part.columns < panel.width) memset(panel.data, 0, depth * panel.width);
        pack_byte_panel(panel, part);
    }
}
