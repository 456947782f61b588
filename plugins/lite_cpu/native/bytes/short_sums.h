// A byte GEMM for x86 without VNNI, exact for every input.
//
// vpmaddubsw adds two products of bytes into a short, and saturates. Whether it can depends on the activations alone,
// given the largest weight, and activations are mostly near their zero point. So each few rows of A are first copied to
// a stage, less the rare words that could overflow a short. These outliers are multiplied afterwards, one by one. The
// smaller the activations, the longer the run of words whose products are added as shorts before they are widened.
// With too many outliers even for runs of one word, both factors are widened to shorts.
//
// If the zero point is not small, the factors trade places. A less its zero point is the signed one, and the weights
// plus their largest magnitude are the unsigned one. Sums of rows and of columns then correct the result.
#include "shorts.h"
#include "slices.h"

enum { FULL_TILE_ROWS = MOST_TILE_ROWS, SLICE_DEPTH = 256, SLICE_WORDS = SLICE_DEPTH / WORD };
enum { WIDENED = 0, LONGEST_RUN = 4 };  // the lengths of runs, in words
enum { TILES_PER_PROBE = 8, LEAST_CENTRED = 24, SHALLOW_WORDS = 8 };

typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t WordPairs __attribute__((vector_size(VECTOR_BYTES)));

// The outliers among one vector of staged words.
typedef struct {
    uint16_t first_word, lanes;
} Outliers;

typedef struct {
    const ByteProduct *product;
    Slice slice;
    Fetcher fetcher;
    uint8_t centre;  // subtracted from A. Unless it is 0, the factors trade places
    uint8_t lift;    // then added to the weights
    int16_t limit;   // of the magnitudes of one sign that meet in a short
    Int row, rows, words, run;
    const uint8_t *a[MOST_TILE_ROWS];
    int32_t row_terms[MOST_TILE_ROWS];         // what the lift adds to each row's sums
    int32_t column_terms[MOST_PANEL_COLUMNS];  // what the centre takes from each column's
    Int outlier_count;
    Outliers outliers[MOST_TILE_ROWS * SLICE_WORDS / LANES + 1];
    // Widened rows have their even bytes in the first plane and their odd ones in the second.
    _Alignas(CACHE_LINE) int32_t staged[2][MOST_TILE_ROWS][SLICE_WORDS];
    _Alignas(CACHE_LINE) uint8_t gathered[MOST_TILE_ROWS][SLICE_DEPTH];
} Work;

ALWAYS_INLINE Bits splat_byte(uint8_t value) { return (Bits)((Bytes){0} + value); }
ALWAYS_INLINE Bits splat_short(int16_t value) { return (Bits)((Shorts){0} + value); }
ALWAYS_INLINE Bits add_shorts(Bits a, Bits b) { return (Bits)((UnsignedShorts)a + (UnsignedShorts)b); }
ALWAYS_INLINE Bits subtract_shorts(Bits a, Bits b) { return (Bits)((UnsignedShorts)a - (UnsignedShorts)b); }

ALWAYS_INLINE int32_t sum_words(Bits words) {
    int32_t sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += words[lane];
    return sum;
}

// Staging

// Make each row of the tile one run of bytes.
static void locate_rows(Work *work) {
    const Slice *slice = &work->slice;
    const Int *taps = work->product->tap_offsets + slice->tap, depth = slice->depth;
    const Int whole = depth & -VECTOR_BYTES;
    const LaneMask rest = first_lanes((depth - whole) / WORD);
    for (Int r = 0; r < work->rows; r++) {
        const uint8_t *row = row_of_a(work->product, work->row + r) + slice->start;
        work->a[r] = slice->taps == 1 ? row + *taps : work->gathered[r];
        for (Int tap = 0; slice->taps > 1 && tap < slice->taps; tap++) {
            uint8_t *target = work->gathered[r] + tap * depth;
            const uint8_t *source = row + taps[tap];
            for (Int k = 0; k < whole; k += VECTOR_BYTES) store_words(target + k, load_words(source + k));
            if (whole < depth)
                store_masked((float *)(target + whole), load_masked((const float *)(source + whole), rest), rest);
        }
    }
}

// Each short is the sum of those in the same half of its run's words, up to its own.
ALWAYS_INLINE Bits running_sums(Bits shorts, const int run) {
    if (run >= 2) shorts = add_shorts(shorts, (Bits)((WordPairs)shorts << 32));
    Bits order;  // copies the second word of four to the last two, and clears the others
    UNROLLED_FOR (lane, LANES) order[lane] = lane % 4 < 2 ? -1 : 0x07060504;
    if (run == 4) shorts = add_shorts(shorts, shuffle_bytes(shorts, order));
    return shorts;
}

typedef struct {
    Bits ones, limit, row_sum;
    Outliers *next;
    Int count;
} Scan;

// Stage one vector of a row, whose first word has the index `word` in the stage.
ALWAYS_INLINE void stage_vector(Work *work, Scan *scan, Int word, Bits bytes, Bits centre, unsigned present,
                                const int run, const bool is_centred) {
    int32_t *staged = (int32_t *)work->staged + word;
    if (run == WIDENED) {
        const Bits offset = even_unsigned(centre);
        store_words(staged, subtract_shorts(even_unsigned(bytes), offset));
        store_words(staged + MOST_TILE_ROWS * SLICE_WORDS, subtract_shorts(odd_unsigned(bytes), offset));
        return;
    }
    Bits size = running_sums(byte_pair_products(is_centred ? excess(bytes, centre) : bytes, scan->ones), run);
    if (is_centred) {
        size = greater_shorts(size, running_sums(byte_pair_products(excess(centre, bytes), scan->ones), run));
        bytes = (Bits)((Bytes)bytes - (Bytes)centre);
    }
    const unsigned lanes = drop_words_above(&bytes, size, scan->limit) & present;
    store_words(staged, bytes);
    if (is_centred) scan->row_sum = add_shorts(scan->row_sum, byte_pair_products(scan->ones, bytes));
    *scan->next = (Outliers){word, lanes};
    scan->next += lanes != 0;
    scan->count += __builtin_popcount(lanes);
}

ALWAYS_INLINE void stage_rows_as(Work *work, const int run, const bool is_centred) {
    const Int words = work->words, whole = words & -LANES;
    const LaneMask rest = first_lanes(words - whole);
    const Bits centre = splat_byte(work->centre), last_centre = (Bits)load_masked((const float *)&centre, rest);
    const unsigned present = (1u << (words - whole)) - 1;
    Scan scan = {splat_byte(1), splat_short(work->limit), .next = work->outliers};
    for (Int r = 0; r < work->rows; r++) {
        const float *a = (const float *)work->a[r];
        const Int first = r * SLICE_WORDS;
        scan.row_sum = (Bits){0};
        for (Int k = 0; k < whole; k += LANES)
            stage_vector(work, &scan, first + k, load_words(a + k), centre, -1, run, is_centred);
        if (whole < words)
            stage_vector(work, &scan, first + whole, (Bits)load_masked(a + whole, rest), last_centre, present, run,
                         is_centred);
        if (is_centred) work->row_terms[r] = sum_words(short_pair_products(scan.row_sum, splat_short(-work->lift)));
    }
    work->outlier_count = scan.count;
}

// An outlier costs as much as four words in a run. These are the shares at which shorter runs are quicker.
ALWAYS_INLINE bool has_too_many_outliers(const Work *work) {
    const Int one_in = work->run == 4 ? 32 : work->run == 2 ? (work->centre ? 16 : 8) : 6;
    return work->outlier_count * one_in > work->rows * work->words;
}

NEVER_INLINE void stage_rows(Work *work) {
    for (locate_rows(work);; work->run /= 2) {
        switch (work->run) {
            case 4: work->centre ? stage_rows_as(work, 4, true) : stage_rows_as(work, 4, false); break;
            case 2: work->centre ? stage_rows_as(work, 2, true) : stage_rows_as(work, 2, false); break;
            case 1: work->centre ? stage_rows_as(work, 1, true) : stage_rows_as(work, 1, false); break;
            default: stage_rows_as(work, WIDENED, false);
        }
        if (!has_too_many_outliers(work)) return;
    }
}

// Products of staged rows

// Keeps a tile's rows in order, or compilers start them all at once and run out of registers.
#define FINISH_FIRST(sum) __asm__ volatile("" : "+v"(sum))

ALWAYS_INLINE void accumulate_widened(Bits *sums, const int32_t *a, const int8_t *b, const int rows,
                                      const int vectors) {
    UNROLLED_FOR (v, vectors) {
        const Bits bytes = load_words(b + v * VECTOR_BYTES), weights[] = {even_signed(bytes), odd_signed(bytes)};
        UNROLLED_FOR (r, rows) {
            Bits *sum = &sums[r * vectors + v];
            UNROLLED_FOR (plane, 2) {
                const Bits word = splat_word(a + (plane * MOST_TILE_ROWS + r) * SLICE_WORDS);
                *sum = (Bits)dot_shorts((Vec)*sum, (Vec)word, (Vec)weights[plane]);
            }
            FINISH_FIRST(*sum);
        }
    }
}

ALWAYS_INLINE void accumulate_run(Bits *sums, const int32_t *a, const int8_t *b, Int b_stride, Bits lift, Bits ones,
                                  const int rows, const int vectors, const int run, const bool is_centred) {
    if (run == WIDENED) return accumulate_widened(sums, a, b, rows, vectors);
    UNROLLED_FOR (v, vectors) {
        Bits weights[LONGEST_RUN];
        UNROLLED_FOR (i, run) {
            weights[i] = load_words(b + i * b_stride + v * VECTOR_BYTES);
            if (is_centred) weights[i] = (Bits)((Bytes)weights[i] + (Bytes)lift);
        }
        UNROLLED_FOR (r, rows) {
            Bits *sum = &sums[r * vectors + v], shorts = {0};
            UNROLLED_FOR (i, run) {
                const Bits word = splat_word(a + r * SLICE_WORDS + i);
                shorts = add_shorts(
                    shorts, is_centred ? byte_pair_products(weights[i], word) : byte_pair_products(word, weights[i]));
            }
            *sum = (Bits)dot_shorts((Vec)*sum, (Vec)shorts, (Vec)ones);
            FINISH_FIRST(*sum);
        }
    }
}

ALWAYS_INLINE void multiply_tile(Work *work, Int row, Int column, const int rows, const int vectors, const int run,
                                 const bool is_centred) {
    const Int b_stride = work->slice.width * WORD, step = run ? run : 1;
    const int8_t *b = work->slice.b + column * WORD;
    const int32_t *a = work->staged[0][row], *end = a + work->words, *end_of_runs = a + (work->words & -step);
    const Bits lift = splat_byte(work->lift), ones = splat_short(1);
    Bits sums[MOST_TILE_ROWS * MOST_TILE_VECTORS];
    UNROLLED_FOR (i, rows * vectors) sums[i] = is_centred ? splat_word(&work->row_terms[row + i / vectors]) : (Bits){0};
    const int fetches = rows < FEW_ROWS ? ceil_div(step * vectors * VECTOR_BYTES, CACHE_LINE) : 1;
    Fetcher fetcher = work->fetcher;
    for (; a != end_of_runs; a += step, b += step * b_stride) {
        UNROLLED_FOR (i, fetches) fetch(&fetcher);
        accumulate_run(sums, a, b, b_stride, lift, ones, rows, vectors, run, is_centred);
    }
    for (; run > 1 && a != end; a++, b += b_stride)
        accumulate_run(sums, a, b, b_stride, lift, ones, rows, vectors, 1, is_centred);
    work->fetcher.at = fetcher.at;

    const int32_t *start = is_centred || run == WIDENED ? work->column_terms : NULL;
    finish_tile(work->product, &work->slice, sums, start, work->row + row, column, rows, vectors);
}

ALWAYS_INLINE void multiply_rows(Work *work, Int row, const int rows, const int vectors, const int run,
                                 const bool is_centred) {
    Int column = 0;
    for (; column + vectors * LANES <= work->slice.width; column += vectors * LANES)
        multiply_tile(work, row, column, rows, vectors, run, is_centred);
    for (; vectors > 1 && column < work->slice.width; column += LANES)
        multiply_tile(work, row, column, rows, 1, run, is_centred);
}

#define STAGED_KERNEL(name, run, is_centred)                                                             \
    NEVER_INLINE void name(Work *work) {                                                                 \
        if (work->rows == FULL_TILE_ROWS)                                                                \
            return multiply_rows(work, 0, FULL_TILE_ROWS, STRIP_VECTORS, run, is_centred);               \
        Int row = 0;                                                                                     \
        if (work->rows >= 4) multiply_rows(work, 0, 4, 1, run, is_centred), row = 4;                     \
        for (; row < work->rows; row++) multiply_rows(work, row, 1, MOST_TILE_VECTORS, run, is_centred); \
    }
STAGED_KERNEL(multiply_widened, WIDENED, false)
STAGED_KERNEL(multiply_runs_of_1, 1, false)
STAGED_KERNEL(multiply_runs_of_2, 2, false)
STAGED_KERNEL(multiply_runs_of_4, 4, false)
STAGED_KERNEL(multiply_centred_runs_of_1, 1, true)
STAGED_KERNEL(multiply_centred_runs_of_2, 2, true)
STAGED_KERNEL(multiply_centred_runs_of_4, 4, true)

static void (*const STAGED_KERNELS[][LONGEST_RUN + 1])(Work *work) = {
    {multiply_widened, multiply_runs_of_1, multiply_runs_of_2, [4] = multiply_runs_of_4},
    {multiply_widened, multiply_centred_runs_of_1, multiply_centred_runs_of_2, [4] = multiply_centred_runs_of_4},
};

// Outliers

ALWAYS_INLINE void add_outliers_of_width(const Work *work, Outliers *next, const Int width) {
    const Bits ones = splat_short(1), centre = splat_short(work->centre);
    const Int stride = work->product->sums_stride, limit = work->centre ? -1 : work->limit;
    int32_t *sums = work->product->sums + work->row * stride;
    const int8_t *panel = work->slice.b;
    unsigned lanes = 0;
    for (Int left = work->outlier_count; left > 0; left--) {
        // Without a branch, which would be mispredicted.
        lanes |= next->lanes & -(lanes == 0);
        const unsigned index = next->first_word + __builtin_ctz(lanes), row = index / SLICE_WORDS,
                       k = index % SLICE_WORDS;
        lanes &= lanes - 1;
        next += lanes == 0;

        const uint8_t *a = work->a[row] + k * WORD;
        const int8_t *b = panel + k * WORD * width;
        int32_t *out = sums + row * stride;
        const Bits word = splat_word(a);
        if (max_int(a[0] + a[1], a[2] + a[3]) <= limit) {  // only its run was too large
#pragma GCC unroll 8
            for (Int column = 0; column < width; column += LANES) {
                const Bits shorts = byte_pair_products(word, load_words(b + column * WORD));
                store_words(out + column, add_words(short_pair_products(shorts, ones), load_words(out + column)));
            }
            continue;
        }
        const Bits even = subtract_shorts(even_unsigned(word), centre);
        const Bits odd = subtract_shorts(odd_unsigned(word), centre);
#pragma GCC unroll 8
        for (Int column = 0; column < width; column += LANES) {
            const Bits weights = load_words(b + column * WORD);
            const Bits sum =
                short_pair_products(even, even_signed(weights)) + short_pair_products(odd, odd_signed(weights));
            store_words(out + column, add_words(sum, load_words(out + column)));
        }
    }
}

NEVER_INLINE void add_outliers(Work *work) {
    if (work->slice.width == MOST_PANEL_COLUMNS) return add_outliers_of_width(work, work->outliers, MOST_PANEL_COLUMNS);
    add_outliers_of_width(work, work->outliers, work->slice.width);
}

static void multiply(const ByteProduct *product) {
    const Int rows = product->rows, words = product->b.taps * product->b.depth / WORD;
    const Int largest = largest_byte_weight(&product->b, product->matrix);
    // Weights of seven bits have no outliers in runs of one word, and lifting them is not worth it for few rows.
    const bool needs_centre = product->zero_point >= LEAST_CENTRED && (rows >= FEW_ROWS || largest > 64);
    const bool is_centred = needs_centre && words > SHALLOW_WORDS;
    const Int longest_run = needs_centre && !is_centred ? WIDENED : !needs_centre && product->zero_point >= LEAST_CENTRED ? 1 : words <= 2 * SHALLOW_WORDS ? 2 : LONGEST_RUN;
    Work work;  // too large to fill with zeros
    work.product = product;
    work.slice = first_slice(product, SLICE_DEPTH);
    work.centre = is_centred ? product->zero_point : 0;
    work.lift = 128;
    // A centred byte must fit its type too.
    work.limit = is_centred ? INT8_MAX : largest == 128 ? 256 : INT16_MAX / max_int(1, largest);
    work.run = longest_run;
    multiply_by_constant(&LAYOUT, product, work.centre, work.column_terms);
    const Int width = work.slice.width;
    const Int fetches = rows < FEW_ROWS
                            ? words * rows * ceil_div(width * WORD, CACHE_LINE)
                            : words * ceil_div(rows, FULL_TILE_ROWS) * ceil_div(width, STRIP_VECTORS * LANES) / 2;
    work.fetcher = spread_prefetches(product, fetches);
    Int tiles = 0;
    do {
        work.words = work.slice.taps * work.slice.depth / WORD;
        for (work.row = 0; work.row < rows; work.row += FULL_TILE_ROWS) {
            work.rows = min_int(FULL_TILE_ROWS, rows - work.row);
            if (++tiles % TILES_PER_PROBE == 0) work.run = min_int(max_int(1, 2 * work.run), longest_run);
            stage_rows(&work);
            STAGED_KERNELS[is_centred][work.run](&work);
            if (work.outlier_count) add_outliers(&work);
        }
    } while (advance(&work.slice, &product->b));
}
