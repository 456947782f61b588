// Scheduling a product with packed weights: preparing its input, and sharing its rows and columns among threads.
#include "product.h"

enum {
    MOST_DIRECT_ROWS = 4,  // beyond this, it pays to widen each weight once for all the rows
    MOST_TASK_ROWS = 264,  // so that a slice of the input and a group's sums stay in L2
    FEWEST_AMX_ROWS = 12,  // it always multiplies 16
    GROUP_COLUMNS = 256,   // that are multiplied by one slice of the input before the next
};

typedef struct {
    PackedJob job;
    const PackedKernels *kernels;
    const Chain *chain;
    const float *x;
    float *out;  // this, `x` and `job.rows` are those of the band of rows that starts at `first_row`
    Int first_row, row_parts, column_parts;
} Schedule;

static void prepare_task(const void *argument, Int part, Workspace *workspace) {
    const Schedule *schedule = argument;
    const PackedJob *job = &schedule->job;
    Range rows = share_of(job->rows, 1, part, schedule->row_parts);
    for (Int row = rows.begin; row < rows.end; row++)
        schedule->kernels->prepare_row(job, schedule->x + row * job->length, row);
}

// The bias is part of the chain, so the whole epilogue keeps its denormals.
static void run_epilogue(const Schedule *schedule, Int row, Range columns, Workspace *workspace) {
    const PackedJob *job = &schedule->job;
    if (!schedule->chain->instructions.count) return;
    set_float_state(KEEP_DENORMALS);
    job->call->instruction_set->run_chain(
        job->call, schedule->chain, (schedule->first_row + row) * job->columns + columns.begin, range_size(columns),
        schedule->out + row * job->columns + columns.begin, workspace);
    set_float_state(FLUSH_DENORMALS);
}

static Range columns_of(const PackedJob *job, Range strips) {
    Int lanes = job->call->instruction_set->lanes;
    return (Range){strips.begin * lanes, min_int(job->columns, strips.end * lanes)};
}

// A core gets more bandwidth from several long streams than from one, so the strips are read from far-apart places.
static void direct_task(const void *argument, Int part, Workspace *workspace) {
    const Schedule *schedule = argument;
    const PackedJob *job = &schedule->job;
    Range own = share_of(job->strips, 1, part, schedule->column_parts);
    const Int strip_bytes = job->strip_words * job->call->instruction_set->lanes * WORD_BYTES;
    note_weights(workspace_lookahead(workspace), (const char *)job->weights + own.begin * strip_bytes,
                 range_size(own) * strip_bytes);
    Int spacing = ceil_div(range_size(own), STREAMS);
    for (Int first = own.begin; first < own.begin + spacing; first++) {
        if ((first - own.begin) % 16 == 15 && must_stop(job->call, workspace)) return;
        Int strips[STREAMS];
        for (Int i = 0; i < STREAMS; i++) strips[i] = first + i * spacing < own.end ? first + i * spacing : first;
        for (Int row = 0; row < job->rows; row++)
            schedule->kernels->multiply_row(job, row, strips, schedule->out + row * job->columns);
    }
    for (Int row = 0; row < job->rows; row++) run_epilogue(schedule, row, columns_of(job, own), workspace);
}

static void add_stream(PanelMemory *memory, const void *data, Int first, Int count, Int vector_bytes) {
    uintptr_t at = (uintptr_t)data + first * vector_bytes;
    memory->streams[memory->count++] = (Stream){at, at + count * vector_bytes};
    memory->lines += ceil_div(count * vector_bytes, CACHE_LINE);
}

static PanelMemory panel_memory(const PackedJob *job, Range strips, Range depths, Int rows) {
    const Int lanes = job->call->instruction_set->lanes, word = depths.begin * job->bits / 32;
    const Int block = depths.begin / job->block_size, blocks = ceil_div(depths.end, job->block_size) - block;
    PanelMemory memory = {0};
    for (Int strip = strips.end - 1; strip >= strips.begin; strip--) {
        add_stream(&memory, job->weights, strip * job->strip_words + word, range_size(depths) * job->bits / 32,
                   lanes * WORD_BYTES);
        add_stream(&memory, job->scales, strip * job->blocks + block, blocks, lanes * FLOAT_BYTES);
        if (job->zero_points)
            add_stream(&memory, job->zero_points, strip * job->blocks + block, blocks,
                       job->has_float_zero_points ? lanes * FLOAT_BYTES : lanes);
    }
    memory.lines_per_row = ceil_div(memory.lines, rows);
    return memory;
}

static Range slice_at(const PackedJob *job, Int slice) {
    return (Range){slice * job->slice_depth, min_int(job->depth, (slice + 1) * job->slice_depth)};
}

// The sums are [panels][rows][panel width], since the result's own rows may be so far apart that they evict each other.
static void multiply_group(const Schedule *schedule, Range rows, Range strips, float *panel, float *sums,
                           Workspace *workspace) {
    const PackedJob *job = &schedule->job;
    const PackedKernels *kernels = schedule->kernels;
    const Int lanes = job->call->instruction_set->lanes, step = kernels->panel_strips, width = step * lanes;
    const Int slices = ceil_div(job->depth, job->slice_depth);
    const Int panel_sums = round_up(range_size(rows), kernels->row_granule) * width;
    memset(sums, 0, ceil_div(range_size(strips), step) * panel_sums * FLOAT_BYTES);
    for (Int slice = 0; slice < slices; slice++) {
        if (must_stop(job->call, workspace)) return;
        if (kernels->begin) kernels->begin(job);
        for (Int strip = strips.begin; strip < strips.end; strip += step) {
            bool wraps = strip + step >= strips.end;
            Int next_strip = wraps && slice + 1 < slices ? strips.begin : strip + step;
            PanelMemory next = panel_memory(job, (Range){next_strip, min_int(job->strips, next_strip + step)},
                                            slice_at(job, (slice + wraps) % slices), range_size(rows));
            for (Int i = 0; i < step; i++)  // the last panel repeats a strip to fill its width
                kernels->widen_strip(job, min_int(strip + i, strips.end - 1), slice_at(job, slice), panel + i * lanes);
            Int position = slice * job->rows + rows.begin;
            InputSlice input = {job->words + position * job->slice_words, job->runs + position * job->slice_runs,
                                range_size(rows), range_size(slice_at(job, slice)), &next};
            kernels->multiply_panel(job, &input, panel, sums + (strip - strips.begin) / step * panel_sums);
        }
    }
    Range columns = columns_of(job, strips);
    for (Int row = rows.begin; row < rows.end; row++) {
        const float *source = sums + (row - rows.begin) * width;
        for (Int column = columns.begin; column < columns.end; column += width, source += panel_sums)
            memcpy(schedule->out + row * job->columns + column, source,
                   min_int(width, columns.end - column) * FLOAT_BYTES);
        run_epilogue(schedule, row, columns, workspace);
    }
}

static Int row_granule(const Schedule *schedule) { return max_int(2, schedule->kernels->row_granule); }

static void panel_task(const void *argument, Int part, Workspace *workspace) {
    const Schedule *schedule = argument;
    const PackedJob *job = &schedule->job;
    const Int lanes = job->call->instruction_set->lanes, step = schedule->kernels->panel_strips;
    Range rows = share_of(job->rows, row_granule(schedule), part / schedule->column_parts, schedule->row_parts);
    Range strips = share_of(job->strips, step, part % schedule->column_parts, schedule->column_parts);
    // An integer panel also has three vectors for each run.
    float *panel = take(job->call, workspace, (job->slice_words + 3 * job->slice_runs) * step * lanes * WORD_BYTES);
    float *sums =
        take(job->call, workspace, round_up(range_size(rows), row_granule(schedule)) * GROUP_COLUMNS * FLOAT_BYTES);
    if (!panel || !sums) return;
    const Int groups = ceil_div(range_size(strips) * lanes, GROUP_COLUMNS);
    for (Int group = 0; group < groups; group++) {
        Range share = share_of(range_size(strips), step, group, groups);
        multiply_group(schedule, rows, (Range){strips.begin + share.begin, strips.begin + share.end}, panel, sums,
                       workspace);
    }
}

// Each share of the rows widens the weights again, and each share of the columns reads the input again.
static void split_among_threads(Schedule *schedule, double cycles) {
    const double widening_rows = 8, reading_panels = 0.5;  // what those cost, in rows and panels multiplied
    const PackedJob *job = &schedule->job;
    const Int panels = ceil_div(job->strips, schedule->kernels->panel_strips);
    const Int tasks = count_parts(job->call, INT32_MAX, cycles), threads = min_int(tasks, job->call->threads);
    const Int fewest = ceil_div(job->rows, MOST_TASK_ROWS);
    double best = INFINITY;
    for (Int row_parts = fewest; row_parts <= clamp_int(job->rows / row_granule(schedule), fewest, threads);
         row_parts++) {
        Int column_parts = clamp_int(threads / row_parts, 1, panels);
        double time = (round_up(ceil_div(job->rows, row_parts), row_granule(schedule)) + widening_rows) *
                      (ceil_div(panels, column_parts) + reading_panels);
        if (time < best) best = time, schedule->row_parts = row_parts, schedule->column_parts = column_parts;
    }
    // Smaller tasks balance the load, since a fast thread can take some from a slow one.
    schedule->column_parts *= clamp_int(panels / schedule->column_parts / 2, 1, tasks / threads);
}

static void multiply_band(Schedule *schedule, bool is_direct) {
    const PackedJob *job = &schedule->job;
    const Call *call = job->call;
    schedule->row_parts = is_direct ? 1 : count_parts(call, job->rows, 0.5 * job->rows * job->depth);
    run_tasks(call, prepare_task, schedule, schedule->row_parts);
    if (is_direct) {
        double cycles = 16.0 * job->strips * job->strip_words;
        schedule->column_parts = count_parts(call, ceil_div(job->strips, STREAMS), cycles);
        run_tasks(call, direct_task, schedule, schedule->column_parts);
    } else {
        split_among_threads(schedule, 0.5 * (job->rows + 8) * job->strips * job->depth / job->per_word);
        run_tasks(call, panel_task, schedule, schedule->row_parts * schedule->column_parts);
    }
}

PackedJob resolve_packed_rows(const Call *call, const PackedRows *weights) {
    const Int depth = weights->blocks * weights->block_size;
    return (PackedJob){.call = call,
                       .weights = pointer_at(call, weights->values),
                       .scales = floats_at(call, weights->scales),
                       .codebook = floats_at(call, weights->codebook),
                       .zero_points = pointer_at(call, weights->zero_points),
                       .has_float_zero_points = weights->has_float_zero_points,
                       .zero_point = weights->zero_point + (weights->is_signed ? 128 : 0),
                       .sign_bits = weights->is_signed ? 0x80808080 : 0,
                       .bits = weights->bits,
                       .columns = weights->count,
                       .strips = ceil_div(weights->count, call->instruction_set->lanes),
                       .strip_words = depth * weights->bits / 32,
                       .blocks = weights->blocks,
                       .block_size = weights->block_size,
                       .length = weights->length,
                       .depth = depth};
}

#if defined(__x86_64__)
// Whether each weight less its zero point is an integer that bfloat16 holds, in blocks of whole tiles.
static bool suits_bfloat16_tiles(const PackedJob *job) {
    bool has_byte_zero_points = job->zero_points ? !job->has_float_zero_points
                                                 : job->zero_point >= 0 && job->zero_point <= UINT8_MAX &&
                                                       job->zero_point == (int)job->zero_point;
    return has_byte_zero_points && !job->codebook && job->block_size % 32 == 0;
}
#endif

static const PackedKernels *choose_kernels(const PackedJob *job, const PackedProduct *product) {
    const Call *call = job->call;
    const bool quantises = product->quantises_input;
#if defined(__x86_64__)
    bool suits_amx = quantises ? call->extensions & AMX_INT8 : call->extensions & AMX_BF16 && suits_bfloat16_tiles(job);
    if (suits_amx && product->rows >= FEWEST_AMX_ROWS && request_amx())
        return quantises ? &AMX_PACKED_INTEGERS : &AMX_PACKED_FLOATS;
    if (call->instruction_set == &AVX512) {
        if (!quantises) return &AVX512_PACKED_FLOATS;
        return call->extensions & AVX512_VNNI ? &AVX512_VNNI_PACKED_INTEGERS : &AVX512_PACKED_INTEGERS;
    }
    if (call->instruction_set == &AVX2) {
        if (!quantises) return &AVX2_PACKED_FLOATS;
        return call->extensions & AVX_VNNI ? &AVX_VNNI_PACKED_INTEGERS : &AVX2_PACKED_INTEGERS;
    }
#else
    if (quantises && call->extensions & ARM_DOTPROD) return &DOTPROD_PACKED_INTEGERS;
#endif
    return quantises ? &BASELINE_PACKED_INTEGERS : &BASELINE_PACKED_FLOATS;
}

void run_packed_product(const Call *call, const void *command) {
    const PackedProduct *product = command;
    const bool is_direct = product->rows <= MOST_DIRECT_ROWS;
    Schedule schedule = {resolve_packed_rows(call, &product->weights), .chain = &product->chain};
    PackedJob *job = &schedule.job;
    schedule.kernels = choose_kernels(job, product);
    schedule.kernels->choose_slices(job, is_direct);
    const Int band = even_slice(product->rows, MOST_TASK_ROWS * call->threads);
    const Int positions = ceil_div(job->depth, job->slice_depth) * band + schedule.kernels->row_granule - 1;
    job->words = take(call, call->workspace, positions * job->slice_words * WORD_BYTES);
    job->runs = take(call, call->workspace, positions * job->slice_runs * sizeof(Run));
    for (Int row = 0; row < product->rows && !must_stop(call, call->workspace); row += band) {
        schedule.first_row = row;
        schedule.x = floats_at(call, product->x) + row * job->length;
        schedule.out = floats_at(call, product->out) + row * job->columns;
        job->rows = min_int(band, product->rows - row);
        multiply_band(&schedule, is_direct);
    }
}
