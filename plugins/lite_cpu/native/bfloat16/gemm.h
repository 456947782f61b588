// C = A B, a block of sums at a time.

typedef struct {
    RoundedRows a;
    const Int *run_offsets;  // in bytes
    Int runs, run_words;
    Int rows, width, pitch;  // of each `pitch` rows of A, the first `width` give rows of C
    const Word *b;
    Range columns;  // they start at a panel
    float *c;
    Int c_stride;
    const Epilogue *epilogue;
    Prefetcher *prefetcher;
    bool weights_are_cached;
} Gemm;

static const Int ONE_RUN[1] = {0};

ALWAYS_INLINE WordBlock block_of(RoundedRows a, const Int *run_offsets, Int runs, Int run_words) {
    return (WordBlock){.a = (const char *)a.data,
                       .a_stride = a.stride * WORD_BYTES,
                       .b_stride = a.parts * BFLOAT16_PANEL * WORD_BYTES,
                       .run_offsets = run_offsets,
                       .runs = runs,
                       .run_words = run_words,
                       .a_low = (a.parts - 1) * a.low * WORD_BYTES,
                       .b_low = (a.parts - 1) * BFLOAT16_PANEL * WORD_BYTES,
                       .sum_stride = BLOCK_COLUMNS * FLOAT_BYTES};
}

enum { FINISHED_ROWS = 8 };

// Apply the epilogue to a few rows of sums, and store them from C's `element` on.
ALWAYS_INLINE void finish_rows(const Gemm *gemm, const float *source, Int element, Int rows, Int column,
                               const int vectors) {
    Vec sums[FINISHED_ROWS * BLOCK_COLUMNS / LANES];
    LaneMask last = first_lanes(min_int(LANES, gemm->columns.end - column - (vectors - 1) * LANES));
    start_tile(sums, FINISHED_ROWS, vectors, last, gemm->epilogue->bias, column);
    UNROLLED_FOR (r, FINISHED_ROWS)
        UNROLLED_FOR (v, vectors) sums[r * vectors + v] += load(source + r * BLOCK_COLUMNS + v * LANES);
    finish_tile(sums, FINISHED_ROWS, vectors, last, rows, gemm->epilogue, column, gemm->c, element + column,
                gemm->c_stride);
}

// `sums` are those of the rows of A from `first` on. It may read a few rows past the last.
NEVER_INLINE void finish_block(const Gemm *gemm, const float *sums, Int first, Int count, Int column) {
    const bool is_dense = gemm->width == gemm->pitch;
    const Int width = is_dense ? gemm->rows : gemm->width, pitch = is_dense ? gemm->rows : gemm->pitch;
    for (Int y = is_dense ? 0 : first / pitch; y * pitch < first + count; y++) {
        const Int end = min_int(width, first + count - y * pitch);
        for (Int x = max_int(0, first - y * pitch); x < end; x += FINISHED_ROWS) {
            const float *source = sums + (y * pitch + x - first) * BLOCK_COLUMNS;
            const Int element = (y * width + x) * gemm->c_stride, rows = min_int(FINISHED_ROWS, end - x);
            if (gemm->columns.end - column > LANES) {
                finish_rows(gemm, source, element, rows, column, 2);
            } else {
                finish_rows(gemm, source, element, rows, column, 1);
            }
        }
    }
}

// What to prefetch during the next block: the weights, and once those are on their way the band's other streams.
ALWAYS_INLINE void choose_prefetch(WordBlock *block, Prefetcher *prefetcher, Int weight_step) {
    Stream *stream = prefetcher->streams;
    while (stream->at >= stream->end && stream < &prefetcher->streams[STREAM_COUNT - 1]) stream++;
    block->prefetch = stream;
    block->prefetch_step = stream == &prefetcher->streams[STREAM_WEIGHTS] ? weight_step : 0;
}

// Each block of rows goes through a few panels in turn, so that C is written in long runs.
static void multiply(const Gemm *gemm, Int step_words) {
    _Alignas(CACHE_LINE) float sums[BLOCK_ROWS + FINISHED_ROWS][BLOCK_COLUMNS];
    const Int words = panel_words(gemm->runs * gemm->run_words, gemm->a.parts);
    const Int panels = max_int(1, 64 * 1024 / (words * WORD_BYTES)), span = panels * BLOCK_COLUMNS;
    const Int steps = ceil_div(gemm->rows, BLOCK_ROWS) * gemm->runs * steps_in_run(step_words, gemm->run_words);
    const Int weight_step = ceil_div(words * WORD_BYTES, steps);
    WordBlock block = block_of(gemm->a, gemm->run_offsets, gemm->runs, gemm->run_words);
    block.sums = (char *)sums;
    choose_streamed(&block, panels > 1 ? BLOCK_ROWS : gemm->rows, range_size(gemm->columns));
    for (Int first = gemm->columns.begin; first < gemm->columns.end; first += span) {
        const Int end = min_int(first + span, gemm->columns.end);
        const Int next_panels = gemm->weights_are_cached ? 0 : ceil_div(min_int(span, gemm->columns.end - end), BLOCK_COLUMNS);
        gemm->prefetcher->streams[STREAM_WEIGHTS] =
            stream_of((const float *)gemm->b + ceil_div(end, BLOCK_COLUMNS) * words, next_panels * words);
        for (Int row = 0; row < gemm->rows; row += BLOCK_ROWS) {
            block.a = (const char *)gemm->a.data + row * block.a_stride;
            block.rows = min_int(BLOCK_ROWS, gemm->rows - row);
            for (Int column = first; column < end; column += BLOCK_COLUMNS) {
                block.b = (const char *)(gemm->b + column / BLOCK_COLUMNS * words);
                block.columns = min_int(BLOCK_COLUMNS, end - column);
                choose_prefetch(&block, gemm->prefetcher, weight_step);
                multiply_block(step_words, &block);
                finish_block(gemm, sums[0], row, block.rows, column);
            }
        }
    }
}

// How many rows of A to round at a time, and to multiply by all the panels before moving on to the next rows.
static Int rows_at_a_time(Int rows, Int row_bytes, Int weight_bytes) {
    const bool weights_stay = weight_bytes <= cache_sizes.level2 / 8;
    const Int room = weights_stay ? cache_sizes.level1 / 2 : cache_sizes.level2 / 4;
    const Int blocks = clamp_int(room / row_bytes / BLOCK_ROWS, weights_stay ? 1 : 8, 16);
    return round_up(even_slice(rows, blocks * BLOCK_ROWS), BLOCK_ROWS);
}
