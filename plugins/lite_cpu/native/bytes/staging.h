// Copying a block of A for short_sums.h, less the words that could overflow a short.

enum { SLICE_WORDS = 64, ROW_WORDS = SLICE_WORDS + LANES };  // a row's outliers are the bits of one uint64_t
enum { WIDENED_WORDS = SLICE_WORDS / 2 };
enum { LEAST_GROUP_ROWS = 8, MOST_GROUP_ROWS = 48, MOST_OUTLIERS = 1024 };
enum { ROW_RUNS = SLICE_WORDS / SHORTEST_BYTE_RUN };

// How a block is multiplied, from the slowest way. See short_sums.h.
typedef enum { WIDENED, SINGLE_WORDS, CENTRED_WORDS, WORD_PAIRS, LONG_RUNS, CENTRED_RUNS, METHOD_COUNT } Method;

ALWAYS_INLINE bool is_centred(Method method) { return method == CENTRED_WORDS || method == CENTRED_RUNS; }
ALWAYS_INLINE bool has_long_runs(Method method) { return method == LONG_RUNS || method == CENTRED_RUNS; }

typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t WordPairs __attribute__((vector_size(VECTOR_BYTES)));

// A word of A that was left out, or a part of one. Its own products fit shorts.
typedef struct {
    uint32_t bytes;
    uint16_t row, word;
} Outlier;

typedef struct {
    Range rows, outliers;
    Int run;  // in words
    // What the lift adds to the two shorts of each long run, negated, as [row][ROW_RUNS].
    int32_t run_terms[LEAST_GROUP_ROWS * ROW_RUNS];
} RowGroup;

// Some rows of A, over a slice of the depth. The taps of a row count as one run of words.
typedef struct {
    const ByteProduct *product;  // while it is being staged
    Int first_row, rows, first_word, words;
    Int largest;  // magnitude of a weight, which is also the lift
    Method method;
    uint8_t halves[SLICE_WORDS * WORD];  // for each byte of the slice, half its largest weight, rounded up
    Int group_count, outlier_count;
    RowGroup groups[STAGED_ROWS / LEAST_GROUP_ROWS];
    int32_t row_terms[STAGED_ROWS + LANES];  // undo what the lift adds to each row's sums, but for long runs
    Outlier outliers[MOST_OUTLIERS];
    // A widened row has its even bytes and then, from WIDENED_WORDS on, its odd ones.
    _Alignas(CACHE_LINE) int32_t staged[STAGED_ROWS][ROW_WORDS];  // last, so that a block of fewer rows is shorter
} Block;

// A barrier to the compiler. It would otherwise make a constant again in each turn of a loop.
ALWAYS_INLINE Bits held(Bits value) {
    __asm__ volatile("" : VECTOR_OPERAND(value));
    return value;
}

ALWAYS_INLINE Bits splat_byte(uint8_t value) { return held((Bits)((Bytes){0} + value)); }
ALWAYS_INLINE Bits splat_short(int16_t value) { return held((Bits)((Shorts){0} + value)); }
ALWAYS_INLINE Bits add_shorts(Bits a, Bits b) { return (Bits)((UnsignedShorts)a + (UnsignedShorts)b); }

// Replaces the words by half as many, each with the sums of two neighbours' shorts. It takes whole pairs of vectors.
ALWAYS_INLINE void halve(int32_t *words, Int count) {
    for (Int i = 0; i < count; i += 2 * LANES)
        store_words(words + i / 2, add_neighbours(load_words(words + i), load_words(words + i + LANES)));
}

// A product of uncentred bytes is at most twice that by their `halves`.
enum { HALVES_LIMIT = INT16_MAX / 2 };

ALWAYS_INLINE void load_halves_of_slice(Block *block) {
    const ByteWeights *b = &block->product->b;
    memset(block->halves, -INT8_MIN / 2, sizeof block->halves);
    if (!b->summaries) return;
    const int32_t *all = byte_summary(b, block->product->matrix)->column_sums + b->columns;
    memcpy(block->halves, all + block->first_word, block->words * WORD);
}

// How large the sum of two centred bytes of one sign may be, whose products meet in a short.
ALWAYS_INLINE int centred_limit(const Block *block) { return INT16_MAX / min_int(UINT8_MAX, 2 * block->largest); }

// Finding a group's rows

typedef struct {
    Int rows;
    const uint8_t *sources[MOST_GROUP_ROWS];
    uint64_t kept[MOST_GROUP_ROWS];  // a bit for each word
} GroupRows;

ALWAYS_INLINE Int offset_of_word(const ByteProduct *product, Int word) {
    if (product->b.taps == 1) return product->tap_offsets[0] + word * WORD;
    const uint32_t tap_words = product->b.depth / WORD;
    return product->tap_offsets[(uint32_t)word / tap_words] + (uint32_t)word % tap_words * WORD;
}

// A slice that spans taps is gathered in the staged rows, and then staged in place.
static void locate_rows(Block *block, Range rows, GroupRows *found) {
    const ByteProduct *product = block->product;
    const Int count = found->rows = range_size(rows), words = block->words, tap_words = product->b.depth / WORD;
    const Int start = product->b.taps == 1 ? block->first_word : block->first_word % tap_words;
    const Int first = block->first_row + rows.begin, offset = offset_of_word(product, block->first_word);
    const uint8_t **sources = found->sources;
    const uint8_t *a = product->a + offset;
    const Int *row_offsets = product->row_offsets, stride = product->row_stride;
    for (Int r = 0; r < count; r++) sources[r] = a + (row_offsets ? row_offsets[first + r] : (first + r) * stride);
    if (start + words <= tap_words) return;
    for (Int done = 0, end = tap_words - start; done < words; end = min_int(words, end + tap_words)) {
        const Int shift = offset_of_word(product, block->first_word + done) - offset - done * WORD;
        for (Int word = done; word < end; word += LANES) {
            // This spills into the next tap, which is written afterwards.
            const LaneMask active = first_lanes(min_int(LANES, end - word));
            int32_t *target = block->staged[rows.begin] + word;
            for (Int r = 0; r < count; r++, target += ROW_WORDS)
                store((float *)target, load_masked((const float *)(sources[r] + shift + word * WORD), active));
        }
        done = end;
    }
    for (Int r = 0; r < count; r++) sources[r] = (const uint8_t *)block->staged[rows.begin + r];
}

// Words and pairs of words, whose products are bounded by those of the largest weights

// If the first word of a pair is an outlier, so is the second. The factors of centred bytes are ones.
ALWAYS_INLINE void stage_vector(int32_t *target, LaneBits *kept, Bits bytes, Bits centre, Bits factors, Bits limit,
                                Bits *row_sum, const Method method) {
    if (method == WIDENED) {
        store_words(target, even_unsigned(bytes));
        store_words(target + WIDENED_WORDS, odd_unsigned(bytes));
        return;
    }
    Bits size = byte_pair_products(method == CENTRED_WORDS ? byte_excess(bytes, centre) : bytes, factors);
    if (method == WORD_PAIRS) size = add_shorts(size, (Bits)((WordPairs)size << 32));
    if (method == CENTRED_WORDS) {
        size = greater_shorts(size, byte_pair_products(byte_excess(centre, bytes), factors));
        bytes = (Bits)((Bytes)bytes - (Bytes)centre);
    }
    const WordMask is_kept = words_within(size, limit);
    store_words(target, bytes = kept_words(bytes, is_kept));
    if (method == CENTRED_WORDS) *row_sum = add_shorts(*row_sum, byte_pair_products(factors, bytes));
    *kept = lanes_of(is_kept);
}

ALWAYS_INLINE void stage_words(Block *block, Int first, GroupRows *group, const Method method) {
    const Int rows = group->rows, words = block->words, whole = words / LANES;
    const LaneMask rest = first_lanes(words % LANES);
    const Bits centre = splat_byte(block->product->zero_point), ones = splat_byte(1);
    const Bits last_centre = (Bits)load_masked((const float *)&centre, rest);
    // With the lower limit, each centred byte fits its type too.
    const Bits limit = splat_short(method == CENTRED_WORDS ? INT8_MAX : HALVES_LIMIT);
    _Alignas(CACHE_LINE) int32_t row_sums[(MOST_GROUP_ROWS + 1) * LANES];
    for (Int r = 0; r < rows; r++) {
        const float *source = (const float *)group->sources[r];
        int32_t *target = block->staged[first + r];
        LaneBits *kept = (LaneBits *)&group->kept[r];
        Bits sum = {0};
        const uint8_t *halves = block->halves;
#define FACTORS method == CENTRED_WORDS ? ones : load_words(halves)
        for (LaneBits *end = kept + whole; kept != end; source += LANES, target += LANES, halves += VECTOR_BYTES)
            stage_vector(target, kept++, load_words(source), centre, FACTORS, limit, &sum, method);
        if (words % LANES)
            stage_vector(target, kept, (Bits)load_masked(source, rest), last_centre, FACTORS, limit, &sum, method);
#undef FACTORS
        if (method == CENTRED_WORDS) store_words(row_sums + r * LANES, sum);
    }
    if (method != CENTRED_WORDS) return;
    for (Int lanes = LANES; lanes > 1; lanes /= 2) halve(row_sums, rows * lanes);
    for (Int r = 0; r < rows; r += LANES)
        store_words(block->row_terms + first + r,
                    short_pair_products(load_words(row_sums + r), splat_short(-block->largest)));
}

// Long runs, which are bounded by their lengths as vectors

enum { MOST_PAIR_SQUARES = INT8_MAX * INT8_MAX - 1 };  // so each byte fits, and four such fit an unsigned short

// By the inequality of Cauchy and Schwarz, the products of a run fit a short if its squares add up to no more.
ALWAYS_INLINE Int squares_limit(const ByteProduct *product, int level) {
    return INT16_MAX * INT16_MAX / max_int(1, byte_run_squares(&product->b, product->matrix, level));
}

typedef struct {
    Bits centre, ones, greatest, pair_limit;
} RunScan;

// Stages up to four vectors, and gives the sums and the squares of each of their shortest runs.
ALWAYS_INLINE void stage_four_vectors(const RunScan *scan, const float *source, int32_t *target, LaneBits *kept,
                                      Int words, Bits *run_sums, Bits *run_squares, const bool centres) {
    Bits sums[4], squares[4];
    UNROLLED_FOR (v, 4) {
        sums[v] = squares[v] = (Bits){0};
        if (words <= v * LANES) continue;
        Bits bytes, centre = scan->centre;
        if (words >= (v + 1) * LANES) {
            bytes = load_words(source + v * LANES);
        } else {
            const LaneMask active = first_lanes(words - v * LANES);
            bytes = (Bits)load_masked(source + v * LANES, active);
            centre = (Bits)load_masked((const float *)&scan->centre, active);
        }
        const Bits size = centres ? byte_excess(bytes, centre) | byte_excess(centre, bytes) : bytes;
        squares[v] = byte_pair_products(size, smaller_bytes(size, scan->greatest));
        const WordMask is_kept = words_within(squares[v], scan->pair_limit);
        bytes = kept_words(centres ? (Bits)((Bytes)bytes - (Bytes)centre) : bytes, is_kept);
        store_words(target + v * LANES, bytes);
        kept[v] = lanes_of(is_kept);
        squares[v] = kept_words(squares[v], is_kept);
        if (centres) sums[v] = byte_pair_products(scan->ones, bytes);
    }
    *run_squares = add_neighbours(add_neighbours(squares[0], squares[1]), add_neighbours(squares[2], squares[3]));
    if (centres) *run_sums = add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
}

// Doubles the group's runs for as long as all of them fit. `squares` are in quarters, rounded up.
ALWAYS_INLINE void lengthen_runs(const Block *block, RowGroup *group, int32_t *squares, const bool centres) {
    Int count = LEAST_GROUP_ROWS * ROW_RUNS;
    group->run = SHORTEST_BYTE_RUN;
    for (int level = 1; level < BYTE_RUN_LEVELS; level++, count /= 2, group->run *= 2) {
        const Bits limit = splat_short(min_int(UINT16_MAX, squares_limit(block->product, level) / 4));
        LaneBits fit = -1;
        halve(squares, count);
        for (Int i = 0; i < count / 2; i += LANES) fit &= lanes_of(words_within(load_words(squares + i), limit));
        if (fit != (LaneBits)-1) return;
        for (Int i = 0; centres && i < LEAST_GROUP_ROWS * ROW_RUNS; i += ROW_RUNS) {
            int32_t *terms = group->run_terms + i;
            store_words(terms, add_neighbours(load_words(terms), load_words(terms + ROW_RUNS - LANES)));
        }
    }
}

ALWAYS_INLINE void stage_runs(Block *block, RowGroup *group, GroupRows *rows, const Method method) {
    const bool centres = is_centred(method);
    const Int words = block->words, pair = centres ? centred_limit(block) : INT16_MAX / block->largest;
    const RunScan scan = {splat_byte(block->product->zero_point), splat_byte(1), splat_byte(INT8_MAX),
                          splat_short(min_int(MOST_PAIR_SQUARES, pair * pair / 2))};
    const Bits limit = splat_short(min_int(UINT16_MAX, squares_limit(block->product, 0)));
    const Shorts lift = (Shorts)splat_short(-block->largest);
    _Alignas(CACHE_LINE) int32_t squares[LEAST_GROUP_ROWS * ROW_RUNS];
    for (Int r = 0; r < LEAST_GROUP_ROWS; r++) {
        for (Int word = 0; word < SLICE_WORDS; word += 4 * LANES) {
            const Int place = r * ROW_RUNS + word / SHORTEST_BYTE_RUN;
            Bits run_sums = {0}, run_squares = {0};
            if (r < rows->rows && word < words) {
                const float *source = (const float *)rows->sources[r] + word;
                int32_t *target = block->staged[group->rows.begin + r] + word;
                LaneBits *kept = (LaneBits *)&rows->kept[r] + word / LANES;
                words - word >= 4 * LANES
                    ? stage_four_vectors(&scan, source, target, kept, 4 * LANES, &run_sums, &run_squares, centres)
                    : stage_four_vectors(&scan, source, target, kept, words - word, &run_sums, &run_squares, centres);
                const WordMask fits = words_within(run_squares, limit);
                for (LaneBits large = ~lanes_of(fits); large; large &= large - 1) {
                    const int first = __builtin_ctz(large) * SHORTEST_BYTE_RUN;
                    memset(target + first, 0, SHORTEST_BYTE_RUN * WORD);
                    rows->kept[r] &= ~(((UINT64_C(1) << SHORTEST_BYTE_RUN) - 1) << (word + first));
                }
                run_sums = kept_words(run_sums, fits), run_squares = kept_words(run_squares, fits);
            }
            store_words(squares + place, (Bits)(((UnsignedShorts)run_squares + 3) >> 2));
            if (centres) store_words(group->run_terms + place, (Bits)((UnsignedShorts)run_sums * (UnsignedShorts)lift));
        }
    }
    lengthen_runs(block, group, squares, centres);
    if (centres) memset(block->row_terms + group->rows.begin, 0, LEAST_GROUP_ROWS * sizeof(int32_t));
}

// Outliers

enum { MOST_OUTLIER_PARTS = 6, EVEN_BYTES = 0x00ff00ff };

// A word whose pairs are too large is split into its even and its odd bytes. One product always fits a short.
ALWAYS_INLINE Outlier *append_word(Outlier *next, Outlier outlier, bool must_split) {
    const uint32_t odd = outlier.bytes & ~EVEN_BYTES & -(uint32_t)must_split;
    next[0] = next[1] = outlier;
    next[0].bytes ^= odd, next[1].bytes = odd;
    return next + 1 + must_split;
}

ALWAYS_INLINE Outlier *append_outlier(Block *block, Outlier *next, Int row, Int word, int limit, const bool centres) {
    const ByteProduct *product = block->product;
    const uint8_t *a = row_of_a(product, block->first_row + row) + offset_of_word(product, block->first_word + word);
    Outlier outlier = {0, row, word};
    if (!centres) {
        memcpy(&outlier.bytes, a, WORD);
        const uint8_t *halves = block->halves + word * WORD;
        const int low = a[0] * halves[0] + a[1] * halves[1], high = a[2] * halves[2] + a[3] * halves[3];
        return append_word(next, outlier, (low | high) > HALVES_LIMIT);
    }
    int left[WORD], part[WORD];
    UNROLLED_FOR (i, WORD) left[i] = a[i] - (int)product->zero_point;
    block->row_terms[row] -= block->largest * (left[0] + left[1] + left[2] + left[3]);
    do {  // a centred byte may not fit its type
        outlier.bytes = 0;
        UNROLLED_FOR (i, WORD) {
            left[i] -= part[i] = clamp_int(left[i], INT8_MIN, INT8_MAX);
            outlier.bytes |= (uint32_t)(uint8_t)part[i] << 8 * i;
        }
        next = append_word(next, outlier, (abs(part[0] + part[1]) > limit) | (abs(part[2] + part[3]) > limit));
    } while (left[0] | left[1] | left[2] | left[3]);
    return next;
}

// Returns false if the block then has more than `most`. Nothing here branches on where they are.
ALWAYS_INLINE bool list_outliers(Block *block, Int first, const GroupRows *group, Int most, const Method method) {
    struct {
        uint64_t words;
        Int row;
    } rows[MOST_GROUP_ROWS], *end = rows;
    const uint64_t present = UINT64_MAX >> (SLICE_WORDS - block->words);
    Int count = block->outlier_count;
    for (Int r = 0; r < group->rows; r++) {
        const uint64_t words = ~group->kept[r] & present;
        end->words = words, end->row = first + r;
        end += words != 0, count += __builtin_popcountll(words);
    }
    if (count > most) return false;
    const int limit = is_centred(method) ? centred_limit(block) : 0;
    Outlier *next = block->outliers + block->outlier_count;
    for (__auto_type row = rows; row != end;) {
        if (next > block->outliers + MOST_OUTLIERS - MOST_OUTLIER_PARTS) return false;
        const uint64_t words = row->words;
        next = append_outlier(block, next, row->row, __builtin_ctzll(words), limit, is_centred(method));
        if (!has_long_runs(method)) {  // where a word has a short to itself, one of its parts can take its place
            const bool is_alone = method != WORD_PAIRS || next[-1].word % 2 == 0;
            block->staged[next[-1].row][next[-1].word] = next[-1].bytes & -(uint32_t)is_alone;
            next -= is_alone;
        }
        row->words = words & (words - 1);
        row += !row->words;
    }
    block->outlier_count = next - block->outliers;
    return true;
}

// The whole block

// The share of the words that may be outliers, before the next slower method is quicker. The costs are in cycles.
ALWAYS_INLINE float outlier_share(Method method, Int vectors) {
    static const float savings[] = {[SINGLE_WORDS] = 0.3f,
                                    [CENTRED_WORDS] = 0.28f,
                                    [WORD_PAIRS] = 0.17f,
                                    [LONG_RUNS] = 0.04f,
                                    [CENTRED_RUNS] = 0.09f};
    return savings[method] * vectors / (1.4f * vectors + 20);
}

// Returns false if there are too many outliers.
ALWAYS_INLINE bool stage_block(Block *block, Int vectors, const Method method) {
    // Each group ends in a loop over its outliers, whose length cannot be predicted. So shallow groups are tall.
    const Int words = block->words;
    const Int height = has_long_runs(method) || words > 32 ? LEAST_GROUP_ROWS : words > 16 ? 16 : MOST_GROUP_ROWS;
    const float row_outliers = outlier_share(method, vectors) * words;
    block->group_count = block->outlier_count = 0;
    if (method != WIDENED && !is_centred(method)) load_halves_of_slice(block);
    for (Int row = 0; row < block->rows; row += height) {
        RowGroup *group = &block->groups[block->group_count++];
        GroupRows rows;
        group->rows = (Range){row, min_int(block->rows, row + height)};
        group->outliers.begin = block->outlier_count;
        locate_rows(block, group->rows, &rows);
        has_long_runs(method) ? stage_runs(block, group, &rows, method) : stage_words(block, row, &rows, method);
        // Giving up wastes more the later it comes, so the first rows are held to the share alone.
        const Int most = row_outliers * (group->rows.end + row / 2);
        if (method != WIDENED && !list_outliers(block, row, &rows, most, method)) return false;
        group->outliers.end = block->outlier_count;
    }
    return true;
}
