// Depthwise convolution of bytes. A dot product adds up the elements of a 32-bit word, so the input is first
// interleaved: a word holds one column and channel of `rows_per_word` rows, as four bytes or two shorts. The same words
// serve two output rows if they have room for both windows, and `rows_at_once` is then 2.
//
// Weights are words too, packed as [vector of channels][word of rows][column][output row][lane].

enum { MOST_DEPTHWISE_CHANNELS = 256, DEPTHWISE_WORDS = 3584 };
enum { MOST_SLIDING_CHANNELS = 64, SLIDING_SUMS = 2048 };

// A piece of `rows_at_once` output rows, small enough for its words to stay in the first-level cache.
typedef struct {
    const Stage *stage;
    Range outputs, channels;
    const uint8_t *const *sources;  // four for each row of words, as `interleave_rows` takes them
    int32_t padding;                // a word of it
    int32_t *words;                 // [word of rows][column][channel]
    Int word_rows, word_row_stride;
    // A plain first step is applied in registers, and `out` is then where each row's bytes go. Otherwise, its sums.
    const ByteEpilogue *in_registers;
    uint8_t *out[2];
    Int out_stride;
} DepthwisePiece;

// A tile is four vectors: one vector of channels, for 4 / rows columns of each output row.
ALWAYS_INLINE void add_tap(Bits *sums, const int32_t *words, Int pixel_step, const Bits *factors, const bool has_bytes,
                           const int rows) {
    UNROLLED_FOR (x, 4 / rows) {
        Bits word = load_integers(words + x * pixel_step);
        UNROLLED_FOR (r, rows) {
            Bits sum = sums[x * rows + r];
            sums[x * rows + r] =
                has_bytes ? dot_bytes(sum, word, factors[r]) : (Bits)dot_shorts((Vec)sum, (Vec)word, (Vec)factors[r]);
        }
    }
}

ALWAYS_INLINE void store_byte_tile(uint8_t *const *out, Int stride, Bytes bytes, Int columns, Int channels,
                                   const int rows) {
    UNROLLED_FOR (i, 4)
        if (i / rows < columns) store_some_bytes(out[i % rows] + i / rows * stride, bytes, i * LANES, channels);
}

// One vector of channels, along the piece. A `kernel` or `word_rows` of 0 stands for any. Where both are known, the
// weights stay in registers.
ALWAYS_INLINE void sum_vector(const DepthwisePiece *piece, Int channel, const bool has_bytes, const int rows,
                              const int kernel, const int word_rows) {
    const Window *columns = &piece->stage->columns;
    const Int channels = range_size(piece->channels), valid = piece->channels.end - channel, stride = piece->out_stride;
    const Int pixel_step = columns->stride * channels, tap_step = columns->dilation * channels,
              row_step = piece->word_row_stride;
    const Int width = kernel ? kernel : columns->kernel, height = piece->word_rows;
    const Bits *weights = (const Bits *)piece->stage->weight + channel / LANES * height * width * rows;
    const int32_t *words = piece->words + channel - piece->channels.begin;
    Bits held[2 * 3 * 2];
    UNROLLED_FOR (i, word_rows * kernel * rows) held[i] = load_integers((const int32_t *)(weights + i));

    const ByteEpilogue *epilogue = piece->in_registers;
    Bits start = {0};
    Vec multiplier = {0}, offset = {0}, highest = {0};
    Bytes zero_point = {0}, least = {0};
    if (epilogue) {
        const ChannelTerms terms = terms_from(epilogue->terms, channel - epilogue->channels.begin);
        start = load_integers(terms.corrections), multiplier = load(terms.multipliers), offset = load(terms.offsets);
        highest = splat(epilogue->steps->highest);
        zero_point = splat_short(epilogue->steps->zero_point), least = splat_byte(epilogue->steps->least);
    }
    uint8_t *out[2];
    UNROLLED_FOR (r, rows)
        out[r] = piece->out[r] + (channel - piece->channels.begin) * (epilogue ? 1 : sizeof(int32_t));

    for (Int left = range_size(piece->outputs); left > 0; left -= 4 / rows, words += 4 / rows * pixel_step) {
        Bits sums[4] = {start, start, start, start}, factors[2];
        UNROLLED_FOR (y, word_rows)
            UNROLLED_FOR (x, kernel)
                add_tap(sums, words + y * row_step + x * tap_step, pixel_step, held + (y * kernel + x) * rows,
                        has_bytes, rows);
        const int32_t *weight = (const int32_t *)weights;
        for (Int y = 0; !word_rows && y < height; y++) {
            for (Int first = 0; first < width; first += kernel ? kernel : 1) {
                UNROLLED_FOR (x, kernel + !kernel) {
                    UNROLLED_FOR (r, rows) factors[r] = load_integers(weight), weight += LANES;
                    add_tap(sums, words + y * row_step + (first + x) * tap_step, pixel_step, factors, has_bytes, rows);
                }
            }
        }
        if (epilogue) {
            Vec y[4];
            UNROLLED_FOR (i, 4) y[i] = at_most(multiply_add(as_floats(sums[i]), multiplier, offset), highest);
            Bytes bytes = larger_bytes(rounded_bytes(y, zero_point), least);
            valid >= LANES ? store_byte_tile(out, stride, bytes, left, LANES, rows)
                           : store_byte_tile(out, stride, bytes, left, valid, rows);
        } else {
            UNROLLED_FOR (i, 4) store_integers((int32_t *)(out[i % rows] + i / rows * stride), sums[i]);
        }
        UNROLLED_FOR (r, rows) out[r] += 4 / rows * stride;
    }
}

ALWAYS_INLINE void sum_piece(const DepthwisePiece *piece, const bool has_bytes, const int rows) {
    const Int kernel = piece->stage->columns.kernel;
    const int three_rows = has_bytes ? 1 : 2;
    for (Int channel = piece->channels.begin; channel < piece->channels.end; channel += LANES) {
        if (kernel == 3 && piece->word_rows == three_rows) {
            sum_vector(piece, channel, has_bytes, rows, 3, three_rows);
        } else if (kernel == 5) {
            sum_vector(piece, channel, has_bytes, rows, 5, 0);
        } else {
            sum_vector(piece, channel, has_bytes, rows, 0, 0);
        }
    }
}

NEVER_INLINE void sum_two_rows_of_bytes(const DepthwisePiece *piece) { sum_piece(piece, true, 2); }
NEVER_INLINE void sum_one_row_of_bytes(const DepthwisePiece *piece) { sum_piece(piece, true, 1); }
NEVER_INLINE void sum_two_rows_of_shorts(const DepthwisePiece *piece) { sum_piece(piece, false, 2); }
NEVER_INLINE void sum_one_row_of_shorts(const DepthwisePiece *piece) { sum_piece(piece, false, 1); }

// A 3x3 window of shorts slides along the input itself, and each column is interleaved in registers as it is reached.

#ifndef HAS_BYTE_PAIRS
// Lane i has two shorts: low[i] and high[i].
ALWAYS_INLINE Bits load_byte_pairs(const uint8_t *low, const uint8_t *high) {
    return load_bytes(low) | load_bytes(high) << 16;
}

ALWAYS_INLINE Bits short_products(Bits a, Bits b) { return (Bits)dot_shorts((Vec){0}, (Vec)a, (Vec)b); }
#endif

ALWAYS_INLINE bool window_slides(const Stage *stage) {
    const IntegerLayer *layer = &stage->layer->integers;
    return layer->rows_per_word == 2 && stage->rows.kernel == 3 && stage->columns.kernel == 3 &&
           stage->columns.dilation == 1 && stage->columns.stride * layer->rows_at_once == 2 &&
           stage->channels % LANES == 0;
}

enum { HELD_WEIGHTS = REGISTERS > 16 ? 2 * 3 * 2 : 6 };

// One vector of channels.
typedef struct {
    const uint8_t *rows[4];
    Int offset, pixel_bytes, row_bytes;  // of the next column, which may lie in the padding
    const int32_t *weights;
    Bits held[2 * 3 * 2];  // the first few weights
    Bits padding, words[2];
} SlidingWindow;

ALWAYS_INLINE void take_column(SlidingWindow *window, const int rows) {
    const Int offset = window->offset;
    if (__builtin_expect((uint64_t)offset < (uint64_t)window->row_bytes, 1)) {
        window->words[0] = load_byte_pairs(window->rows[0] + offset, window->rows[1] + offset);
        window->words[1] = rows == 2 ? load_byte_pairs(window->rows[2] + offset, window->rows[3] + offset)
                                     : load_bytes(window->rows[2] + offset);
    } else {
        window->words[0] = window->words[1] = window->padding;
    }
    window->offset += window->pixel_bytes;
}

// sums = earlier + the products of the present column by this column of the weights. NULL stands for zeros.
ALWAYS_INLINE void add_column(const SlidingWindow *window, Bits *sums, const Bits *earlier, int column,
                              const int rows) {
    UNROLLED_FOR (r, rows) {
        Bits products[2];
        UNROLLED_FOR (y, 2) {
            const int i = (y * 3 + column) * rows + r;
            const Bits factors = i < HELD_WEIGHTS ? window->held[i] : load_integers(window->weights + i * LANES);
            products[y] = short_products(window->words[y], factors);
        }
        sums[r] = (Bits)in_order((Vec)(earlier ? products[0] + products[1] + earlier[r] : products[0] + products[1]));
    }
}

// Two rows have a stride of 1, and one row has a stride of 2.
ALWAYS_INLINE void slide_window(const DepthwisePiece *piece, const int rows) {
    const uint8_t *const *sources = piece->sources;
    const Stage *stage = piece->stage;
    const Int first = window_reach(&stage->columns, piece->outputs).begin * stage->channels;
    const Int count = range_size(piece->outputs), stride = piece->out_stride;
    const Int to_second = rows == 2 ? piece->out[1] - piece->out[0] : 0;
    SlidingWindow window = {{sources[0], sources[2], sources[4], sources[6]},
                            .pixel_bytes = stage->channels,
                            .row_bytes = stage->columns.size * stage->channels,
                            .weights = (const int32_t *)stage->weight + piece->channels.begin * 2 * 3 * rows,
                            .padding = (Bits){0} + piece->padding};
    for (Int channel = piece->channels.begin; channel < piece->channels.end; channel += LANES) {
        uint8_t *out = piece->out[0] + (channel - piece->channels.begin) * sizeof(int32_t);
        Bits one[2], two[2], sums[2];  // of windows that have this many of their columns, and all
        UNROLLED_FOR (i, min_int(HELD_WEIGHTS, 2 * 3 * rows))
            window.held[i] = load_integers(window.weights + i * LANES);
        window.offset = first + channel;
        take_column(&window, rows);
        add_column(&window, one, NULL, 0, rows);
        if (rows == 2) {
            take_column(&window, rows);
            add_column(&window, two, one, 1, rows);
            add_column(&window, one, NULL, 0, rows);
        }
        for (Int left = count; left; left--, out += stride) {
            if (rows == 1) take_column(&window, rows), add_column(&window, two, one, 1, rows);
            take_column(&window, rows);
            add_column(&window, sums, two, 2, rows);
            UNROLLED_FOR (r, rows) store_integers((int32_t *)(out + r * to_second), sums[r]);
            if (rows == 2) add_column(&window, two, one, 1, rows);
            add_column(&window, one, NULL, 0, rows);
        }
        window.weights += 2 * 3 * rows * LANES;
    }
}

NEVER_INLINE void slide_over_piece(const DepthwisePiece *piece) {
    piece->stage->columns.stride == 1 ? slide_window(piece, 2) : slide_window(piece, 1);
}

// Write the piece's output. `pixel` starts its first row, and `sums` has room for `rows_at_once` rows of
// `most_columns`.
static void finish_piece(DepthwisePiece *piece, const ByteEpilogue *epilogue, Int pixel, Int rows, int32_t *sums,
                         Int most_columns) {
    const Stage *stage = piece->stage;
    const IntegerLayer *layer = &stage->layer->integers;
    const Int sums_stride = round_up(range_size(piece->channels), LANES);
    const bool is_plain =
        !window_slides(stage) && epilogue->step_count && is_plain_step(epilogue->steps) && rows == layer->rows_at_once;
    Range pixels[2];
    for (Int r = 0; r < layer->rows_at_once; r++, pixel += stage->columns.out_size) {
        pixels[r] = (Range){pixel + piece->outputs.begin, pixel + piece->outputs.end};
        piece->out[r] = is_plain ? output_block(epilogue->band, pixels[r], piece->channels).out
                                 : (uint8_t *)(sums + r * most_columns * sums_stride);
    }
    piece->in_registers = is_plain ? epilogue : NULL;
    piece->out_stride = is_plain ? stage->channels : sums_stride * sizeof(int32_t);
    if (window_slides(stage)) {
        slide_over_piece(piece);
    } else if (layer->rows_per_word == 4) {
        layer->rows_at_once == 2 ? sum_two_rows_of_bytes(piece) : sum_one_row_of_bytes(piece);
    } else {
        layer->rows_at_once == 2 ? sum_two_rows_of_shorts(piece) : sum_one_row_of_shorts(piece);
    }
    for (Int r = 0; r < rows; r++) {
        if (is_plain) {
            run_steps(epilogue, 1, output_block(epilogue->band, pixels[r], piece->channels));
        } else {
            finish_sums(epilogue, (const int32_t *)piece->out[r], sums_stride, pixels[r], piece->channels);
        }
    }
}

NEVER_INLINE void interleave_piece(const DepthwisePiece *piece, Int word_row) {
    const uint8_t *const *sources = piece->sources + 4 * word_row;
    const int32_t padding = piece->padding;
    int32_t *words = piece->words + word_row * piece->word_row_stride;
    const Stage *stage = piece->stage;
    const Int channels = range_size(piece->channels), stride = stage->channels;
    const Range reach = window_reach(&stage->columns, piece->outputs);
    const Int begin = clamp_int(0, reach.begin, reach.end), end = clamp_int(stage->columns.size, begin, reach.end);
    for (Int i = 0; i < (begin - reach.begin) * channels; i += LANES) store_integers(words + i, (Bits){0} + padding);
    words += (begin - reach.begin) * channels;
    const Int run = channels == stride ? end - begin : 1;
    for (Int x = begin; x < end; x += run, words += run * channels)
        interleave_rows((uint8_t *)words, sources, x * stride + piece->channels.begin, run * channels);
    for (Int i = 0; i < (reach.end - end) * channels; i += LANES) store_integers(words + i, (Bits){0} + padding);
}

// The four sources of each row of words, for the output rows from y on. Shorts have a zero byte between two rows.
static void list_sources(const Band *band, const uint8_t **sources, Int word_rows, Range outputs,
                         const uint8_t *padding) {
    const Window *rows = &band->stage->rows;
    const Range reach = window_reach(rows, outputs);
    const Int spacing = 4 / band->stage->layer->integers.rows_per_word;
    for (Int i = 0, y = reach.begin; i < 4 * word_rows; i += spacing, y += rows->dilation) {
        sources[i] = y >= 0 && y < min_int(rows->size, reach.end) ? row_at(&band->x, y) : padding;
        if (spacing == 2) sources[i + 1] = NULL;
    }
}

static void u8_depthwise(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Call *call = stage->call;
    const IntegerLayer *layer = &stage->layer->integers;
    const Range channels = byte_band_channels(band);
    const Int width = stage->columns.out_size, row_bytes = stage->columns.size * stage->channels;
    const bool slides = window_slides(stage);
    const Int most_channels =
        min_int(range_size(channels),
                round_up(even_slice(range_size(channels), slides ? MOST_SLIDING_CHANNELS : MOST_DEPTHWISE_CHANNELS),
                         BYTE_LANES));
    // Neighbouring pieces both interleave the columns that their windows share, so a piece is no narrower than a
    // window.
    const Int inputs =
        max_int((slides ? SLIDING_SUMS : DEPTHWISE_WORDS) / most_channels, 2 * window_extent(&stage->columns));
    const Int most_columns = round_up(even_slice(width, ceil_div(inputs, stage->columns.stride)), 4);
    DepthwisePiece piece = {stage, .word_rows = ceil_div(stage->rows.kernel, layer->rows_per_word)};
    piece.word_row_stride =
        round_up(range_size(window_reach(&stage->columns, (Range){0, most_columns})) * most_channels, LANES) +
        BYTE_LANES;
    piece.words =
        take(call, workspace, (Int)fmin((double)piece.word_rows * piece.word_row_stride, 0x1p56) * sizeof(int32_t));
    int32_t *sums = take(call, workspace, 2 * most_columns * round_up(most_channels, LANES) * sizeof(int32_t));
    const uint8_t **sources = take(call, workspace, 4 * piece.word_rows * sizeof *sources);
    uint8_t *padding = take(call, workspace, row_bytes);
    ByteEpilogue epilogue;
    if (!piece.words || !sums || !sources || !padding || !prepare_byte_epilogue(&epilogue, band, channels, workspace))
        return;

    // Rows past a window's end have no weights, so only the image's own padding needs a value.
    const uint8_t zero_point = zero_point_of(call, layer->input);
    piece.sources = sources;
    piece.padding = zero_point * (layer->rows_per_word == 4 ? 0x01010101u : 0x00010001u);
    const Range reach = window_reach(&stage->rows, band->rows);
    if (reach.begin < 0 || reach.end > stage->rows.size) fill_bytes(padding, zero_point, row_bytes);

    for (Int y = band->rows.begin; y < band->rows.end && !must_stop(call, workspace); y += layer->rows_at_once) {
        const Int rows = min_int(layer->rows_at_once, band->rows.end - y), pixel = (y - band->rows.begin) * width;
        list_sources(band, sources, piece.word_rows, (Range){y, y + rows}, padding);
        for (Int x = 0; x < width; x += most_columns) {
            piece.outputs = (Range){x, min_int(width, x + most_columns)};
            for (Int channel = channels.begin; channel < channels.end; channel += most_channels) {
                piece.channels = (Range){channel, min_int(channels.end, channel + most_channels)};
                for (Int i = 0; !slides && i < piece.word_rows; i++) interleave_piece(&piece, i);
                finish_piece(&piece, &epilogue, pixel, rows, sums, most_columns);
            }
        }
        finish_floats(&epilogue, (Range){pixel, pixel + rows * width}, workspace);
    }
}
