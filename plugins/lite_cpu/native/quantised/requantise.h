// The steps that give bytes. Each runs over a block of a layer's output that is in the first-level cache.

ALWAYS_INLINE Bits load_integers(const int32_t *source) { return (Bits)load((const float *)source); }
ALWAYS_INLINE void store_integers(int32_t *target, Bits x) { store((float *)target, (Vec)x); }
ALWAYS_INLINE Vec as_floats(Bits x) { return __builtin_convertvector(x, Vec); }
ALWAYS_INLINE Bits wrapping_sum(Bits a, Bits b) { return (Bits)((UnsignedBits)a + (UnsignedBits)b); }

// Rounding this to even rounds x's halves away from zero. A half moves by its last bit, and nothing moves past one.
ALWAYS_INLINE Vec off_halves(Vec x) { return (Vec)((Bits)x | 1); }

// For each channel, an integer x stands for (x + correction) * multiplier + offset.
typedef struct {
    int32_t *corrections;
    float *multipliers, *offsets;
} ChannelTerms;

ALWAYS_INLINE ChannelTerms terms_from(ChannelTerms terms, Int channel) {
    return (ChannelTerms){terms.corrections + channel, terms.multipliers + channel, terms.offsets + channel};
}

// A Requantisation with its scales read. It computes in multiples of the output's scale.
typedef struct {
    const uint8_t *table, *residual;
    float factor;                                   // from real values to those multiples
    float multiplier, residual_multiplier, offset;  // of the bytes that it reads; the offset is for both zero points
    float swish_slope;                              // 0 without hard swish
    float highest;                                  // the greatest result, less the zero point
    uint8_t zero_point, least;
    bool ties_away;
} Step;

// Some pixels by some channels of the output. `element` is the first one's place in the layer's whole output.
typedef struct {
    uint8_t *out;
    Int element, rows, columns, stride;
} OutputBlock;

enum { FROM_SUMS, FROM_BYTES, FROM_BYTES_BY_CHANNEL };

typedef struct {
    OutputBlock block;
    const Step *step;
    const void *x;  // bytes lie as the output does
    Int sums_stride;
    ChannelTerms terms;
} StepArgs;

// `columns` columns from `column` on, which take up to `vectors` vectors. Four vectors of floats make one of bytes, so
// a narrow block takes several rows at once.
ALWAYS_INLINE void requantise_columns(const StepArgs *args, Int column, Int columns, const int vectors,
                                      const int source, const bool has_residual, const bool is_plain) {
    const Step *step = args->step;
    const Int stride = args->block.stride, x_stride = source == FROM_SUMS ? args->sums_stride * FLOAT_BYTES : stride;
    const uint8_t *x = (const uint8_t *)args->x + column * (source == FROM_SUMS ? FLOAT_BYTES : 1);
    const uint8_t *residual = has_residual ? step->residual + args->block.element + column : NULL;
    uint8_t *out = args->block.out + column;
    Bits corrections[4];
    Vec multipliers[4], offsets[4];
    UNROLLED_FOR (v, vectors) {
        Int channel = column + v * LANES;
        if (source != FROM_BYTES) corrections[v] = load_integers(args->terms.corrections + channel);
        multipliers[v] = source == FROM_BYTES ? splat(step->multiplier) : load(args->terms.multipliers + channel);
        offsets[v] = source == FROM_BYTES ? splat(step->offset) : load(args->terms.offsets + channel);
    }
    const Vec residual_multiplier = splat(step->residual_multiplier), highest = splat(step->highest);
    const Vec slope = splat(step->swish_slope), half = splat(0.5f);
    const Bytes zero_point = splat_short(step->zero_point), least = splat_byte(step->least);
    const bool has_swish = !is_plain && step->swish_slope, ties_away = !is_plain && step->ties_away;
    const int height = 4 / vectors;
    for (Int left = args->block.rows; left > 0; left -= height) {
        Vec y[4];
        UNROLLED_FOR (i, 4) {
            const int r = i / vectors, v = i % vectors;
            const Int row = r < left ? r : 0;
            Bits whole = source == FROM_SUMS ? load_integers((const int32_t *)(x + row * x_stride) + v * LANES)
                                             : load_widened(x + row * x_stride, v, columns);
            if (source != FROM_BYTES) whole = wrapping_sum(whole, corrections[v]);
            y[i] = multiply_add(as_floats(whole), multipliers[v], offsets[v]);
            if (has_residual)
                y[i] = multiply_add(as_floats(load_widened(residual + row * stride, v, columns)), residual_multiplier,
                                    y[i]);
            if (has_swish) y[i] *= within(y[i] * slope, half) + half;
            y[i] = at_most(y[i], highest);
            if (ties_away) y[i] = off_halves(y[i]);
        }
        Bytes bytes = larger_bytes(rounded_bytes(y, zero_point), least);
        UNROLLED_FOR (r, height)
            if (r < left) store_some_bytes(out + r * stride, bytes, r * vectors * LANES, columns);
        x += height * x_stride, out += height * stride;
        if (has_residual) residual += height * stride;
    }
}

ALWAYS_INLINE void requantise_block(const StepArgs *args, const int source, const bool has_residual,
                                    const bool is_plain) {
    Int column = 0;
    for (; column + BYTE_LANES <= args->block.columns; column += BYTE_LANES)
        requantise_columns(args, column, BYTE_LANES, 4, source, has_residual, is_plain);
    for (; column + LANES < args->block.columns; column += 2 * LANES)
        requantise_columns(args, column, min_int(2 * LANES, args->block.columns - column), 2, source, has_residual,
                           is_plain);
    if (column < args->block.columns)
        requantise_columns(args, column, min_int(LANES, args->block.columns - column), 1, source, has_residual,
                           is_plain);
}

// The two usual steps have loops without tests: a layer's own, and a residual sum.
NEVER_INLINE void requantise_sums(const StepArgs *args) {
    if (args->step->residual || args->step->swish_slope || args->step->ties_away) {
        requantise_block(args, FROM_SUMS, args->step->residual, false);
    } else {
        requantise_block(args, FROM_SUMS, false, true);
    }
}

NEVER_INLINE void add_bytes(const StepArgs *args) {
    if (args->step->ties_away) {
        requantise_block(args, FROM_BYTES, true, false);
    } else {
        requantise_block(args, FROM_BYTES, true, true);
    }
}

NEVER_INLINE void requantise_channels(const StepArgs *args) {
    requantise_block(args, FROM_BYTES_BY_CHANNEL, args->step->residual, false);
}

static void step_on_rows(const Step *step, const uint8_t *x, OutputBlock block) {
    if (!step->table) {
        add_bytes(&(StepArgs){block, step, x});
        return;
    }
    for (Int row = 0; row < block.rows; row++)
        look_up_bytes(block.out + row * block.stride, x + row * block.stride, block.columns, step->table);
}

// A lookup or a residual sum, of bytes that lie as the output does. They may be the output itself.
static void step_on_bytes(const Step *step, const uint8_t *x, OutputBlock block) {
    if (block.columns != block.stride) {
        step_on_rows(step, x, block);
        return;
    }
    Int count = block.rows * block.columns, whole = count / BYTE_LANES * BYTE_LANES;  // so that vectors are full
    step_on_rows(step, x, (OutputBlock){block.out, block.element, whole / BYTE_LANES, BYTE_LANES, BYTE_LANES});
    if (whole < count)
        step_on_rows(step, x + whole, (OutputBlock){block.out + whole, block.element + whole, 1, count - whole});
}

// x / divisor. Multiplying by the reciprocal and correcting by the remainder is faster than dividing.
ALWAYS_INLINE Vec quotient(Vec x, float divisor, float reciprocal) {
#ifdef HAS_FMA
    if (fabsf(divisor) > 0x1p-60f && fabsf(divisor) < 0x1p60f) {
        x = within(x, splat(fabsf(divisor) * 0x1p10f));  // infinity has no remainder, and a byte saturates before this
        Vec estimate = x * reciprocal;
        return multiply_add(multiply_add(estimate, splat(-divisor), x), splat(reciprocal), estimate);
    }
#endif
    return x / divisor;
}

// The op `quantise`, exactly.
NEVER_INLINE void quantise_floats(const Call *call, const Requantisation *how, uint8_t *out, const float *x,
                                  Int count) {
    const float scale = *floats_at(call, how->output.scale), reciprocal = 1 / scale;
    const Int zero = *(const uint8_t *)pointer_at(call, how->output.zero_point);
    const bool multiplies = how->multiplies, ties_away = how->ties_away;
    const Vec highest = splat(how->greatest - zero);
    const Bytes zero_point = splat_short(zero), least = splat_byte(how->least);
    float last[BYTE_LANES] = {0};
    if (count % BYTE_LANES) copy_floats(last, x + count / BYTE_LANES * BYTE_LANES, count % BYTE_LANES);
    for (Int i = 0; i < count; i += BYTE_LANES) {
        const float *source = i + BYTE_LANES <= count ? x + i : last;
        Vec y[4];
        UNROLLED_FOR (v, 4) {
            y[v] =
                multiplies ? load(source + v * LANES) * scale : quotient(load(source + v * LANES), scale, reciprocal);
            y[v] = at_most(y[v], highest);
            if (ties_away) y[v] = off_halves(y[v]);
        }
        store_some_bytes(out + i, larger_bytes(rounded_bytes(y, zero_point), least), 0, count - i);
    }
}
