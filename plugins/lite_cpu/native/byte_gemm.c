// The table of byte GEMMs, and the packing that they share.
#include "byte_gemm.h"

#include "call.h"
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

// Raises each of `largest` to the magnitudes in its row of the matrix. The panel is interleaved by words.
static void measure_rows(const int8_t *panel, Int words, Int width, uint8_t *largest) {
    for (Int word = 0; word < words; word++, largest += sizeof(int32_t)) {
        uint8_t own[QUAD_BYTES] = {0};
        for (const int8_t *end = panel + width * sizeof(int32_t); panel != end; panel += QUAD_BYTES) {
            for (int j = 0; j < QUAD_BYTES; j++) {
                const uint8_t byte = panel[j], negated = -byte, magnitude = byte < negated ? byte : negated;
                own[j] = magnitude > own[j] ? magnitude : own[j];
            }
        }
        UNROLLED_FOR (j, QUAD_BYTES) largest[j % sizeof(int32_t)] = max_int(largest[j % sizeof(int32_t)], own[j]);
    }
}

enum { QUAD_SHORTS = QUAD_BYTES / 2, LONGEST_BYTE_RUN = SHORTEST_BYTE_RUN << (BYTE_RUN_LEVELS - 1) };
enum { SQUARES_UNIT = 32 };  // in which the squares of the longest run fit a short

// Of up to `words` rows of a panel, whose rows are `stride` apart. They are in SQUARES_UNIT, rounded up.
ALWAYS_INLINE Shorts shortest_run_squares(const int8_t *bytes, Int words, Int stride) {
    UnsignedShorts total = {0};
    for (Int word = 0; word < min_int(words, SHORTEST_BYTE_RUN); word++) {
        const Shorts pairs = (Shorts)load_quad(bytes + word * stride);
        const Shorts even = (Shorts)((UnsignedShorts)pairs << 8) >> 8, odd = pairs >> 8;
        total += ((UnsignedShorts)(even * even) + (UnsignedShorts)(odd * odd) + (SQUARES_UNIT - 1)) / SQUARES_UNIT;
    }
    return (Shorts)total;
}

// Raises each level's `most` to the squares of the panel's runs. The panel is interleaved by words.
static void measure_runs(const int8_t *panel, Int words, Int width, int32_t *most) {
    const Int stride = width * sizeof(int32_t);
    int16_t greatest[BYTE_RUN_LEVELS][QUAD_SHORTS] = {0};
    for (Int first = 0; first < words; first += LONGEST_BYTE_RUN) {
        for (Int offset = 0; offset < stride; offset += QUAD_BYTES) {
            Shorts runs[LONGEST_BYTE_RUN / SHORTEST_BYTE_RUN];
            UNROLLED_FOR (i, LONGEST_BYTE_RUN / SHORTEST_BYTE_RUN) {
                const Int word = min_int(words, first + i * SHORTEST_BYTE_RUN);
                runs[i] = shortest_run_squares(panel + word * stride + offset, words - word, stride);
            }
            UNROLLED_FOR (level, BYTE_RUN_LEVELS) {
                UNROLLED_FOR (i, LONGEST_BYTE_RUN / SHORTEST_BYTE_RUN >> level) {
                    if (level) runs[i] = runs[2 * i] + runs[2 * i + 1];
                    int16_t run[QUAD_SHORTS], *own = greatest[level];
                    memcpy(run, &runs[i], sizeof run);
                    for (int j = 0; j < QUAD_SHORTS; j++) own[j] = run[j] > own[j] ? run[j] : own[j];
                }
            }
        }
    }
    for (int level = 0; level < BYTE_RUN_LEVELS; level++)
        for (int j = 0; j < QUAD_SHORTS; j++) most[level] = max_int(most[level], greatest[level][j] * SQUARES_UNIT);
}

void summarise_byte_matrix(const ByteGemm *gemm, ByteSummary *summary, const int8_t *packed, Int depth, Int columns) {
    *summary = (ByteSummary){0};
    uint8_t *rows = memset(summary->column_sums + columns, 0, depth);
    for (Int panel = 0, first = 0; first < columns; panel++, first += gemm->panel_columns) {
        const Int width = byte_panel_width(gemm, columns, panel);
        uint32_t sums[MOST_PANEL_COLUMNS] = {0};
        sum_columns(packed + first * depth, depth, width, gemm->interleaved, sums);
        memcpy(summary->column_sums + first, sums, min_int(gemm->panel_columns, columns - first) * sizeof *sums);
        if (gemm->interleaved != sizeof(int32_t)) continue;
        measure_rows(packed + first * depth, depth / gemm->interleaved, width, rows);
        measure_runs(packed + first * depth, depth / gemm->interleaved, width, summary->run_squares);
    }
    for (Int k = 0; k < depth; k++) summary->largest = max_int(summary->largest, rows[k]), rows[k] = (rows[k] + 1) / 2;
}

void multiply_by_constant(const ByteGemm *gemm, const ByteProduct *product, Int value, int32_t *sums) {
    const ByteWeights *b = &product->b;
    const Int first = product->panel * gemm->panel_columns, width = byte_panel_width(gemm, b->columns, product->panel);
    uint32_t *totals = memset(sums, 0, MOST_PANEL_COLUMNS * sizeof *sums);
    if (!value) return;
    if (b->summaries) {
        const int32_t *column_sums = byte_summary(b, product->matrix)->column_sums;
        memcpy(totals, column_sums + first, min_int(width, b->columns - first) * sizeof *sums);
    } else {
        const int8_t *panel = byte_panel_at(gemm, b, product->matrix, product->panel);
        sum_columns(panel, b->taps * b->depth, width, gemm->interleaved, totals);
    }
    for (Int column = 0; column < width; column += 4)
        store_quad(totals + column, load_quad(totals + column) * (uint32_t)value);
}

enum { LEAST_STAGED_ROW_BYTES = 256 };

ByteStaging plan_staging(const ByteGemm *gemm, const ByteWeights *b, Int rows, Int block_rows, Int panels) {
    if (!gemm->staged_bytes || rows < 2) return (ByteStaging){0};
    const bool keeps = panels > 1 && b->columns > gemm->panel_columns &&
                       rows <= cache_sizes.level2 / max_int(LEAST_STAGED_ROW_BYTES, b->taps * b->depth);
    const Int block_bytes = gemm->staged_bytes(min_int(rows, block_rows), b, keeps);
    return (ByteStaging){NULL, (keeps ? ceil_div(rows, block_rows) : 1) * block_bytes, block_bytes, keeps};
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
