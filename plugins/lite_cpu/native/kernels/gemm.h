// C = A B, with B packed in panels that are a few vectors wide. An element of A is broadcast against a row of a panel,
// so A needs no packing, and a convolution only has to list the offsets of its window's taps.
//
// A narrow B would leave lanes idle and need a load for every FMA. It may be packed in pairs instead: two successive
// rows are interleaved, at the start of the space that they would take in the panel, and two elements of A are
// broadcast at once.

typedef struct {
    Int column, vectors;  // the panel starts at packed[column * depth]
} Panel;

// A layer that `has_half_panels` is packed as matrices of this many columns.
enum { HALF_PANEL = 2 * LANES };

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
    Int stride;              // between rows
    const Int *row_offsets;  // of each row, instead of `stride`, unless it is NULL
    const Int *tap_offsets;  // a row is `taps` runs of `depth` elements
    Int taps, depth;
} MatrixA;

static const Int ONE_TAP[1] = {0};

ALWAYS_INLINE MatrixA plain_matrix(const float *data, Int stride, Int depth) {
    return (MatrixA){data, stride, NULL, ONE_TAP, 1, depth};
}

// A microkernel multiplies all the rows of A by a slice of one panel's depth.
typedef struct {
    MatrixA a;
    const float *b;
    float *c;
    Int c_stride, column, last_lanes, pairs;
    bool adds_to_c, c_is_far;
    const float *bias;
    const Epilogue *epilogue;
    Stream *stream, *last_stream;
    Int prefetch_step;
    Stream uncached_weights;  // the next slice, if A has too few rows to hide its memory latency
} MicrokernelArgs;

enum { MAX_TILE_ROWS = 8, UNROLLED_DEPTH = 4, FAR_STRIDE = 2048, FEW_ROWS = 4, FETCH_STREAMS = 8 };

// The depth between two prefetches. Narrow tiles have few load slots to spare.
ALWAYS_INLINE int prefetch_spacing(int vectors, int pairs) {
    if (pairs) return pairs > 2 ? 2 : 4;
    return vectors == 1 ? 4 : vectors > 2 && REGISTERS > 16 ? 1 : 2;
}

ALWAYS_INLINE void skip_spent_streams(MicrokernelArgs *args) {
    while (args->prefetch_step && args->stream->at >= args->stream->end) {
        if (args->stream == args->last_stream) {
            args->prefetch_step = 0;
            args->stream->at = args->stream->end = (uintptr_t)args;  // so that the idle prefetches are cheap hits
        } else {
            args->stream++;
        }
    }
}

// A step takes one element of each row of A, or two with `pairs` vectors. `vectors` is the width of the panel.
ALWAYS_INLINE void accumulate_step(Vec *sums, const float **a, Int k, const float *b, const int rows, const int vectors,
                                   const int pairs) {
    const int count = pairs ? pairs : vectors;
    Vec weights[MAX_PANEL_VECTORS];
    UNROLLED_FOR (v, count) weights[v] = load(b + v * LANES);
    UNROLLED_FOR (r, rows) {
        Vec value = pairs ? splat_pair(a[r] + k) : splat(a[r][k]);
        UNROLLED_FOR (v, count) ACCUMULATE_SPLAT(sums[r * count + v], value, weights[v]);
    }
}

// Accumulate while prefetching the next slice from several places at once, which gives a core more memory bandwidth
// than one stream does. Returns the depth that it covered.
ALWAYS_INLINE Int accumulate_and_fetch(Vec *sums, const float **a, MicrokernelArgs *args, const int rows,
                                       const int vectors) {
    const int width = vectors * LANES, lines = ceil_div(width * FLOAT_BYTES, CACHE_LINE);
    const Int stream_bytes = (args->uncached_weights.end - args->uncached_weights.at) / FETCH_STREAMS,
              whole = args->a.depth & -FETCH_STREAMS;
    uintptr_t next = args->uncached_weights.at;
    for (Int k = 0; k < whole; k += FETCH_STREAMS, next += width * FLOAT_BYTES) {
        UNROLLED_FOR (i, FETCH_STREAMS) {
            UNROLLED_FOR (line, lines)
                __builtin_prefetch((const void *)(next + i * stream_bytes + line * CACHE_LINE), 0, 2);
            accumulate_step(sums, a, k + i, args->b + (k + i) * width, rows, vectors, 0);
        }
    }
    args->uncached_weights = (Stream){0};
    return whole;
}

ALWAYS_INLINE void accumulate_taps(Vec *sums, const float **a, MicrokernelArgs *args, const int rows, const int vectors,
                                   const int pairs) {
    const int step = pairs ? 2 : 1, width = vectors * LANES;
    const float *b = args->b;
    uintptr_t prefetch = args->stream->at;
    const Int prefetch_step = args->prefetch_step, whole = rows < FEW_ROWS ? 0 : args->a.depth & -UNROLLED_DEPTH;
    const Int *tap = args->a.tap_offsets;
    do {
        Int k = *tap;
        if (rows < FEW_ROWS && !pairs && args->uncached_weights.at) {
            k = accumulate_and_fetch(sums, a, args, rows, vectors);
            b += k * width;
        }
        for (Int end = k + whole; k != end; k += UNROLLED_DEPTH, b += UNROLLED_DEPTH * width) {
            KEEP_IN_REGISTER(k);
            UNROLLED_FOR (i, UNROLLED_DEPTH / step) {
                if (i * step % prefetch_spacing(vectors, pairs) == 0)
                    __builtin_prefetch((const void *)prefetch, 0, 2), prefetch += prefetch_step;
                accumulate_step(sums, a, k + i * step, b + i * step * width, rows, vectors, pairs);
            }
        }
        for (Int end = *tap + args->a.depth; k != end; k += step, b += step * width)
            accumulate_step(sums, a, k, b, rows, vectors, pairs);
    } while (++tap < args->a.tap_offsets + args->a.taps);
    args->stream->at = prefetch;
    skip_spent_streams(args);
}

// The rows of a wide result lie too far apart for the processor to fetch them ahead by itself.
ALWAYS_INLINE void prefetch_next_tile(const MicrokernelArgs *args, Int row, const int rows, const int vectors) {
    Int element = row * args->c_stride + args->column;
    const float *residual = args->epilogue->residual;
    for (int r = 0; r < rows; r++, element += args->c_stride) {
        for (int i = 0; i < vectors * LANES; i += CACHE_LINE / FLOAT_BYTES) {
            if (!args->adds_to_c) __builtin_prefetch(args->c + element + i, 0, 2);
            if (residual) __builtin_prefetch(residual + element + i, 0, 2);
        }
    }
}

ALWAYS_INLINE void multiply_tile(MicrokernelArgs *args, Int row, const int rows, const int vectors, const int pairs) {
    Vec sums[MAX_TILE_ROWS * MAX_PANEL_VECTORS], halves[MAX_TILE_ROWS * MAX_PANEL_VECTORS];
    const float *a[MAX_TILE_ROWS];
    if (args->a.row_offsets) {
        UNROLLED_FOR (r, rows) a[r] = args->a.data + args->a.row_offsets[row + r];
    } else {
        UNROLLED_FOR (r, rows) a[r] = r ? a[r - 1] + args->a.stride : args->a.data + row * args->a.stride;
    }
    UNROLLED_FOR (r, rows) KEEP_IN_REGISTER(a[r]);
    if (args->c_is_far) prefetch_next_tile(args, row + rows, rows, vectors);
    if (pairs) {
        UNROLLED_FOR (i, rows * pairs) halves[i] = splat(0);
        accumulate_taps(halves, a, args, rows, vectors, pairs);
    }
    LaneMask last = first_lanes(args->last_lanes);
    Int element = row * args->c_stride + args->column;
    start_tile(sums, rows, vectors, last, args->bias, args->column);
    if (pairs) {
        UNROLLED_FOR (r, rows)
            UNROLLED_FOR (v, vectors) {
                int first = r * pairs + 2 * v;
                sums[r * vectors + v] += add_pairs(halves[first], halves[2 * v + 1 < pairs ? first + 1 : first]);
            }
    }

    if (!pairs) accumulate_taps(sums, a, args, rows, vectors, 0);
    if (args->adds_to_c) add_to_tile(sums, rows, vectors, last, rows, args->c + element, args->c_stride);
    finish_tile(sums, rows, vectors, last, rows, args->epilogue, args->column, args->c, element, args->c_stride);
}

ALWAYS_INLINE void multiply_rows(MicrokernelArgs *args, Int rows, const int vectors, const int pairs) {
    const int tile = TILE_ROWS(vectors);
    // Under four rows, a tile waits for the latency of its FMAs. So tiles of four and five make up for missing rows.
    const Int missing = tile == 6 && rows >= 4 * ceil_div(rows, tile) ? round_up(rows, tile) - rows : 0;
    const Int in_full_tiles = rows - missing / 2 * 4 - missing % 2 * 5;
    Int row = 0;
    for (; row + tile <= in_full_tiles; row += tile) multiply_tile(args, row, tile, vectors, pairs);
    if (missing % 2) multiply_tile(args, row, 5, vectors, pairs), row += 5;
    for (; tile > 4 && row + 4 <= rows; row += 4) multiply_tile(args, row, 4, vectors, pairs);
    if (row + 2 <= rows) multiply_tile(args, row, 2, vectors, pairs), row += 2;
    if (row < rows) multiply_tile(args, row, 1, vectors, pairs);
}

#define GEMM_KERNEL(name, vectors, pairs)                                             \
    NEVER_INLINE void name(MicrokernelArgs *args, Int rows) {                         \
        if (vectors <= MAX_PANEL_VECTORS && pairs * LANES / 2 <= MOST_PAIRED_COLUMNS) \
            multiply_rows(args, rows, vectors, pairs);                                \
    }
GEMM_KERNEL(f32_gemm_1v, 1, 0)
GEMM_KERNEL(f32_gemm_2v, 2, 0)
GEMM_KERNEL(f32_gemm_3v, 3, 0)
GEMM_KERNEL(f32_gemm_4v, 4, 0)
GEMM_KERNEL(f32_gemm_1v_paired, 1, 1)
GEMM_KERNEL(f32_gemm_2v_paired, 1, 2)
GEMM_KERNEL(f32_gemm_3v_paired, 2, 3)

typedef void Microkernel(MicrokernelArgs *args, Int rows);

ALWAYS_INLINE Microkernel *pick_microkernel(const MicrokernelArgs *args, Int vectors) {
    static Microkernel *const paired[] = {f32_gemm_1v_paired, f32_gemm_2v_paired, f32_gemm_3v_paired};
    static Microkernel *const plain[] = {f32_gemm_1v, f32_gemm_2v, f32_gemm_3v, f32_gemm_4v};
    return args->pairs ? paired[args->pairs - 1] : plain[vectors - 1];
}

// How many vectors a pair of interleaved rows fills, or 0 if the matrix is not packed in pairs.
ALWAYS_INLINE Int pair_vectors(bool is_paired, Int columns) { return is_paired ? ceil_div(2 * columns, LANES) : 0; }

// Run a microkernel, which prefetches the `next` weights and then the streams of `prefetcher`, unless that is NULL.
ALWAYS_INLINE void run_microkernel(MicrokernelArgs *args, Int rows, Int vectors, Stream next, Prefetcher *prefetcher) {
    Int spacing = prefetch_spacing(vectors, args->pairs), tile = TILE_ROWS(vectors);
    float prefetches = max_int(1, rows / tile * args->a.taps * args->a.depth / spacing);
    float step = (next.end - next.at) / prefetches;
    args->stream = args->last_stream = &next;
    if (prefetcher) {
        prefetcher->streams[STREAM_WEIGHTS] = next;
        args->stream = prefetcher->streams;
        args->last_stream = prefetcher->streams + STREAM_COUNT - 1;
        step += prefetcher->bytes_per_cycle * spacing * tile * vectors / 2;
    }
    args->prefetch_step = step < CACHE_LINE ? (Int)step + 1 : CACHE_LINE;
    skip_spent_streams(args);
    pick_microkernel(args, vectors)(args, rows);
}

typedef struct {
    MatrixA a;
    const float *b;
    float *c;
    Int rows, columns, c_stride;
    Range panels;
    const Epilogue *epilogue;
    bool is_paired;
    Prefetcher *prefetcher;
    bool goes_backwards;  // the panel before is multiplied next, so that is the one to prefetch
} Gemm;

enum { MOST_STREAMED_BYTES = 128 << 10 };

// A slice of a panel stays in L1 while every row of A is multiplied by it. But a core with wide vectors can stream it
// from L2, and then reads a plain matrix's rows in longer runs and adds to C less often.
ALWAYS_INLINE Int slice_limit(const MatrixA *a, Int width) {
    if (LANES >= 8 && a->taps == 1)
        return min_int(cache_sizes.level2 / 4, MOST_STREAMED_BYTES) / (width * FLOAT_BYTES);
    const Int limit = cache_sizes.level1 * 2 / 3 / (width * FLOAT_BYTES);
    return a->taps * a->depth <= 2 * limit ? 2 * limit : limit;  // cheaper to stream than to slice
}

ALWAYS_INLINE Int slice_depth_of(const MatrixA *a, Int width) {
    return round_up(even_slice(a->depth, slice_limit(a, width)), UNROLLED_DEPTH);
}

static void multiply_panel(const Gemm *gemm, Int index) {
    static const float zero = 0;
    Panel panel = panel_at(gemm->columns, index);
    const MatrixA *a = &gemm->a;
    Int width = panel.vectors * LANES;
    MicrokernelArgs args = {.a = *a,
                            .b = gemm->b + panel.column * a->taps * a->depth,
                            .c = gemm->c,
                            .c_stride = gemm->c_stride,
                            .column = panel.column,
                            .last_lanes = min_int(LANES, gemm->columns - panel.column - width + LANES),
                            .c_is_far = gemm->c_stride >= FAR_STRIDE,
                            .pairs = pair_vectors(gemm->is_paired, gemm->columns),
                            .bias = gemm->epilogue->bias};
    if (a->taps * a->depth == 0) {
        args.a = (MatrixA){&zero, 0, NULL, ONE_TAP, 1, 0};
        args.epilogue = gemm->epilogue;
        run_microkernel(&args, gemm->rows, panel.vectors, (Stream){0}, NULL);
        return;
    }

    bool waits_for_memory = gemm->rows < FEW_ROWS && a->tap_offsets == ONE_TAP &&
                            a->depth * gemm->columns * FLOAT_BYTES > cache_sizes.level2;

    Int slice_depth = slice_depth_of(a, width),
        slice_taps = even_slice(a->taps, max_int(1, slice_limit(a, width) / a->depth));
    for (Int tap = 0; tap < a->taps; tap += slice_taps) {
        for (Int k = 0; k < a->depth; k += slice_depth) {
            args.a.data = a->data + k;
            args.a.tap_offsets = a->tap_offsets + tap;
            args.a.taps = min_int(slice_taps, a->taps - tap);
            args.a.depth = min_int(slice_depth, a->depth - k);
            bool is_last = tap + slice_taps >= a->taps && k + slice_depth >= a->depth;
            args.epilogue = is_last ? gemm->epilogue : &NO_EPILOGUE;
            // If a layer runs a few rows at a time, its first slice follows its last and is still in cache.
            bool is_cached =
                is_last && index + 1 == gemm->panels.end && gemm->prefetcher && gemm->prefetcher->bytes_per_cycle;
            const float *next = args.b + args.a.taps * args.a.depth * width;
            const bool turns_back = is_last && gemm->goes_backwards && index;
            const Stream ahead = stream_of(turns_back ? next - 2 * a->taps * a->depth * width : next, next - args.b);
            if (waits_for_memory) args.uncached_weights = ahead;
            run_microkernel(&args, gemm->rows, panel.vectors, is_cached ? (Stream){ahead.at, ahead.at} : ahead,
                            gemm->prefetcher);
            args.b = next;
            args.bias = NULL;
            args.adds_to_c = true;
        }
    }
}

static void add_product(const float *a, Int rows, Int depth, Int a_stride, const float *panel, Int width, float *c) {
    MicrokernelArgs args = {.a = plain_matrix(a, a_stride, depth),
                            .b = panel,
                            .c = c,
                            .c_stride = width,
                            .last_lanes = LANES,
                            .adds_to_c = true,
                            .epilogue = &NO_EPILOGUE};
    run_microkernel(&args, rows, width / LANES, (Stream){0}, NULL);
}

enum { ROW_GRANULE = 24, MOST_BLOCK_ROWS = 20 * ROW_GRANULE };  // multiples of every tile's height

// How many rows of A to multiply by all the panels before moving on to the next rows.
static Int row_block(Int rows, Int depth, Int columns) {
    bool weights_stay = depth * columns * FLOAT_BYTES <= cache_sizes.level1 / 2;
    Int fitting = cache_sizes.level2 / 4 / (max_int(1, depth + columns) * FLOAT_BYTES);
    Int limit = weights_stay ? 4 * ROW_GRANULE : clamp_int(fitting, 10 * ROW_GRANULE, MOST_BLOCK_ROWS);
    return round_up(even_slice(rows, limit), ROW_GRANULE);
}

// Copy some columns of a strided matrix into a panel, padded with zeros.
static void pack_panel(float *target, Int width, const float *source, Int depth, Int columns, Int depth_stride,
                       Int column_stride) {
    if (column_stride == 1) {
        for (Int k = 0; k < depth; k++) {
            for (Int column = 0; column < width; column += LANES) {
                LaneMask active = first_lanes(min_int(LANES, columns - column));
                store(target + k * width + column, load_masked(source + k * depth_stride + column, active));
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
