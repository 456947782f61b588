// The steps that give bytes. Each runs over a block of a layer's output that is in the first-level cache.

ALWAYS_INLINE Bits load_integers(const int32_t *source) { return (Bits)load((const float *)source); }
ALWAYS_INLINE void store_integers(int32_t *target, Bits x) { store((float *)target, (Vec)x); }
ALWAYS_INLINE Vec as_floats(Bits x) { return __builtin_convertvector(x, Vec); }
ALWAYS_INLINE Bits wrapping_sum(Bits a, Bits b) { return (Bits)((UnsignedBits)a + (UnsignedBits)b); }

// A layer writes a strip of its channels at a time, and their rows lie too far apart for the processor to fetch ahead.
ALWAYS_INLINE void prefetch_ahead(const void *data, Int bytes) {
    __builtin_prefetch((const void *)((uintptr_t)data + bytes), 0, 2);
}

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
    bool is_bare;  // whether it is linear, rounds to even, and needs no correction and no bounds but a byte's
} Step;

ALWAYS_INLINE bool is_plain_step(const Step *step) { return !(step->residual || step->swish_slope || step->ties_away); }

// Some pixels by some channels of the output. `element` is the first one's place in the layer's whole output.
typedef struct {
    uint8_t *out;
    Int element, rows, columns, stride;
} OutputBlock;

enum { FROM_SUMS, FROM_BYTES, FROM_BYTES_BY_CHANNEL };

// How much a loop does. A plain one has neither hard swish nor halves that round away from zero.
enum { BARE, PLAIN, GENERAL };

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
                                      const int source, const bool has_residual, const int form) {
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
    const bool has_swish = form == GENERAL && step->swish_slope, ties_away = form == GENERAL && step->ties_away;
    const int height = 4 / vectors;
    for (Int left = args->block.rows; left > 0; left -= height) {
        if (source == FROM_SUMS && vectors == 4) prefetch_ahead(out, CACHE_LINE);
        Vec y[4];
        UNROLLED_FOR (i, 4) {
            const int r = i / vectors, v = i % vectors;
            const Int row = r < left ? r : 0;
            Bits whole = source == FROM_SUMS ? load_integers((const int32_t *)(x + row * x_stride) + v * LANES)
                                             : load_widened(x + row * x_stride, v, columns);
            if (source != FROM_BYTES && form != BARE) whole = wrapping_sum(whole, corrections[v]);
            y[i] = multiply_add(as_floats(whole), multipliers[v], offsets[v]);
            if (has_residual)
                y[i] = multiply_add(as_floats(load_widened(residual + row * stride, v, columns)), residual_multiplier,
                                    y[i]);
            if (has_swish) y[i] *= within(y[i] * slope, half) + half;
            if (form != BARE) y[i] = at_most(y[i], highest);
            if (ties_away) y[i] = off_halves(y[i]);
        }
        Bytes bytes = rounded_bytes(y, zero_point);
        if (form != BARE) bytes = larger_bytes(bytes, least);
        UNROLLED_FOR (r, height)
            if (r < left) store_some_bytes(out + r * stride, bytes, r * vectors * LANES, columns);
        x += height * x_stride, out += height * stride;
        if (has_residual) residual += height * stride;
    }
}

ALWAYS_INLINE void requantise_block(const StepArgs *args, const int source, const bool has_residual, const int form) {
    Int column = 0;
    for (; column + BYTE_LANES <= args->block.columns; column += BYTE_LANES) {
        if (form == PLAIN && args->step->is_bare) {
            requantise_columns(args, column, BYTE_LANES, 4, source, has_residual, BARE);
        } else {
            requantise_columns(args, column, BYTE_LANES, 4, source, has_residual, form);
        }
    }
    Int left = args->block.columns - column;
    if (left >= 2 * LANES) {
        requantise_columns(args, column, 2 * LANES, 2, source, has_residual, form);
        column += 2 * LANES, left -= 2 * LANES;
    }
    if (left > LANES) {
        requantise_columns(args, column, left, 2, source, has_residual, form);
    } else if (left == LANES && form == PLAIN) {
        requantise_columns(args, column, LANES, 1, source, has_residual, form);
    } else if (left) {
        requantise_columns(args, column, left, 1, source, has_residual, form);
    }
}

// The usual steps have loops without tests.
NEVER_INLINE void requantise_sums(const StepArgs *args) {
    if (is_plain_step(args->step)) {
        requantise_block(args, FROM_SUMS, false, PLAIN);
    } else {
        requantise_block(args, FROM_SUMS, args->step->residual, GENERAL);
    }
}

NEVER_INLINE void add_bytes(const StepArgs *args) {
    if (args->step->ties_away) {
        requantise_block(args, FROM_BYTES, true, GENERAL);
    } else {
        requantise_block(args, FROM_BYTES, true, PLAIN);
    }
}

// A bare step on sums and then a bare residual sum, for whole vectors of bytes. It gives what the two do in turn. But
// in between, the rows of a wide output would push each other out of the first-level cache.
NEVER_INLINE void requantise_and_add(const StepArgs *args) {
    const Step *first = args->step, *second = first + 1;
    const Int stride = args->block.stride, sums_stride = args->sums_stride;
    const Vec lowest = splat(-first->zero_point), highest = splat(first->highest);
    const Vec rounder = splat(0x1.8p23f), to_byte = rounder - (float)first->zero_point;
    const Vec multiplier = splat(second->multiplier), residual_multiplier = splat(second->residual_multiplier),
              offset = splat(second->offset);
    const Bytes zero_point = splat_short(second->zero_point);
    for (Int column = 0; column < args->block.columns; column += BYTE_LANES) {
        const int32_t *sums = (const int32_t *)args->x + column;
        const uint8_t *residual = second->residual + args->block.element + column;
        uint8_t *out = args->block.out + column;
        Vec multipliers[4], offsets[4], y[4];
        UNROLLED_FOR (v, 4) {
            multipliers[v] = load(args->terms.multipliers + column + v * LANES);
            offsets[v] = load(args->terms.offsets + column + v * LANES);
        }
        for (Int left = args->block.rows; left > 0; left--, sums += sums_stride, residual += stride, out += stride) {
            prefetch_ahead(out, CACHE_LINE), prefetch_ahead(residual, CACHE_LINE);
            UNROLLED_FOR (v, 4) {
                Vec x = multiply_add(as_floats(load_integers(sums + v * LANES)), multipliers[v], offsets[v]);
                x = multiply_add(at_most(at_least(x, lowest), highest) + rounder - to_byte, multiplier, offset);
                y[v] = multiply_add(as_floats(load_bytes(residual + v * LANES)), residual_multiplier, x);
            }
            store_some_bytes(out, rounded_bytes(y, zero_point), 0, BYTE_LANES);
        }
    }
}

NEVER_INLINE void requantise_channels(const StepArgs *args) {
    if (is_plain_step(args->step)) {
        requantise_block(args, FROM_BYTES_BY_CHANNEL, false, PLAIN);
    } else {
        requantise_block(args, FROM_BYTES_BY_CHANNEL, args->step->residual, GENERAL);
    }
}

NEVER_INLINE void look_up_block(const uint8_t *table, const uint8_t *x, OutputBlock block) {
    const Int whole = block.columns / BYTE_LANES * BYTE_LANES, rest = block.columns - whole;
    uint8_t *out = block.out;
    for (Int row = 0; row < block.rows; row++, x += block.stride, out += block.stride) {
        for (Int i = 0; i < whole; i += BYTE_LANES)
            store_some_bytes(out + i, look_up_bytes(table, load_byte_vector(x + i, BYTE_LANES)), 0, BYTE_LANES);
        if (rest) store_some_bytes(out + whole, look_up_bytes(table, load_byte_vector(x + whole, rest)), 0, rest);
    }
}

static void step_on_rows(const Step *step, const uint8_t *x, OutputBlock block) {
    step->table ? look_up_block(step->table, x, block) : add_bytes(&(StepArgs){block, step, x});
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
        // Infinity has no remainder, and a byte saturates before this bound. Unlike `within`, these keep NaN.
        const Vec bound = splat(fabsf(divisor) * 0x1p10f);
        x = at_most(at_least(x, -bound), bound);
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
        UNROLLED_FOR (line, BYTE_LANES * FLOAT_BYTES / CACHE_LINE) prefetch_ahead(x + i, 8192 + line * CACHE_LINE);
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
