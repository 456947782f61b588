// Depthwise convolution of bytes. A dot product adds up the elements of a 32-bit word, so the input is first
// interleaved: a word holds one column and channel of `rows_per_word` rows, as four bytes or two shorts. The same words
// serve two output rows if they have room for both windows, and `rows_at_once` is then 2.
//
// Weights are words too, packed as [vector of channels][word of rows][column][output row][lane].

enum { DEPTHWISE_TILE = REGISTERS > 16 ? 7 : 4, MOST_DEPTHWISE_CHANNELS = 256, DEPTHWISE_WORDS = 2048 };

// A piece of `rows_at_once` output rows, small enough for its words and sums to stay in the first-level cache.
typedef struct {
    const Stage *stage;
    Range outputs, channels;
    int32_t *words, *sums;  // [word of rows][column][channel] and [output row][column][channel]
    Int word_rows, word_row_stride;
    Int sums_stride, sums_row_stride;
} DepthwisePiece;

ALWAYS_INLINE void sum_piece(const DepthwisePiece *piece, const int rows, const bool has_bytes) {
    const Window *columns = &piece->stage->columns;
    const Int channels = range_size(piece->channels), kernel = columns->kernel, word_rows = piece->word_rows;
    const Int pixel_step = columns->stride * channels, tap_step = columns->dilation * channels;
    const Int width = range_size(piece->outputs), sums_stride = piece->sums_stride,
              sums_row_stride = piece->sums_row_stride;
    const Int vector_weights = word_rows * kernel * rows * LANES, word_row_stride = piece->word_row_stride;
    const int32_t *weights = (const int32_t *)piece->stage->weight + piece->channels.begin / LANES * vector_weights;
    for (Int channel = 0; channel < channels; channel += LANES, weights += vector_weights) {
        const int32_t *words = piece->words + channel;
        int32_t *out = piece->sums + channel;
        for (Int x = 0; x < width; x += DEPTHWISE_TILE, words += DEPTHWISE_TILE * pixel_step) {
            Bits sums[DEPTHWISE_TILE][2];
            UNROLLED_FOR (i, DEPTHWISE_TILE)
                UNROLLED_FOR (r, rows) sums[i][r] = (Bits){0};
            const int32_t *weight = weights, *tap = words, *row = words;
            for (Int left = word_rows * kernel, column = 0; left; left--, weight += rows * LANES) {
                Bits factors[2];
                UNROLLED_FOR (r, rows) factors[r] = load_integers(weight + r * LANES);
                UNROLLED_FOR (i, DEPTHWISE_TILE) {
                    Bits word = load_integers(tap + i * pixel_step);
                    UNROLLED_FOR (r, rows)
                        sums[i][r] = has_bytes ? dot_bytes(sums[i][r], word, factors[r])
                                               : (Bits)dot_shorts((Vec)sums[i][r], (Vec)word, (Vec)factors[r]);
                }
                tap += tap_step;
                if (++column == kernel) column = 0, tap = row += word_row_stride;
            }
            UNROLLED_FOR (i, DEPTHWISE_TILE) {
                UNROLLED_FOR (r, rows) store_integers(out + r * sums_row_stride, sums[i][r]);
                out += sums_stride;
                KEEP_IN_REGISTER(out);
            }
        }
    }
}

NEVER_INLINE void sum_depthwise(const DepthwisePiece *piece) {
    const IntegerLayer *layer = &piece->stage->layer->integers;
    if (layer->rows_per_word == 4) {
        layer->rows_at_once == 2 ? sum_piece(piece, 2, true) : sum_piece(piece, 1, true);
    } else {
        layer->rows_at_once == 2 ? sum_piece(piece, 2, false) : sum_piece(piece, 1, false);
    }
}

// One row of a piece's words, from four sources as `interleave_rows` takes them.
NEVER_INLINE void interleave_piece(const DepthwisePiece *piece, int32_t *words, const uint8_t *const *sources,
                                   int32_t padding) {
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
    const Int most_channels =
        min_int(range_size(channels), round_up(even_slice(range_size(channels), MOST_DEPTHWISE_CHANNELS), BYTE_LANES));
    const Int most_columns =
        round_up(even_slice(width, ceil_div(DEPTHWISE_WORDS, most_channels * stage->columns.stride)), DEPTHWISE_TILE);
    DepthwisePiece piece = {stage, .word_rows = ceil_div(stage->rows.kernel, layer->rows_per_word),
                            .sums_stride = round_up(most_channels, LANES)};
    piece.word_row_stride =
        round_up(range_size(window_reach(&stage->columns, (Range){0, most_columns})) * most_channels, LANES) +
        BYTE_LANES;
    piece.sums_row_stride = most_columns * piece.sums_stride;
    piece.words =
        take(call, workspace, (Int)fmin((double)piece.word_rows * piece.word_row_stride, 0x1p56) * sizeof(int32_t));
    piece.sums = take(call, workspace, layer->rows_at_once * piece.sums_row_stride * sizeof(int32_t));
    const uint8_t **sources = take(call, workspace, 4 * piece.word_rows * sizeof *sources);
    uint8_t *padding = take(call, workspace, row_bytes);
    ByteEpilogue epilogue;
    if (!piece.words || !piece.sums || !sources || !padding ||
        !prepare_byte_epilogue(&epilogue, band, channels, workspace))
        return;

    // Rows past a window's end have no weights, so only the image's own padding needs a value.
    const uint8_t zero_point = zero_point_of(call, layer->input);
    const uint32_t padding_word = zero_point * (layer->rows_per_word == 4 ? 0x01010101u : 0x00010001u);
    const Range reach = window_reach(&stage->rows, band->rows);
    if (reach.begin < 0 || reach.end > stage->rows.size) fill_bytes(padding, zero_point, row_bytes);

    for (Int y = band->rows.begin; y < band->rows.end && !must_stop(call, workspace); y += layer->rows_at_once) {
        const Int rows = min_int(layer->rows_at_once, band->rows.end - y), pixel = (y - band->rows.begin) * width;
        list_sources(band, sources, piece.word_rows, (Range){y, y + rows}, padding);
        for (Int x = 0; x < width; x += most_columns) {
            piece.outputs = (Range){x, min_int(width, x + most_columns)};
            for (Int channel = channels.begin; channel < channels.end; channel += most_channels) {
                piece.channels = (Range){channel, min_int(channels.end, channel + most_channels)};
                for (Int i = 0; i < piece.word_rows; i++)
                    interleave_piece(&piece, piece.words + i * piece.word_row_stride, sources + 4 * i, padding_word);
                sum_depthwise(&piece);
                for (Int r = 0; r < rows; r++) {
                    Range pixels = {pixel + r * width + x, pixel + r * width + piece.outputs.end};
                    finish_sums(&epilogue, piece.sums + r * piece.sums_row_stride, piece.sums_stride, pixels,
                                piece.channels);
                }
            }
        }
        finish_floats(&epilogue, (Range){pixel, pixel + rows * width}, workspace);
    }
}
