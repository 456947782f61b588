// C = A B, with B packed in panels of a few vectors' width. An element of A is broadcast against a row of a panel, so
// A needs no packing, and a convolution only has to say where the runs of its window lie.
//
// A narrow B would leave lanes idle and need a load for every product. It may be paired instead: two successive rows
// are interleaved at the start of their room in the panel, and two elements of A are broadcast at once.
//
// In an integer product, an element is a word of per_word for successive depths, and the sums are int32 until the last.

typedef struct {
    Int column, vectors;  // the panel starts at packed[column * depth]
} Panel;

static Int panel_count(Int columns) { return columns ? PANEL_COUNT(ceil_div(columns, LANES)) : 0; }

// Panels differ in width by at most one vector, so that none is left too narrow to keep the FMA units busy.
ALWAYS_INLINE Panel panel_at(Int columns, Int index) {
    uint32_t vectors = ceil_div(columns, LANES), count = PANEL_COUNT(vectors);
    Int narrow = vectors / count, wide_panels = vectors % count;
    return (Panel){(index * narrow + min_int(index, wide_panels)) * LANES, narrow + (index < wide_panels)};
}

ALWAYS_INLINE Range panel_columns(Int columns, Range panels) {
    return (Range){panel_at(columns, panels.begin).column, min_int(columns, panel_at(columns, panels.end).column)};
}

typedef struct {
    const float *data;
    Int stride;              // between rows, unless
    const Int *row_offsets;  // is given
    const Int *tap_offsets;  // a row is `taps` runs of `depth` elements
    Int taps, depth;
    Int per_word, zero_point;  // how many per_word an element holds, and the one that stands for 0.0
} Left;

static const Int ONE_TAP[1] = {0};

ALWAYS_INLINE Left plain_left(const float *data, Int stride, Int depth) {
    return (Left){data, stride, NULL, ONE_TAP, 1, depth};
}

// One slice of one panel against many rows.
typedef struct {
    Left a;
    const float *b;
    float *c;
    Int c_stride, column, last_lanes, pairs;
    bool adds_to_c, c_is_far;
    const float *bias;
    const Epilogue *epilogue;
    Stream *stream, *last_stream;
    Int prefetch_step;
    Stream far_weights;  // the next slice, if there are too few rows to hide its way from memory
} Pass;

enum { MAX_TILE_ROWS = 8, UNROLLED_DEPTH = 4, FAR_STRIDE = 2048, FEW_ROWS = 4, WAYS = 8 };

// The depth from one prefetch to the next. Narrow tiles have few load slots to spare.
ALWAYS_INLINE int prefetch_spacing(int vectors, int pairs) {
    if (pairs) return pairs > 2 ? 2 : 4;
    return vectors == 1 ? 4 : vectors > 2 && REGISTERS > 16 ? 1 : 2;
}

ALWAYS_INLINE void skip_spent_streams(Pass *pass) {
    while (pass->prefetch_step && pass->stream->at >= pass->stream->end) {
        if (pass->stream == pass->last_stream) {
            pass->prefetch_step = 0;
            pass->stream->at = pass->stream->end = (uintptr_t)pass;  // so that the idle prefetches are cheap hits
        } else {
            pass->stream++;
        }
    }
}

// A step takes one element of each row of A, or two with `pairs` vectors. `vectors` is the width of the panel.
ALWAYS_INLINE void accumulate_step(Vec *sums, const float **a, Int k, const float *b, const int rows, const int vectors,
                                   const int pairs, const int per_word) {
    const int count = pairs ? pairs : vectors;
    Vec weights[MAX_PANEL_VECTORS];
    UNROLLED_FOR (v, count) weights[v] = load(b + v * LANES);
    UNROLLED_FOR (r, rows) {
        Vec value = pairs ? splat_pair(a[r] + k) : splat(a[r][k]);
        UNROLLED_FOR (v, count) {
            if (per_word == FOUR_BYTES) ACCUMULATE_BYTES(sums[r * count + v], value, weights[v]);
            if (per_word == TWO_SHORTS) ACCUMULATE_SHORTS(sums[r * count + v], value, weights[v]);
            if (per_word == ONE_FLOAT) ACCUMULATE_SPLAT(sums[r * count + v], value, weights[v]);
        }
    }
}

// Memory delivers more to a core that reads several pages at once. Returns how deep it went.
ALWAYS_INLINE Int accumulate_and_fetch(Vec *sums, const float **a, Pass *pass, const int rows, const int vectors,
                                       const int per_word) {
    const int width = vectors * LANES, lines = ceil_div(width * FLOAT_BYTES, CACHE_LINE);
    const Int way = (pass->far_weights.end - pass->far_weights.at) / WAYS, whole = pass->a.depth & -WAYS;
    uintptr_t next = pass->far_weights.at;
    for (Int k = 0; k < whole; k += WAYS, next += width * FLOAT_BYTES) {
        UNROLLED_FOR (i, WAYS) {
            UNROLLED_FOR (line, lines) __builtin_prefetch((const void *)(next + i * way + line * CACHE_LINE), 0, 2);
            accumulate_step(sums, a, k + i, pass->b + (k + i) * width, rows, vectors, 0, per_word);
        }
    }
    pass->far_weights = (Stream){0};
    return whole;
}

ALWAYS_INLINE void accumulate_taps(Vec *sums, const float **a, Pass *pass, const int rows, const int vectors,
                                   const int pairs, const int per_word) {
    const int step = pairs ? 2 : 1, width = vectors * LANES;
    const float *b = pass->b;
    uintptr_t prefetch = pass->stream->at;
    const Int prefetch_step = pass->prefetch_step, whole = rows < FEW_ROWS ? 0 : pass->a.depth & -UNROLLED_DEPTH;
    const Int *tap = pass->a.tap_offsets;
    do {
        Int k = *tap;
        if (rows < FEW_ROWS && !pairs && pass->far_weights.at) {
            k = accumulate_and_fetch(sums, a, pass, rows, vectors, per_word);
            b += k * width;
        }
        for (Int end = k + whole; k != end; k += UNROLLED_DEPTH, b += UNROLLED_DEPTH * width) {
            KEEP_IN_REGISTER(k);
            UNROLLED_FOR (i, UNROLLED_DEPTH / step) {
                if (i * step % prefetch_spacing(vectors, pairs) == 0)
                    __builtin_prefetch((const void *)prefetch, 0, 2), prefetch += prefetch_step;
                accumulate_step(sums, a, k + i * step, b + i * step * width, rows, vectors, pairs, per_word);
            }
        }
        for (Int end = *tap + pass->a.depth; k != end; k += step, b += step * width)
            accumulate_step(sums, a, k, b, rows, vectors, pairs, per_word);
    } while (++tap < pass->a.tap_offsets + pass->a.taps);
    pass->stream->at = prefetch;
    skip_spent_streams(pass);
}

// The rows of a wide result lie too far apart for the processor to fetch them ahead by itself.
ALWAYS_INLINE void prefetch_next_tile(const Pass *pass, Int row, const int rows, const int vectors) {
    Int element = row * pass->c_stride + pass->column;
    const float *residual = pass->epilogue->residual;
    for (int r = 0; r < rows; r++, element += pass->c_stride) {
        for (int i = 0; i < vectors * LANES; i += CACHE_LINE / FLOAT_BYTES) {
            if (!pass->adds_to_c) __builtin_prefetch(pass->c + element + i, 0, 2);
            if (residual) __builtin_prefetch(residual + element + i, 0, 2);
        }
    }
}

// Only the last slice has an epilogue. It takes out what the zero code added, and makes floats of the sums.
ALWAYS_INLINE void sum_integers(Vec *sums, const float **a, Pass *pass, Int element, const int rows, const int vectors,
                                const int per_word) {
    const Epilogue *epilogue = pass->epilogue;
    Part last = first_lanes(pass->last_lanes);
    UNROLLED_FOR (v, vectors) {
        UnsignedBits start = {0};
        if (epilogue->weight_sums && pass->a.zero_point) {
            const float *weight_sums = (const float *)epilogue->weight_sums + pass->column;
            start = (UnsignedBits)load_tile_vector(weight_sums, v, vectors, last) * (uint32_t)-pass->a.zero_point;
        }
        UNROLLED_FOR (r, rows) sums[r * vectors + v] = (Vec)start;
    }
    accumulate_taps(sums, a, pass, rows, vectors, 0, per_word);
    const float *earlier = pass->c + element;
    UNROLLED_FOR (r, rows) {
        if (!pass->adds_to_c) continue;
        UNROLLED_FOR (v, vectors) {
            UnsignedBits sum = (UnsignedBits)load_tile_vector(earlier, v, vectors, last);
            sums[r * vectors + v] = (Vec)((UnsignedBits)sums[r * vectors + v] + sum);
        }
        earlier += pass->c_stride;
        KEEP_IN_REGISTER(earlier);
    }
    if (!epilogue->sum_scales) return;
    UNROLLED_FOR (v, vectors) {
        Vec step = load_tile_vector(epilogue->sum_scales + pass->column, v, vectors, last), bias;
        start_tile(&bias, 1, 1, v + 1 < vectors ? first_lanes(LANES) : last, epilogue->bias, pass->column + v * LANES);
        UNROLLED_FOR (r, rows) {
            Vec *sum = &sums[r * vectors + v];
            *sum = multiply_add(__builtin_convertvector((Bits)*sum, Vec), step, bias);
        }
    }
}

ALWAYS_INLINE void multiply_tile(Pass *pass, Int row, const int rows, const int vectors, const int pairs,
                                 const int per_word) {
    Vec sums[MAX_TILE_ROWS * MAX_PANEL_VECTORS], halves[MAX_TILE_ROWS * MAX_PANEL_VECTORS];
    const float *a[MAX_TILE_ROWS];
    if (pass->a.row_offsets) {
        UNROLLED_FOR (r, rows) a[r] = pass->a.data + pass->a.row_offsets[row + r];
    } else {
        UNROLLED_FOR (r, rows) a[r] = r ? a[r - 1] + pass->a.stride : pass->a.data + row * pass->a.stride;
    }
    UNROLLED_FOR (r, rows) KEEP_IN_REGISTER(a[r]);
    if (pass->c_is_far) prefetch_next_tile(pass, row + rows, rows, vectors);
    if (pairs) {
        UNROLLED_FOR (i, rows * pairs) halves[i] = splat(0);
        accumulate_taps(halves, a, pass, rows, vectors, pairs, ONE_FLOAT);
    }
    Part last = first_lanes(pass->last_lanes);
    Int element = row * pass->c_stride + pass->column;
    if (!per_word) start_tile(sums, rows, vectors, last, pass->bias, pass->column);
    if (pairs) {
        UNROLLED_FOR (r, rows)
            UNROLLED_FOR (v, vectors) {
                int first = r * pairs + 2 * v;
                sums[r * vectors + v] += add_pairs(halves[first], halves[2 * v + 1 < pairs ? first + 1 : first]);
            }
    }

    if (per_word) {
        sum_integers(sums, a, pass, element, rows, vectors, per_word);
    } else {
        if (!pairs) accumulate_taps(sums, a, pass, rows, vectors, 0, ONE_FLOAT);
        if (pass->adds_to_c) add_to_tile(sums, rows, vectors, last, rows, pass->c + element, pass->c_stride);
    }
    finish_tile(sums, rows, vectors, last, rows, pass->epilogue, pass->column, pass->c, element, pass->c_stride);
}

ALWAYS_INLINE void multiply_rows(Pass *pass, Int rows, const int vectors, const int pairs, const int per_word) {
    const int tile = TILE_ROWS(vectors);
    Int row = 0;
    for (; row + tile <= rows; row += tile) multiply_tile(pass, row, tile, vectors, pairs, per_word);
    if (tile > 4 && row + 4 <= rows) multiply_tile(pass, row, 4, vectors, pairs, per_word), row += 4;
    if (row + 2 <= rows) multiply_tile(pass, row, 2, vectors, pairs, per_word), row += 2;
    if (row < rows) multiply_tile(pass, row, 1, vectors, pairs, per_word);
}

#define GEMM_KERNEL(name, vectors, pairs, per_word)                                     \
    NEVER_INLINE void name(Pass *pass, Int rows) {                                      \
        if (vectors <= MAX_PANEL_VECTORS && pairs * LANES / 2 <= MOST_PAIRED_COLUMNS && \
            per_word <= (int)MOST_INTEGERS)                                             \
            multiply_rows(pass, rows, vectors, pairs, per_word);                        \
    }
#define GEMM_KERNELS(type, per_word)            \
    GEMM_KERNEL(type##_gemm_1v, 1, 0, per_word) \
    GEMM_KERNEL(type##_gemm_2v, 2, 0, per_word) \
    GEMM_KERNEL(type##_gemm_3v, 3, 0, per_word) \
    GEMM_KERNEL(type##_gemm_4v, 4, 0, per_word)
GEMM_KERNELS(f32, ONE_FLOAT)
GEMM_KERNELS(s16, TWO_SHORTS)
GEMM_KERNELS(u8s8, FOUR_BYTES)
GEMM_KERNEL(f32_gemm_1v_paired, 1, 1, ONE_FLOAT)
GEMM_KERNEL(f32_gemm_2v_paired, 1, 2, ONE_FLOAT)
GEMM_KERNEL(f32_gemm_3v_paired, 2, 3, ONE_FLOAT)

typedef void GemmKernel(Pass *pass, Int rows);

ALWAYS_INLINE GemmKernel *pick_gemm_kernel(const Pass *pass, Int vectors) {
    static GemmKernel *const paired[] = {f32_gemm_1v_paired, f32_gemm_2v_paired, f32_gemm_3v_paired};
    static GemmKernel *const plain[][4] = {
        [ONE_FLOAT] = {f32_gemm_1v, f32_gemm_2v, f32_gemm_3v, f32_gemm_4v},
        [TWO_SHORTS] = {s16_gemm_1v, s16_gemm_2v, s16_gemm_3v, s16_gemm_4v},
        [FOUR_BYTES] = {u8s8_gemm_1v, u8s8_gemm_2v, u8s8_gemm_3v, u8s8_gemm_4v},
    };
    return pass->pairs ? paired[pass->pairs - 1] : plain[pass->a.per_word][vectors - 1];
}

// In how many vectors a matrix with so many columns has its pairs, or 0 if it is packed plainly.
ALWAYS_INLINE Int pair_vectors(bool is_paired, Int columns) { return is_paired ? ceil_div(2 * columns, LANES) : 0; }

// Run a pass, and meanwhile prefetch the `next` weights, then whatever else is wanted. `lookahead` may be NULL.
ALWAYS_INLINE void run_pass(Pass *pass, Int rows, Int vectors, Stream next, Lookahead *lookahead) {
    Int spacing = prefetch_spacing(vectors, pass->pairs), tile = TILE_ROWS(vectors);
    float prefetches = max_int(1, rows / tile * pass->a.taps * pass->a.depth / spacing);
    float step = (next.end - next.at) / prefetches;
    pass->stream = pass->last_stream = &next;
    if (lookahead) {
        lookahead->streams[STREAM_WEIGHTS] = next;
        pass->stream = lookahead->streams;
        pass->last_stream = lookahead->streams + STREAM_COUNT - 1;
        step += lookahead->bytes_per_cycle * spacing * tile * vectors / 2;
    }
    pass->prefetch_step = step < CACHE_LINE ? (Int)step + 1 : CACHE_LINE;
    skip_spent_streams(pass);
    pick_gemm_kernel(pass, vectors)(pass, rows);
}

typedef struct {
    Left a;
    const float *b;
    float *c;
    Int rows, columns, c_stride;
    Range panels;
    const Epilogue *epilogue;
    bool is_paired;
    Lookahead *lookahead;
} Gemm;

static void multiply_panel(const Gemm *gemm, Int index) {
    static const float zero = 0;
    Panel panel = panel_at(gemm->columns, index);
    const Left *a = &gemm->a;
    Int width = panel.vectors * LANES;
    Pass pass = {.a = *a,
                 .b = gemm->b + panel.column * a->taps * a->depth,
                 .c = gemm->c,
                 .c_stride = gemm->c_stride,
                 .column = panel.column,
                 .last_lanes = min_int(LANES, gemm->columns - panel.column - width + LANES),
                 .c_is_far = gemm->c_stride >= FAR_STRIDE,
                 .pairs = pair_vectors(gemm->is_paired, gemm->columns),
                 .bias = gemm->epilogue->bias};
    if (a->taps * a->depth == 0) {
        pass.a = (Left){&zero, 0, NULL, ONE_TAP, 1, 0};
        pass.epilogue = gemm->epilogue;
        run_pass(&pass, gemm->rows, panel.vectors, (Stream){0}, NULL);
        return;
    }

    bool waits_for_memory = gemm->rows < FEW_ROWS && a->tap_offsets == ONE_TAP &&
                            a->depth * gemm->columns * FLOAT_BYTES > cache_sizes.level2;

    // A slice stays in the first-level cache while every row passes over it.
    Int limit = cache_sizes.level1 * 2 / 3 / (width * FLOAT_BYTES);
    if (a->taps * a->depth <= 2 * limit) limit *= 2;  // cheaper to stream than to slice
    Int slice_depth = round_up(even_slice(a->depth, limit), UNROLLED_DEPTH),
        slice_taps = even_slice(a->taps, max_int(1, limit / a->depth));
    for (Int tap = 0; tap < a->taps; tap += slice_taps) {
        for (Int k = 0; k < a->depth; k += slice_depth) {
            pass.a.data = a->data + k;
            pass.a.tap_offsets = a->tap_offsets + tap;
            pass.a.taps = min_int(slice_taps, a->taps - tap);
            pass.a.depth = min_int(slice_depth, a->depth - k);
            bool is_last = tap + slice_taps >= a->taps && k + slice_depth >= a->depth;
            pass.epilogue = is_last ? gemm->epilogue : &NO_EPILOGUE;
            // When a layer runs in steps, what follows its last slice is its first, which the last step left in cache.
            bool is_cached =
                is_last && index + 1 == gemm->panels.end && gemm->lookahead && gemm->lookahead->bytes_per_cycle;
            const float *next = pass.b + pass.a.taps * pass.a.depth * width;
            if (waits_for_memory) pass.far_weights = stream_of(next, next - pass.b);
            run_pass(&pass, gemm->rows, panel.vectors, stream_of(next, is_cached ? 0 : next - pass.b), gemm->lookahead);
            pass.b = next;
            pass.bias = NULL;
            pass.adds_to_c = true;
        }
    }
}

static void multiply(const Gemm *gemm) {
    for (Int panel = gemm->panels.begin; panel < gemm->panels.end; panel++) multiply_panel(gemm, panel);
}

enum { ROW_GRANULE = 24 };  // a multiple of every tile's height

// How many rows to take through all the panels at once.
static Int row_block(Int rows, Int depth, Int columns) {
    bool weights_stay = depth * columns * FLOAT_BYTES <= cache_sizes.level1 / 2;
    Int fitting = cache_sizes.level2 / 4 / (max_int(1, depth + columns) * FLOAT_BYTES);
    Int limit = weights_stay ? 4 * ROW_GRANULE : clamp_int(fitting, 10 * ROW_GRANULE, 20 * ROW_GRANULE);
    return round_up(even_slice(rows, limit), ROW_GRANULE);
}

// Copy some columns of a strided matrix into a panel, padded with zeros.
static void pack_panel(float *target, Int width, const float *source, Int depth, Int columns, Int depth_stride,
                       Int column_stride) {
    if (column_stride == 1) {
        for (Int k = 0; k < depth; k++) {
            for (Int column = 0; column < width; column += LANES) {
                Part part = first_lanes(min_int(LANES, columns - column));
                store(target + k * width + column, load_part(source + k * depth_stride + column, part));
            }
        }
        return;
    }
    if (columns < width)
        for (Int k = 0; k < depth; k++) store(target + (k + 1) * width - LANES, splat(0));
    if (depth_stride == 1) {
        transpose_words(target, width, source, column_stride, columns, depth);
        return;
    }
    for (Int k = 0; k < depth; k++)
        for (Int column = 0; column < columns; column++)
            target[k * width + column] = source[k * depth_stride + column * column_stride];
}

static void pack_matrix(float *target, const float *source, Int depth, Int columns, Int depth_stride, Int column_stride,
                        Range panels) {
    for (Int index = panels.begin; index < panels.end; index++) {
        Panel panel = panel_at(columns, index);
        Int width = panel.vectors * LANES;
        pack_panel(target + panel.column * depth, width, source + panel.column * column_stride, depth,
                   min_int(width, columns - panel.column), depth_stride, column_stride);
    }
}

ALWAYS_INLINE Int packed_floats(Int depth, Int columns) { return depth * round_up(columns, LANES); }

static void pack_task(const void *argument, Int index, Workspace *workspace) {
    const Job *job = argument;
    const Pack *pack = job->command;
    Int panels = panel_count(pack->columns), matrix = index / panels, panel = index % panels;
    pack_matrix(floats_at(job->call, pack->out) + matrix * packed_floats(pack->depth, pack->columns),
                floats_at(job->call, pack->x) + matrix * pack->depth * pack->columns, pack->depth, pack->columns,
                pack->depth_stride, pack->column_stride, (Range){panel, panel + 1});
}

static void run_pack(const Call *call, const void *command) {
    const Pack *pack = command;
    if (pack->depth) run_tasks(call, pack_task, &(Job){call, pack}, pack->count * panel_count(pack->columns));
}
