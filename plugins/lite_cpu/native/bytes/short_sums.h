// A byte GEMM for x86 without VNNI, exact for every input.
//
// vpmaddubsw adds two products of bytes into a short, and saturates. Given the weights, whether it can do so depends on
// the activations alone, and those are mostly near their zero point. So a block of A is first staged: copied, less the
// rare words that could overflow a short. These outliers are multiplied afterwards, one by one. The smaller the
// activations, the longer the run of words whose products are added as shorts before they are widened: one, two, or up
// to sixteen. With too many outliers even for single words, both factors are widened to shorts.
//
// If the zero point is not small, the factors trade places: A is centred and is the signed one, and the weights are
// lifted by their largest magnitude to be the unsigned one. Sums of rows and of columns then correct the result. In a
// long run the lift may make a short wrap around, so there it is taken from the short itself.
//
// The file that includes this gives a few primitives, TILE_HEIGHT, and PAIRS_HEIGHT for a tile of WORD_PAIRS.
enum { PANEL_COLUMNS = 128 };  // wide, since A may have to be staged again for each

#include <stddef.h>
#include <stdlib.h>

#include "shorts.h"
#include "slices.h"
#include "staging.h"
#include "one_row.h"

enum { FULL_TILE_ROWS = LEAST_GROUP_ROWS };

ALWAYS_INLINE int least_height(Method method) { return method == WORD_PAIRS ? PAIRS_HEIGHT : TILE_HEIGHT; }
ALWAYS_INLINE int strip_vectors(Method method) { return REGISTERS / 2 / least_height(method); }

// Narrow strips take taller tiles, to have enough work in each turn of their loops.
ALWAYS_INLINE int tile_height(Method method, int vectors) {
    return least_height(method) * (vectors <= (least_height(method) == 1 ? 3 : 2) ? 2 : 1);
}

enum { MOST_STRIP_VECTORS = REGISTERS / 2 / PAIRS_HEIGHT };

// A few vectors of the panel's columns, over the block's slice. They are copied, so as to lie together in L1.
typedef struct {
    Int column;
    Bits column_terms[MOST_STRIP_VECTORS];  // the starts of the sums, and what the centre takes from them
    Bits weights[SLICE_WORDS * MOST_STRIP_VECTORS];
} Strip;

typedef struct {
    const int8_t *panel;
    Int width;
    Fetcher fetcher;
    const ByteProduct *product;
    const Block *block;
    Strip strip;
} Work;

ALWAYS_INLINE void fetch_line(Fetcher *fetcher) { fetch_for_step(fetcher, false, 1); }

ALWAYS_INLINE void copy_strip(Work *work, const int vectors, const Method method) {
    const Block *block = work->block;
    const Int stride = work->width * WORD;
    const int8_t *b = work->panel + block->first_word * stride + work->strip.column * WORD;
    const Bits ones = splat_byte(1), lift = splat_byte(block->largest);
    Bits *target = work->strip.weights, sums[MOST_STRIP_VECTORS];
    Fetcher fetcher = work->fetcher;
    UNROLLED_FOR (v, vectors) sums[v] = (Bits){0};
    for (Int left = block->words; left; left--, b += stride) {
        UNROLLED_FOR (line, ceil_div(vectors * VECTOR_BYTES, CACHE_LINE)) fetch_line(&fetcher);
        UNROLLED_FOR (v, vectors) {
            const Bits bytes = load_words(b + v * VECTOR_BYTES);
            if (method == WIDENED) target[v] = even_signed(bytes), target[vectors + v] = odd_signed(bytes);
            if (method != WIDENED) target[v] = is_centred(method) ? (Bits)((Bytes)bytes + (Bytes)lift) : bytes;
            if (is_centred(method)) sums[v] = add_shorts(sums[v], byte_pair_products(ones, bytes));
        }
        target += vectors * (method == WIDENED ? 2 : 1);
    }
    work->fetcher.at = fetcher.at;
    const Bits centre = splat_short(work->product->zero_point);
    const int32_t *starts = block->first_word ? NULL : work->product->starts;
    UNROLLED_FOR (v, vectors) {
        const Bits start = starts ? load_words(starts + work->strip.column + v * LANES) : (Bits){0};
        work->strip.column_terms[v] =
            is_centred(method) ? add_words(start, short_pair_products(sums[v], centre)) : start;
    }
}

// Tiles

// What the tiles of one strip share.
typedef struct {
    const Block *block;
    const Strip *strip;
    int32_t *sums;
    Int stride, words;
    bool is_first;  // of the slices
    Bits ones;
    Fetcher fetcher;
} Tiles;

ALWAYS_INLINE Bits products_of(Bits a, Bits b, const Method method) {
    if (method == WIDENED) return short_pair_products(a, b);
    return is_centred(method) ? byte_pair_products(b, a) : byte_pair_products(a, b);
}

// Add the earlier slices' sums to a tile's, and write them.
ALWAYS_INLINE void write_tile(const Tiles *tiles, Int row, Bits *sums, const int rows, const int vectors) {
    int32_t *out = tiles->sums + row * tiles->stride;
    if (!tiles->is_first)
        UNROLLED_FOR (i, rows * vectors)
            sums[i] = add_words(sums[i], load_words(out + i / vectors * tiles->stride + i % vectors * LANES));
    UNROLLED_FOR (i, rows * vectors) store_words(out + i / vectors * tiles->stride + i % vectors * LANES, sums[i]);
}

ALWAYS_INLINE void start_tile(const Tiles *tiles, Int row, Bits *sums, const int rows, const int vectors,
                              const Method method) {
    UNROLLED_FOR (i, rows * vectors) {
        sums[i] = tiles->strip->column_terms[i % vectors];
        if (is_centred(method)) sums[i] = add_words(sums[i], splat_word(&tiles->block->row_terms[row + i / vectors]));
    }
}

// The barriers keep the products in order, or compilers start them all at once and run out of registers.
ALWAYS_INLINE void add_word(Bits *sums, const int32_t *a, const Bits *b, Bits ones, const int rows, const int vectors,
                            const Method method) {
    Bits words[2 * TILE_HEIGHT];
    UNROLLED_FOR (r, rows) words[r] = splat_word(a + r * ROW_WORDS);
    UNROLLED_FOR (v, vectors) {
        const Bits weights = held(b[v]);
        UNROLLED_FOR (r, rows) {
            const Bits products = products_of(words[r], weights, method);
            Bits *sum = &sums[r * vectors + v];
            *sum = held(has_long_runs(method) ? add_shorts(*sum, products)
                        : method == WIDENED   ? add_words(*sum, products)
                                              : (Bits)dot_shorts((Vec)*sum, (Vec)products, (Vec)ones));
        }
    }
}

ALWAYS_INLINE void add_two_words(Bits *sums, const int32_t *a, const Bits *b, Bits ones, const int rows,
                                 const int vectors) {
    Bits first[2 * PAIRS_HEIGHT], second[2 * PAIRS_HEIGHT];
    UNROLLED_FOR (r, rows) first[r] = splat_word(a + r * ROW_WORDS), second[r] = splat_word(a + r * ROW_WORDS + 1);
    UNROLLED_FOR (v, vectors) {
        const Bits upper = b[v], lower = b[vectors + v];
        UNROLLED_FOR (r, rows) {
            const Bits shorts = add_shorts(byte_pair_products(first[r], upper), byte_pair_products(second[r], lower));
            sums[r * vectors + v] = held((Bits)dot_shorts((Vec)sums[r * vectors + v], (Vec)shorts, (Vec)ones));
        }
    }
}

// The sums stay in registers. Staged rows end in zeros, so a pair may pass the end of the strip's weights.
ALWAYS_INLINE void multiply_words(Tiles *tiles, Int row, const int rows, const int vectors, const Method method) {
    const int32_t *a = tiles->block->staged[row], *end = a + tiles->words;
    const Bits *b = tiles->strip->weights;
    Bits sums[REGISTERS / 2];
    start_tile(tiles, row, sums, rows, vectors, method);
    do {
        if (method == WORD_PAIRS) {
            add_two_words(sums, a, b, tiles->ones, rows, vectors);
        } else {
            add_word(sums, a, b, tiles->ones, rows, vectors, method);
            if (method == WIDENED) add_word(sums, a + WIDENED_WORDS, b + vectors, tiles->ones, rows, vectors, method);
        }
        fetch_line(&tiles->fetcher);
        a += method == WORD_PAIRS ? 2 : 1;
        b += vectors * (method == WORD_PAIRS || method == WIDENED ? 2 : 1);
        KEEP_IN_REGISTER(a);
    } while (a < end);
    write_tile(tiles, row, sums, rows, vectors);
}

// The shorts stay in registers, and the sums in memory.
ALWAYS_INLINE void multiply_runs(Tiles *tiles, const RowGroup *group, Int row, const int rows, const int vectors,
                                 const Method method) {
    const int32_t *a = tiles->block->staged[row], *end = a + tiles->words;
    const Int run = group->run, stride = tiles->stride;
    const int32_t *terms = group->run_terms + (row - group->rows.begin) * ROW_RUNS;
    const Bits *b = tiles->strip->weights;
    int32_t *out = tiles->sums + row * stride;
    Bits shorts[REGISTERS / 2];
    if (is_centred(method) || tiles->is_first) {
        start_tile(tiles, row, shorts, rows, vectors, method);
        write_tile(tiles, row, shorts, rows, vectors);
    }
    do {
        UNROLLED_FOR (i, rows * vectors)
            shorts[i] = is_centred(method) ? splat_word(terms + i / vectors * ROW_RUNS) : (Bits){0};
        terms++;
        const int32_t *end_of_run = a + run < end ? a + run : end;
        do {
            fetch_line(&tiles->fetcher);
            UNROLLED_FOR (i, SHORTEST_BYTE_RUN)
                add_word(shorts, a + i, b + i * vectors, tiles->ones, rows, vectors, method);
            a += SHORTEST_BYTE_RUN, b += SHORTEST_BYTE_RUN * vectors;
            KEEP_IN_REGISTER(a);
        } while (a < end_of_run);
        UNROLLED_FOR (i, rows * vectors) {
            int32_t *sum = out + i / vectors * stride + i % vectors * LANES;
            store_words(sum, add_words(short_pair_products(shorts[i], tiles->ones), load_words(sum)));
        }
    } while (a < end);
}

ALWAYS_INLINE void add_outliers(const Tiles *tiles, Range outliers, const int vectors, const Method method) {
    for (const Outlier *outlier = tiles->block->outliers + outliers.begin, *end = outlier + range_size(outliers);
         outlier != end; outlier++) {
        const Bits word = splat_word(&outlier->bytes), *b = tiles->strip->weights + outlier->word * vectors;
        int32_t *sums = tiles->sums + outlier->row * tiles->stride;
        UNROLLED_FOR (v, vectors) {
            const Bits products = short_pair_products(products_of(word, b[v], method), tiles->ones);
            store_words(sums + v * LANES, add_words(products, load_words(sums + v * LANES)));
        }
    }
}

ALWAYS_INLINE void multiply_tile(Tiles *tiles, const RowGroup *group, Int row, const int rows, const int vectors,
                                 const Method method) {
    has_long_runs(method) ? multiply_runs(tiles, group, row, rows, vectors, method)
                          : multiply_words(tiles, row, rows, vectors, method);
}

ALWAYS_INLINE void multiply_strip(Work *work, const int vectors, const Method method) {
    const Block *block = work->block;
    const ByteProduct *product = work->product;
    const int height = tile_height(method, vectors);
    copy_strip(work, vectors, method);
    Tiles tiles = {.block = block,
                   .strip = &work->strip,
                   .sums = product->sums + block->first_row * product->sums_stride + work->strip.column,
                   .stride = product->sums_stride,
                   .words = block->words,
                   .is_first = !block->first_word,
                   .ones = splat_short(1),
                   .fetcher = work->fetcher};
    for (const RowGroup *group = block->groups, *end = group + block->group_count; group != end; group++) {
        const Int last = group->rows.end;
        Int row = group->rows.begin;
        for (; row + height <= last; row += height) multiply_tile(&tiles, group, row, height, vectors, method);
        for (; height > 1 && row < last; row++) multiply_tile(&tiles, group, row, 1, vectors, method);
        if (method != WIDENED) add_outliers(&tiles, group->outliers, vectors, method);
    }
    work->fetcher.at = tiles.fetcher.at;
}

ALWAYS_INLINE void multiply_strips(Work *work, const Method method) {
    for (work->strip.column = 0; work->strip.column < work->width;) {
        const Int left = (work->width - work->strip.column) / LANES, vectors = even_slice(left, strip_vectors(method));
        UNROLLED_FOR (v, strip_vectors(method))
            if (vectors == v + 1) multiply_strip(work, v + 1, method);
        work->strip.column += vectors * LANES;
    }
}

// The whole product

typedef struct {
    bool (*stage)(Block *block, Int vectors);
    void (*multiply)(Work *work);
} MethodKernels;

#define DEFINE_METHOD(name, method)                                                                     \
    static bool stage_##name(Block *block, Int vectors) { return stage_block(block, vectors, method); } \
    static void multiply_##name(Work *work) { multiply_strips(work, method); }

DEFINE_METHOD(widened, WIDENED)
DEFINE_METHOD(single_words, SINGLE_WORDS)
DEFINE_METHOD(centred_words, CENTRED_WORDS)
DEFINE_METHOD(word_pairs, WORD_PAIRS)
DEFINE_METHOD(long_runs, LONG_RUNS)
DEFINE_METHOD(centred_runs, CENTRED_RUNS)

static const MethodKernels METHODS[METHOD_COUNT] = {
    {stage_widened, multiply_widened},
    {stage_single_words, multiply_single_words},
    {stage_centred_words, multiply_centred_words},
    {stage_word_pairs, multiply_word_pairs},
    {stage_long_runs, multiply_long_runs},
    {stage_centred_runs, multiply_centred_runs},
};

enum { LEAST_CENTRE = 24, LEAST_RUN_WORDS = 16, LEAST_RUN_COLUMNS = 128, SLICES_PER_TRIAL = 4 };
enum { TINY_MATRIX_WORDS = 320 };  // a row's products by so few cost less than centring it

// With weights of seven bits, any two products fit a short.
ALWAYS_INLINE bool has_small_weights(const ByteProduct *product) {
    return largest_byte_weight(&product->b, product->matrix) * 2 * UINT8_MAX <= INT16_MAX;
}

ALWAYS_INLINE Method slower_method(const ByteProduct *product, Method method) {
    switch (method) {
        case CENTRED_RUNS: return has_small_weights(product) ? SINGLE_WORDS : CENTRED_WORDS;
        case LONG_RUNS: return WORD_PAIRS;
        case WORD_PAIRS: return SINGLE_WORDS;
        default: return WIDENED;
    }
}

// The fastest that is worth a trial, for staged rows that are multiplied by this many columns.
ALWAYS_INLINE Method first_method(const ByteProduct *product, Int words, Int columns) {
    const Method fastest = product->zero_point < LEAST_CENTRE ? LONG_RUNS : CENTRED_RUNS;
    if (words >= LEAST_RUN_WORDS && columns >= LEAST_RUN_COLUMNS) return fastest;
    const Method method = slower_method(product, fastest);
    if (words * columns > TINY_MATRIX_WORDS) return method;
    return method == CENTRED_WORDS ? WIDENED : SINGLE_WORDS;
}

// Stage the block's slice, by the first method from this one down that leaves few outliers.
static void stage_slice(Block *block, Method method, Int words, Int columns) {
    for (;; method = slower_method(block->product, method)) {
        block->method = method;
        block->words = min_int(method == WIDENED ? WIDENED_WORDS : SLICE_WORDS, words - block->first_word);
        if (METHODS[method].stage(block, columns / LANES)) return;
    }
}

ALWAYS_INLINE Int block_bytes(Int rows) {
    return round_up(offsetof(Block, staged) + min_int(rows, STAGED_ROWS) * ROW_WORDS * WORD, CACHE_LINE);
}

static Int staged_bytes(Int rows, const ByteWeights *b, bool keeps) {
    const Int most_slices = max_int(1, ceil_div(b->taps * b->depth / WORD, WIDENED_WORDS));
    return (keeps ? ceil_div(rows, STAGED_ROWS) * most_slices : 1) * block_bytes(rows);
}

// The copy of a strip fetches a line for each that it reads, and a tile about one for each eight vectors of products.
ALWAYS_INLINE Fetcher spread_over_strips(const ByteProduct *product, Int vectors) {
    if (!product->prefetch || !product->prefetch_bytes) return (Fetcher){(uintptr_t)product, 0};  // cheap hits
    const float fetches = vectors * ((float)VECTOR_BYTES / CACHE_LINE + product->rows * (1.0f / REGISTERS));
    return (Fetcher){(uintptr_t)product->prefetch, min_int(CACHE_LINE, (Int)(product->prefetch_bytes / fetches) + 1)};
}

// A row by itself needs no copy of the weights and streams them well, but is slow at large ones that are in cache.
ALWAYS_INLINE bool goes_row_by_row(const ByteProduct *product) {
    return product->rows < (has_small_weights(product) ? FEW_ROWS : product->prefetch ? 3 : 2);
}

static void multiply(const ByteProduct *product) {
    const Int words = product->b.taps * product->b.depth / WORD;
    Work work;  // too large to fill with zeros
    work.product = product;
    work.panel = byte_panel_at(&LAYOUT, &product->b, product->matrix, product->panel);
    work.width = byte_panel_width(&LAYOUT, product->b.columns, product->panel);
    if (goes_row_by_row(product) || !words) {
        for (Int row = 0; row < product->rows; row++)
            multiply_one_row(product, row, work.panel, work.width, has_small_weights(product));
        return;
    }
    work.fetcher = spread_over_strips(product, words * work.width / LANES);
    const Int columns = product->keeps_staged ? product->b.columns : work.width;
    Block *block = product->staged;
    for (Int row = 0; row < product->rows; row += STAGED_ROWS) {
        Method method = WIDENED;
        for (Int word = 0; word < words;) {
            if (!product->is_staged) {
                if (word % (SLICES_PER_TRIAL * SLICE_WORDS) == 0) method = first_method(product, words, columns);
                block->product = product;
                block->first_row = row, block->rows = min_int(STAGED_ROWS, product->rows - row);
                block->first_word = word;
                block->largest = max_int(1, largest_byte_weight(&product->b, product->matrix));
                stage_slice(block, method, words, columns);
            }
            work.block = block;
            METHODS[method = block->method].multiply(&work);
            word += block->words;
            if (product->keeps_staged) block = (Block *)((char *)block + block_bytes(product->rows));
        }
    }
}
