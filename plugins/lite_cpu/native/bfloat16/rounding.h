// Turning floats into the operands of a product: words of two bfloat16.
//
// With two `parts`, a float is split into a high and a low bfloat16, whose sum has 16 significant bits. The product of
// the low parts is left out. So an infinity goes in the low part, where it never meets the other factor's low part,
// which may be zero or of the wrong sign.

typedef uint32_t Word __attribute__((may_alias));

// Each word holds a lane of `first`, and then that of `second`.
ALWAYS_INLINE Vec round_in_pairs(Vec first, Vec second) {
    const Bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (Vec)_mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16),
                                         (__m512i)round_in_order(first, second));
}

// Two vectors of words, taken from `first` and `second` in turn.
ALWAYS_INLINE void store_interleaved(Word *target, Vec first, Vec second) {
    const Bits lower = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    store((float *)target, _mm512_permutex2var_ps(first, (__m512i)lower, second));
    store((float *)target + LANES, _mm512_permutex2var_ps(first, (__m512i)(lower + LANES / 2), second));
}

ALWAYS_INLINE Vec high_part(Vec x) {
    const float largest = 0x1.fep127f;
    Bits is_huge = ~(absolute(x) <= largest);
    if (__builtin_expect(any_lane(is_huge), 0))
        x = choose(is_huge, with_sign_of(choose(absolute(x) < INFINITY, splat(largest), splat(1)), x), x);
    return (Vec)(((UnsignedBits)x + 0x8000) & 0xffff0000);
}

// `round` is `round_in_order` or `round_in_pairs`.
ALWAYS_INLINE void store_parts(Word *target, Int low, Vec first, Vec second, Vec (*round)(Vec, Vec), const Int parts) {
    if (parts == 1) {
        store((float *)target, round(first, second));
        return;
    }
    Vec first_high = high_part(first), second_high = high_part(second);
    store((float *)target, round(first_high, second_high));
    store((float *)target + low, round(first - first_high, second - second_high));
}

// A vector from `source[i]` on, with zeros from `source[count]` on.
ALWAYS_INLINE Vec load_before(const float *source, Int i, Int count) {
    return i < count ? load_masked(source + i, first_lanes(min_int(LANES, count - i))) : splat(0);
}

// Rows of A. The low parts lie `low` words after the high ones.
typedef struct {
    Word *data;
    Int stride, low, parts;
} RoundedRows;

// Room for whole blocks of rows, whose results are dropped, and for whole vectors.
static RoundedRows take_rows(const Call *call, Workspace *workspace, double words, Int stride, Int parts) {
    Int low = round_up(fmin(words + (double)BLOCK_ROWS / 2 * stride, 0x1p56), CACHE_LINE) + CACHE_LINE / 4;
    return (RoundedRows){take(call, workspace, parts * low * sizeof(Word)), stride, low, parts};
}

// Rows whose stride is a large power of two would all fall into a few sets of the cache.
ALWAYS_INLINE Int skewed_stride(Int words) { return words % 64 ? words : words + CACHE_LINE / sizeof(Word); }

ALWAYS_INLINE void round_rows_to(RoundedRows target, Int words, const float *source, Int source_stride, Int rows,
                                 Int count, const Int parts) {
    for (Int row = 0; row < rows; row++, source += source_stride, target.data += target.stride) {
        Int word = 0;
        for (; 2 * (word + LANES) <= count; word += LANES)
            store_parts(target.data + word, target.low, load(source + 2 * word), load(source + 2 * word + LANES),
                        round_in_order, parts);
        for (; word < words; word += LANES)
            store_parts(target.data + word, target.low, load_before(source, 2 * word, count),
                        load_before(source, 2 * word + LANES, count), round_in_order, parts);
    }
}

// Round `count` floats of each row, and add zeros up to `words`. More zeros may follow, to fill the last vector.
NEVER_INLINE void round_rows(RoundedRows target, Int words, const float *source, Int source_stride, Int rows,
                             Int count) {
    if (source_stride == count && 2 * target.stride == count) count *= rows, words *= rows, rows = 1;
    if (target.parts == 1) {
        round_rows_to(target, words, source, source_stride, rows, count, 1);
    } else {
        round_rows_to(target, words, source, source_stride, rows, count, 2);
    }
}

// The same for rows that are stored as bfloat16.
NEVER_INLINE void copy_rows(RoundedRows target, Int words, const uint16_t *source, Int source_stride, Int rows,
                            Int count) {
    if (source_stride == count && 2 * target.stride == count) count *= rows, words *= rows, rows = 1;
    const Int whole = count / (2 * LANES) * LANES;
    const __mmask32 rest = (1u << (count - 2 * whole)) - 1;
    for (Int row = 0; row < rows; row++, source += source_stride, target.data += target.stride) {
        for (Int word = 0; word < whole; word += LANES)
            _mm512_storeu_si512(target.data + word, _mm512_loadu_si512(source + 2 * word));
        if (whole < words) _mm512_storeu_si512(target.data + whole, _mm512_maskz_loadu_epi16(rest, source + 2 * whole));
    }
}

// A matrix that is given at run time, and is to be packed as B.
typedef struct {
    const float *data;
    Int depth, columns, depth_stride, column_stride;  // one of the strides is 1
} MatrixB;

ALWAYS_INLINE Int panel_words(Int depth_words, Int parts) { return depth_words * parts * BFLOAT16_PANEL; }

static void pack_from_rows(Word *panel, Int depth_words, const MatrixB *b, Int first, Int parts) {
    for (Int k = 0; k < 2 * depth_words; k += 2, panel += parts * BFLOAT16_PANEL) {
        const Int even = k < b->depth ? b->columns : 0, odd = k + 1 < b->depth ? b->columns : 0;
        UNROLLED_FOR (v, BFLOAT16_PANEL / LANES) {
            Int column = first + v * LANES, element = k * b->depth_stride;
            store_parts(panel + v * LANES, BFLOAT16_PANEL, load_before(b->data, element + column, element + even),
                        load_before(b->data, element + b->depth_stride + column, element + b->depth_stride + odd),
                        round_in_pairs, parts);
        }
    }
}

static void pack_from_columns(Word *panel, Int depth_words, const MatrixB *b, Int first, Int parts) {
    enum { SLICE = 64 };
    _Alignas(CACHE_LINE) Word words[2][BFLOAT16_PANEL][SLICE];
    const Int columns = min_int(BFLOAT16_PANEL, b->columns - first), stride = parts * BFLOAT16_PANEL;
    if (columns < BFLOAT16_PANEL) memset(panel, 0, panel_words(depth_words, parts) * sizeof(Word));
    for (Int word = 0; word < depth_words; word += SLICE) {
        Int count = min_int(SLICE, depth_words - word), floats = clamp_int(b->depth - 2 * word, 0, 2 * count);
        round_rows((RoundedRows){(Word *)words, SLICE, BFLOAT16_PANEL * SLICE, parts}, count,
                   b->data + first * b->column_stride + 2 * word, b->column_stride, columns, floats);
        for (Int part = 0; part < parts; part++)
            transpose_words(panel + word * stride + part * BFLOAT16_PANEL, stride, words[part], SLICE, columns, count);
    }
}

// Pack B as bfloat16.h describes, with zeros up to `depth_words` and to the end of the last panel.
static void pack_panels(Word *panels, Int depth_words, const MatrixB *b, Int parts) {
    for (Int first = 0; first < b->columns; first += BFLOAT16_PANEL, panels += panel_words(depth_words, parts))
        (b->column_stride == 1 ? pack_from_rows : pack_from_columns)(panels, depth_words, b, first, parts);
}
