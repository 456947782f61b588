// Packed weights times an input that is quantised to int8, with a scale for each block of each row.
//
// A shift and a mask make a word of weights into a "plane": the bytes or shorts that one dot product takes. Plane p
// holds values p, p + planes, p + 2 * planes and so on, and the input is stored in that order too.

typedef enum {
    DOT_BYTES,       // VNNI or Arm's dot product
    DOT_BYTE_PAIRS,  // vpmaddubsw, into sums of 16 bits. Bytes of weights would saturate it, but nibbles cannot
    DOT_SHORTS,
} Dot;

ALWAYS_INLINE Dot dot_for(const Int bits) {
#if defined(HAS_DOT_BYTES) || defined(HAS_DOT_SIGNED_BYTES)
    return DOT_BYTES;
#elif defined(HAS_DOT_BYTE_PAIRS)
    return bits < 8 ? DOT_BYTE_PAIRS : DOT_SHORTS;
#else
    return DOT_SHORTS;
#endif
}

ALWAYS_INLINE int values_per_word(const Dot dot) { return dot == DOT_SHORTS ? 2 : 4; }
ALWAYS_INLINE int planes_in_word(const int bits) { return 32 / bits / values_per_word(dot_for(bits)); }

// What is subtracted from unsigned weights so that the dot product can take them. Arm's takes signed bytes only.
ALWAYS_INLINE int weight_offset(const Int bits) {
#if defined(HAS_DOT_SIGNED_BYTES)
    if (bits == 8) return 128;
#endif
    return 0;
}

ALWAYS_INLINE Bits plane_of(UnsignedBits words, int plane, const int bits) {
    const uint32_t ones = dot_for(bits) == DOT_SHORTS ? 0x00010001 : 0x01010101;
    return (Bits)((words >> plane * bits & ones * ((1 << bits) - 1)) ^ ones * weight_offset(bits));
}

ALWAYS_INLINE Bits splat_bits(int32_t word) { return (Bits){0} + word; }

// A run's sum, with its zero point's share subtracted, is under 2^22. Added to this float's bits, it is itself a float.
#define SUM_BIAS 0x1.8p23f
enum { SUM_BIAS_BITS = 0x4b400000, LONGEST_RUN = 128, LONGEST_RUN_OF_PAIRS = 32, LONGEST_BLOCK = 256 };

ALWAYS_INLINE Bits start_run(const Run *run, const Dot dot) {
    return splat_bits(dot == DOT_BYTE_PAIRS ? 0 : run->start);
}

ALWAYS_INLINE Bits accumulate_plane(Bits sums, Bits weights, Bits input, const Dot dot) {
#if defined(HAS_DOT_BYTES)
    return dot_bytes(sums, weights, input);
#elif defined(HAS_DOT_SIGNED_BYTES)
    return dot_signed_bytes(sums, weights, input);
#elif defined(HAS_DOT_BYTE_PAIRS)
    if (dot == DOT_BYTE_PAIRS) return dot_byte_pairs(sums, weights, input);
#endif
    return (Bits)dot_shorts((Vec)sums, (Vec)weights, (Vec)input);
}

// The run's sum plus SUM_BIAS.
ALWAYS_INLINE Vec finish_run(Bits sums, const Run *run, const Dot dot) {
    if (dot != DOT_BYTE_PAIRS) return (Vec)sums;
    return dot_shorts((Vec)splat_bits(run->start), (Vec)sums, (Vec)splat_bits(0x00010001));
}

// The zero point whose share is in `Run.start`. A block's own is corrected for by its difference from this.
ALWAYS_INLINE float common_zero_point(const PackedJob *job) {
    return job->zero_points ? 1 << (job->bits - 1) : job->zero_point;
}

// Quantising

ALWAYS_INLINE void store_integers(void *target, Vec whole_numbers, const Dot dot) {
    typedef int16_t Shorts __attribute__((vector_size(LANES * 2)));
    typedef int8_t Bytes __attribute__((vector_size(LANES)));
    Bits integers = __builtin_convertvector(whole_numbers, Bits);
    Shorts shorts = __builtin_convertvector(integers, Shorts);
    Bytes bytes = LANES == 16 ? __builtin_convertvector(integers, Bytes) : __builtin_convertvector(shorts, Bytes);
    if (dot == DOT_SHORTS) memcpy(target, &shorts, sizeof shorts);
    if (dot != DOT_SHORTS) memcpy(target, &bytes, sizeof bytes);
}

// Returns the sum of the integers, which is NaN if any value was not finite.
ALWAYS_INLINE float quantise_run(char *target, const float *x, Int count, float inverse_scale, const Bits *order,
                                 const Dot dot) {
    Vec sum = splat(0);
    for (Int k = 0; k < count; k += 16) {
        Vec values[16 / LANES];
        UNROLLED_FOR (i, 16 / LANES) values[i] = load(x + k + i * LANES);
        UNROLLED_FOR (i, 16 / LANES) {
            Vec whole_numbers = round_even(look_up(values, order[i]) * inverse_scale);
            store_integers(target + (k + i * LANES) * WORD_BYTES / values_per_word(dot), whole_numbers, dot);
            sum += whole_numbers;
        }
    }
    return sum_lanes(sum);
}

// As ONNX Runtime does: the largest magnitude of a block becomes 127, and halves round to even.
ALWAYS_INLINE void quantise_row_as(const PackedJob *job, const float *x, Int row, const int bits) {
    const Dot dot = dot_for(bits);
    const int per_word = values_per_word(dot), group = 32 / bits;
    const Int block_size = job->block_size, run_size = job->run_size;
    const int32_t zero_point = (int32_t)common_zero_point(job) - weight_offset(bits);
    Bits order[16 / LANES];
    UNROLLED_FOR (i, 16)
        order[i / LANES][i % LANES] = i / group * group + i % per_word * planes_in_word(bits) + i % group / per_word;
    float padded[LONGEST_BLOCK];
    for (Int first = 0, position = row; first < job->depth; first += job->slice_depth, position += job->rows) {
        float *words = job->words + position * job->slice_words;
        Run *run = job->runs + position * job->slice_runs;
        for (Int k = first, end = min_int(job->depth, first + job->slice_depth); k < end; k += block_size) {
            const float *block = x + k;
            if (k + block_size > job->length) {
                memset(padded, 0, sizeof padded);
                block = memcpy(padded, block, (job->length - k) * FLOAT_BYTES);
            }
            Vec peaks = splat(0);
            for (Int i = 0; i < block_size; i += LANES) peaks = at_least(peaks, absolute(load(block + i)));
            const float peak = max_lanes(peaks), scale = peak / 127, inverse_scale = scale >= FLT_MIN ? 127 / peak : 0;
            for (Int i = 0; i < block_size; i += run_size, words += run_size / per_word) {
                float sum = quantise_run((char *)words, block + i, run_size, inverse_scale, order, dot);
                *run++ = isnan(sum) ? (Run){NAN} : (Run){scale, sum, SUM_BIAS_BITS - zero_point * (int32_t)sum};
            }
        }
    }
}

// One row, straight through the packed words

ALWAYS_INLINE void multiply_integer_row_as(const PackedJob *job, Int row, const Int *strips, float *out,
                                           const int bits) {
    const Dot dot = dot_for(bits);
    const int32_t *x = (const int32_t *)job->words + row * job->slice_words;
    const Run *run = job->runs + row * job->slice_runs;
    const Int run_words = job->run_size / values_per_word(dot);
    const uint32_t sign_bits = job->sign_bits;
    Cursor at[STREAMS];
    Vec totals[STREAMS];
    UNROLLED_FOR (s, STREAMS) at[s] = cursor_at(job, strips[s], 0), totals[s] = splat(0);
    for (Int block = 0; block < job->blocks; block++) {
        for (Int k = 0; k < job->block_size; k += job->run_size, run++) {
            Bits sums[STREAMS];
            UNROLLED_FOR (s, STREAMS) sums[s] = start_run(run, dot);
            for (const int32_t *end = x + run_words; x < end; x += planes_in_word(bits)) {
                UNROLLED_FOR (s, STREAMS) {
                    prefetch_ahead(at[s].words, PREFETCH_BYTES);
                    UnsignedBits words = load_words(at[s].words, sign_bits, bits);
                    at[s].words += LANES;
                    UNROLLED_FOR (p, planes_in_word(bits))
                        sums[s] = accumulate_plane(sums[s], plane_of(words, p, bits), splat_bits(x[p]), dot);
                }
            }
            UNROLLED_FOR (s, STREAMS) {
                prefetch_ahead(job->scales + (at[s].block + block) * LANES, PREFETCH_BYTES / 2);
                Vec sum = finish_run(sums[s], run, dot) - SUM_BIAS;
                if (job->zero_points)
                    sum += (common_zero_point(job) - load_zero_points(job, at[s].block + block)) * run->sum;
                totals[s] = multiply_add(sum * load_scales(job, at[s].block + block), splat(run->scale), totals[s]);
            }
        }
    }
    UNROLLED_FOR (s, STREAMS) store_strip(job, strips[s], totals[s], out);
}

// Many rows, by a widened panel. For each run, that has a row for each plane and then these

enum { ROW_SCALE, ROW_SCALED_BIAS, ROW_SCALED_ZERO_POINT, FACTOR_ROWS };

ALWAYS_INLINE void widen_integer_strip(const PackedJob *job, Int strip, Range depths, float *panel, const int bits) {
    const uint32_t sign_bits = job->sign_bits;
    const Int run_size = job->run_size, block_size = job->block_size;
    Cursor at = cursor_at(job, strip, depths.begin);
    for (Int k = depths.begin; k < depths.end; k += run_size, at.block += !(k & (block_size - 1))) {
        for (Int i = 0; i < run_size; i += 32 / bits, at.words += LANES) {
            UnsignedBits words = load_words(at.words, sign_bits, bits);
            UNROLLED_FOR (p, planes_in_word(bits)) store(panel, (Vec)plane_of(words, p, bits)), panel += PANEL_WIDTH;
        }
        // Without its last two bits, the scale times SUM_BIAS is exact, so one FMA both scales a sum and unbiases it.
        Vec scale = (Vec)((Bits)load_scales(job, at.block) & ~3);
        store(panel + ROW_SCALE * PANEL_WIDTH, scale);
        store(panel + ROW_SCALED_BIAS * PANEL_WIDTH, scale * -SUM_BIAS);
        if (job->zero_points)
            store(panel + ROW_SCALED_ZERO_POINT * PANEL_WIDTH,
                  (common_zero_point(job) - load_zero_points(job, at.block)) * scale);
        panel += FACTOR_ROWS * PANEL_WIDTH;
    }
}

typedef struct {
    Vec scale, scaled_bias, scaled_zero_point;
} Factors;

ALWAYS_INLINE Factors load_factors(const float *rows) {
    return (Factors){load(rows + ROW_SCALE * PANEL_WIDTH), load(rows + ROW_SCALED_BIAS * PANEL_WIDTH),
                     load(rows + ROW_SCALED_ZERO_POINT * PANEL_WIDTH)};
}

ALWAYS_INLINE Vec add_scaled_sum(Vec total, Vec biased, Factors factors, const Run *run, const bool has_zero_points) {
#ifdef HAS_FMA
    Vec sum = multiply_add(biased, factors.scale, factors.scaled_bias);
#else
    Vec sum = (biased - SUM_BIAS) * factors.scale;
#endif
    if (has_zero_points) sum = multiply_add(splat(run->sum), factors.scaled_zero_point, sum);
    return multiply_add(sum, splat(run->scale), total);
}

// Starts one of two variants of some code. GCC would otherwise hoist the loads that they share, and then spill them.
#define KEEP_APART(variant) __asm__ volatile("" : : "X"(variant) : "memory")

// The integer sums fill the registers, so the float ones stay in L1.
ALWAYS_INLINE void add_run_to_totals(Bits *sums, const Run *run, Int run_stride, const float *factor_rows,
                                     float *totals, const int rows, const Dot dot, const bool has_zero_points) {
    KEEP_APART(has_zero_points);
    UNROLLED_FOR (v, PANEL_STRIPS) {
        const Factors factors = load_factors(factor_rows + v * LANES);
        UNROLLED_FOR (r, rows) {
            const Run *own = run + r * run_stride;
            float *total = totals + r * PANEL_WIDTH + v * LANES;
            Vec biased = finish_run(sums[r * PANEL_STRIPS + v], own, dot);
            store(total, add_scaled_sum(load(total), biased, factors, own, has_zero_points));
        }
    }
}

enum { SLICE_DEPTH = LONGEST_BLOCK, MOST_TILE_ROWS = 6, UNROLLED_WORDS = 4 };

ALWAYS_INLINE void multiply_integer_tile(const PackedJob *job, const InputSlice *input, Int row, const float *panel,
                                         float *totals, const int rows, const Dot dot) {
    const int stride = SLICE_DEPTH / values_per_word(dot);
    const Int run_words = job->run_size / values_per_word(dot), run_stride = job->slice_runs;
    const bool has_zero_points = job->zero_points;
    const int32_t *x = (const int32_t *)input->words + row * stride,
                  *slice_end = x + input->depth / values_per_word(dot);
    totals += row * PANEL_WIDTH;
    prefetch_for_rows(input->next, rows);
    for (const Run *run = input->runs + row * run_stride; x < slice_end; run++, panel += FACTOR_ROWS * PANEL_WIDTH) {
        Bits sums[MOST_TILE_ROWS * PANEL_STRIPS], weights[PANEL_STRIPS];
        UNROLLED_FOR (i, rows * PANEL_STRIPS) sums[i] = start_run(run + i / PANEL_STRIPS * run_stride, dot);
        const int32_t *end = x + run_words;
        do {
            UNROLLED_FOR (i, UNROLLED_WORDS) {
                UNROLLED_FOR (v, PANEL_STRIPS) weights[v] = (Bits)load(panel + i * PANEL_WIDTH + v * LANES);
                UNROLLED_FOR (r, rows) {
                    Bits word = splat_bits(x[r * stride + i]), *own = sums + r * PANEL_STRIPS;
                    UNROLLED_FOR (v, PANEL_STRIPS) own[v] = accumulate_plane(own[v], weights[v], word, dot);
                }
            }
            panel += UNROLLED_WORDS * PANEL_WIDTH;
            KEEP_IN_REGISTER(panel);
        } while ((x += UNROLLED_WORDS) < end);
        if (has_zero_points) {
            add_run_to_totals(sums, run, run_stride, panel, totals, rows, dot, true);
        } else {
            add_run_to_totals(sums, run, run_stride, panel, totals, rows, dot, false);
        }
    }
}

ALWAYS_INLINE void multiply_integer_tiles(const PackedJob *job, const InputSlice *input, const float *panel,
                                          float *totals, const Dot dot) {
    const int tile = dot == DOT_BYTES ? MOST_TILE_ROWS : 4;  // the others need registers for their products
    Int row = 0;
    for (; row + tile <= input->rows; row += tile) multiply_integer_tile(job, input, row, panel, totals, tile, dot);
    for (; row + 2 <= input->rows; row += 2) multiply_integer_tile(job, input, row, panel, totals, 2, dot);
    if (row < input->rows) multiply_integer_tile(job, input, row, panel, totals, 1, dot);
}

static void multiply_integer_panel(const PackedJob *job, const InputSlice *input, const float *panel, float *totals) {
    if (dot_for(job->bits) == dot_for(4)) {
        multiply_integer_tiles(job, input, panel, totals, dot_for(4));
    } else {
        multiply_integer_tiles(job, input, panel, totals, dot_for(8));
    }
}

// Calls a function whose last argument, `bits`, must be a constant.
#define WITH_BITS(job, function, ...)                 \
    (job->bits == 2   ? function(job, __VA_ARGS__, 2) \
     : job->bits == 4 ? function(job, __VA_ARGS__, 4) \
                      : function(job, __VA_ARGS__, 8))

static void quantise_row(const PackedJob *job, const float *x, Int row) { WITH_BITS(job, quantise_row_as, x, row); }

static void multiply_integer_row(const PackedJob *job, Int row, const Int *strips, float *out) {
    WITH_BITS(job, multiply_integer_row_as, row, strips, out);
}

static void widen_integers(const PackedJob *job, Int strip, Range depths, float *panel) {
    WITH_BITS(job, widen_integer_strip, strip, depths, panel);
}

static void choose_integer_slices(PackedJob *job, bool is_direct) {
    const Dot dot = dot_for(job->bits);
    job->per_word = values_per_word(dot);
    job->run_size = min_int(job->block_size, dot == DOT_BYTE_PAIRS ? LONGEST_RUN_OF_PAIRS : LONGEST_RUN);
    job->slice_depth = is_direct ? job->depth : SLICE_DEPTH;
    job->slice_words = job->slice_depth / job->per_word;
    job->slice_runs = job->slice_depth / job->run_size;
}

// clang-format off
#define PACKED_INTEGERS {                     \
    .panel_strips = PANEL_STRIPS,             \
    .row_granule = 1,                         \
    .choose_slices = choose_integer_slices,   \
    .prepare_row = quantise_row,              \
    .multiply_row = multiply_integer_row,     \
    .widen_strip = widen_integers,            \
    .multiply_panel = multiply_integer_panel, \
}
// clang-format on
