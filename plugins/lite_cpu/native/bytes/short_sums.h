// A byte GEMM for x86 without VNNI, exact for every input.
//
// vpmaddubsw adds two products of bytes into a short, and saturates. Given the largest weight, whether it can do so
// depends on the activations alone, and those are mostly near their zero point. So each few rows of A are first staged:
// copied, less the rare words that could overflow a short. These outliers are multiplied afterwards, one by one. The
// smaller the activations, the longer the run of words whose products are added as shorts before they are widened.
// With too many outliers even for runs of one word, both factors are widened to shorts.
//
// If the zero point is not small, the factors trade places: A less its zero point is the signed one, and the weights
// plus 128 are the unsigned one. Sums of rows and of columns then correct the result.
//
// The file that includes this gives a few primitives, STRIP_VECTORS for a tile of eight rows, and PREFERS_SINGLE_ROWS.
enum { PANEL_COLUMNS = 128 };  // wide, since each panel stages A again

#include "shorts.h"
#include "slices.h"
#include "staging.h"
#include "one_row.h"

enum { FULL_TILE_ROWS = MOST_TILE_ROWS };

typedef struct {
    const ByteProduct *product;
    Slice slice;
    Fetcher fetcher;
    Int row;                                   // the first that is staged
    int32_t column_terms[MOST_PANEL_COLUMNS];  // undo what the centre takes from each column's sums
    StagedRows staged;
} Work;

// Products of staged rows

// The barrier keeps a tile's rows in order, or compilers start them all at once and run out of registers.
ALWAYS_INLINE void add_short_products(Bits *sum, Bits a, Bits b) {
    *sum = held((Bits)dot_shorts((Vec)*sum, (Vec)a, (Vec)b));
}

ALWAYS_INLINE void accumulate_widened(Bits *sums, const int32_t *a, const int8_t *b, const int rows,
                                      const int vectors) {
    Bits weights[2][MOST_TILE_VECTORS];
    UNROLLED_FOR (v, vectors) {
        const Bits bytes = load_words(b + v * VECTOR_BYTES);
        weights[0][v] = even_signed(bytes), weights[1][v] = odd_signed(bytes);
    }
    UNROLLED_FOR (r, rows) {
        UNROLLED_FOR (plane, 2) {
            const Bits word = splat_word(a + (plane * MOST_TILE_ROWS + r) * SLICE_WORDS);
            UNROLLED_FOR (v, vectors) add_short_products(&sums[r * vectors + v], word, weights[plane][v]);
        }
    }
}

ALWAYS_INLINE void accumulate_run(Bits *sums, const int32_t *a, const int8_t **b, Bits lift, Bits ones, const int rows,
                                  const int vectors, const int run, const bool is_centred) {
    if (run == WIDENED) return accumulate_widened(sums, a, b[0], rows, vectors);
    Bits weights[MOST_TILE_VECTORS][LONGEST_RUN];
    UNROLLED_FOR (r, rows) {
        Bits words[LONGEST_RUN];  // loaded here, since Clang would load them again after each barrier
        UNROLLED_FOR (i, run) words[i] = splat_word(a + r * SLICE_WORDS + i);
        UNROLLED_FOR (v, vectors) {
            Bits shorts = {0};
            UNROLLED_FOR (i, run) {
                if (r == 0) weights[v][i] = load_words(b[i] + v * VECTOR_BYTES) ^ lift;
                shorts = add_shorts(shorts, is_centred ? byte_pair_products(weights[v][i], words[i])
                                                       : byte_pair_products(words[i], weights[v][i]));
            }
            add_short_products(&sums[r * vectors + v], shorts, ones);
        }
    }
}

ALWAYS_INLINE void multiply_tile(Work *work, Int row, Int column, Bits lift, Bits ones, const int rows,
                                 const int vectors, const int run, const bool is_centred) {
    const StagedRows *staged = &work->staged;
    const int step = run == WIDENED ? 1 : run;
    const Int b_stride = work->slice.width * WORD;
    const int8_t *b[LONGEST_RUN];  // a pointer for each word of a run, since Intel's cores split an indexed operand
    UNROLLED_FOR (i, step) b[i] = work->slice.b + column * WORD + i * b_stride;
    const int32_t *a = staged->planes[0][row], *end = a + staged->words, *end_of_runs = a + (staged->words & -step);
    Bits sums[MOST_TILE_ROWS * MOST_TILE_VECTORS];
    UNROLLED_FOR (i, rows * vectors)
        sums[i] = is_centred ? splat_word(&staged->row_terms[row + i / vectors]) : (Bits){0};
    Fetcher fetcher = work->fetcher;
    for (; a != end_of_runs; a += step) {
        fetch_for_step(&fetcher, rows < FEW_ROWS && vectors < MOST_TILE_VECTORS, step * vectors);
        accumulate_run(sums, a, b, lift, ones, rows, vectors, run, is_centred);
        UNROLLED_FOR (i, step) {
            b[i] += step * b_stride;
            KEEP_IN_REGISTER(b[i]);
        }
    }
    for (; step > 1 && a != end; a++, b[0] += b_stride)
        accumulate_run(sums, a, b, lift, ones, rows, vectors, 1, is_centred);
    work->fetcher.at = fetcher.at;
    const int32_t *column_terms = is_centred || run == WIDENED ? work->column_terms : NULL;
    finish_tile(work->product, &work->slice, sums, column_terms, work->row + row, column, rows, vectors);
}

// Takes as many strips from `column` on as fit, and returns where they end.
ALWAYS_INLINE Int multiply_strips(Work *work, Range staged_rows, Int column, const int rows, const int vectors,
                                  const int run, const bool is_centred) {
    const Bits lift = is_centred ? splat_byte(LIFT) : (Bits){0}, ones = run == WIDENED ? (Bits){0} : splat_short(1);
    for (const Int width = work->slice.width; column + vectors * LANES <= width; column += vectors * LANES)
        for (Int row = staged_rows.begin; row < staged_rows.end; row += rows)
            multiply_tile(work, row, column, lift, ones, rows, vectors, run, is_centred);
    return column;
}

ALWAYS_INLINE void multiply_staged(Work *work, const int run, const bool is_centred) {
    const Int rows = work->staged.rows;
    Int column = 0;
    // Weights that need no change can be memory operands. Then a tile of one row takes the fewest instructions.
    if (PREFERS_SINGLE_ROWS && run != WIDENED && !is_centred && work->product->rows >= FEW_ROWS)
        column = multiply_strips(work, (Range){0, rows}, 0, 1, MOST_TILE_VECTORS, run, false);
    if (rows == FULL_TILE_ROWS) {
        column =
            multiply_strips(work, (Range){0, FULL_TILE_ROWS}, column, FULL_TILE_ROWS, STRIP_VECTORS, run, is_centred);
        if (STRIP_VECTORS > 1)
            multiply_strips(work, (Range){0, FULL_TILE_ROWS}, column, FULL_TILE_ROWS, 1, run, is_centred);
        return;
    }
    if (rows >= 4) multiply_strips(work, (Range){0, 4}, column, 4, 1, run, is_centred);
    column = multiply_strips(work, (Range){rows & 4, rows}, column, 1, 4, run, is_centred);
    multiply_strips(work, (Range){rows & 4, rows}, column, 1, 1, run, is_centred);
}

NEVER_INLINE void multiply_widened(Work *work) { multiply_staged(work, WIDENED, false); }
NEVER_INLINE void multiply_runs_of_1(Work *work) { multiply_staged(work, 1, false); }
NEVER_INLINE void multiply_runs_of_2(Work *work) { multiply_staged(work, 2, false); }
NEVER_INLINE void multiply_runs_of_4(Work *work) { multiply_staged(work, 4, false); }
NEVER_INLINE void multiply_centred_runs_of_1(Work *work) { multiply_staged(work, 1, true); }
NEVER_INLINE void multiply_centred_runs_of_2(Work *work) { multiply_staged(work, 2, true); }
NEVER_INLINE void multiply_centred_runs_of_4(Work *work) { multiply_staged(work, 4, true); }

static void (*const STAGED_KERNELS[][LONGEST_RUN + 1])(Work *work) = {
    {multiply_widened, multiply_runs_of_1, multiply_runs_of_2, [4] = multiply_runs_of_4},
    {multiply_widened, multiply_centred_runs_of_1, multiply_centred_runs_of_2, [4] = multiply_centred_runs_of_4},
};

// Outliers

// The outliers of one row that are still to be multiplied.
typedef struct {
    uint64_t words;
    const uint8_t *source;
    int32_t *sums;
} RowOutliers;

ALWAYS_INLINE void add_outlier(int32_t *sums, const uint8_t *a, const int8_t *b, Bits centre, Bits ones, int limit,
                               const int vectors) {
    const Bits word = splat_word(a);
    if (a[0] + a[1] <= limit && a[2] + a[3] <= limit) {  // only its run was too large
        _Pragma("GCC unroll 16") for (int v = 0; v < vectors; v++) {
            const Bits shorts = byte_pair_products(word, load_words(b + v * VECTOR_BYTES));
            store_words(sums + v * LANES, add_words(short_pair_products(shorts, ones), load_words(sums + v * LANES)));
        }
        return;
    }
    const Bits even = subtract_shorts(even_unsigned(word), centre), odd = subtract_shorts(odd_unsigned(word), centre);
    _Pragma("GCC unroll 16") for (int v = 0; v < vectors; v++) {
        const Bits weights = load_words(b + v * VECTOR_BYTES);
        const Bits sum =
            short_pair_products(even, even_signed(weights)) + short_pair_products(odd, odd_signed(weights));
        store_words(sums + v * LANES, add_words(sum, load_words(sums + v * LANES)));
    }
}

// Nothing here branches on where the outliers are, which would be mispredicted.
ALWAYS_INLINE void add_outliers_across(const Work *work, const int vectors) {
    const StagedRows *staged = &work->staged;
    RowOutliers rows[MOST_TILE_ROWS], *row = rows;
    for (Int r = 0; r < staged->rows; r++) {
        int32_t *sums = work->product->sums + (work->row + r) * work->product->sums_stride;
        *row = (RowOutliers){staged->outliers[r], staged->sources[r], sums};
        row += staged->outliers[r] != 0;
    }
    const Bits centre = splat_short(staged->centre), ones = splat_short(1);
    const int limit = staged->centre ? -1 : staged->limit;
    const int8_t *b = work->slice.b;
    for (RowOutliers *end = row, *next = rows; next != end;) {
        const RowOutliers own = *next;
        const Int k = __builtin_ctzll(own.words);
        next->words = own.words & (own.words - 1);
        next += !next->words;
        add_outlier(own.sums, own.source + k * WORD, b + k * vectors * VECTOR_BYTES, centre, ones, limit, vectors);
    }
}

NEVER_INLINE void add_outliers(const Work *work) {
    if (work->slice.width == PANEL_COLUMNS) return add_outliers_across(work, PANEL_COLUMNS / LANES);
    add_outliers_across(work, work->slice.width / LANES);
}

// The whole product

enum { LEAST_CENTRE = 24, SHALLOW_WORDS = 8, TILES_PER_TRIAL = 8, SMALL_L1_SHARE = 24 << 10 };
enum { TINY_PANEL_WORDS = 320 };  // a row's products by so few cost less than looking for its outliers

// Sets the centre and the limit, and returns the longest run that is worth a trial.
ALWAYS_INLINE Int choose_staging(StagedRows *staged, const ByteProduct *product, Int words, Int width) {
    const Int largest = largest_byte_weight(&product->b, product->matrix);
    const Int longest_run = words > 2 * SHALLOW_WORDS ? LONGEST_RUN : 2;
    staged->centre = 0;
    staged->limit = largest == -INT8_MIN ? INT16_MIN / INT8_MIN : INT16_MAX / max_int(1, largest);
    if (words * width <= TINY_PANEL_WORDS) return WIDENED;
    if (product->zero_point < LEAST_CENTRE) return longest_run;
    // Weights of seven bits leave no outliers in runs of one word, so centring few rows or shallow ones does not pay.
    if (staged->limit >= 2 * UINT8_MAX && (product->rows < FEW_ROWS || words <= SHALLOW_WORDS)) return 1;
    staged->centre = product->zero_point;
    staged->limit = INT8_MAX;  // so each centred byte fits its type too
    return words <= SHALLOW_WORDS ? 1 : longest_run;
}

static void multiply(const ByteProduct *product) {
    const Int rows = product->rows, words = product->b.taps * product->b.depth / WORD;
    Work work;  // too large to fill with zeros
    StagedRows *staged = &work.staged;
    work.product = product;
    const Int width = byte_panel_width(&LAYOUT, product->b.columns, product->panel);
    if (rows == 1 && product->b.taps == 1 && words * width * WORD >= LEAST_STREAMED_BYTES)
        return multiply_one_row(product, words, width);
    const Int longest_run = staged->run = choose_staging(staged, product, words, width);
    // Tiles of one row read a slice so often that it must fit even a small L1.
    const bool halves =
        PREFERS_SINGLE_ROWS && !staged->centre && rows >= FEW_ROWS && width * SLICE_DEPTH > SMALL_L1_SHARE;
    work.slice = first_slice(product, halves ? SLICE_DEPTH / 2 : SLICE_DEPTH);
    work.fetcher = spread_prefetches(product, &work.slice, words / 2, FULL_TILE_ROWS, STRIP_VECTORS);
    multiply_by_constant(&LAYOUT, product, staged->centre, work.column_terms);
    Int tiles = 0;
    do {
        for (work.row = 0; work.row < rows; work.row += FULL_TILE_ROWS) {
            if (++tiles % TILES_PER_TRIAL == 0) staged->run = min_int(max_int(1, 2 * staged->run), longest_run);
            stage_rows(staged, product, &work.slice, work.row);
            STAGED_KERNELS[staged->centre != 0][staged->run](&work);
            if (staged->outlier_count) add_outliers(&work);
        }
    } while (advance(&work.slice, &product->b));
}
