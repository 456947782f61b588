// Computing one layer by itself on all threads.
#include "bfloat16.h"
#include "partition.h"
#include "phases.h"

enum { STRIP_PIXELS = 240 };

// Channel blocks have nearly equal shares of the weights, in order.
static void note_band_weights(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Int bytes = stage->weight_bytes / stage->channel_block_count;
    const void *weights = reads_transformed_weight(stage) ? stage->transformed_weight : stage->weight;
    note_weights(workspace_lookahead(workspace), (const char *)weights + band->channel_blocks.begin * bytes,
                 range_size(band->channel_blocks) * bytes);
}

void run_band(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const InstructionSet *set = stage->call->instruction_set;
    if (must_stop(stage->call, workspace)) return;
    if (multiplies(stage)) note_band_weights(band, workspace);
    Int mark = workspace_mark(workspace);
    if (is_on_integers(stage->layer)) {
        set->on_integers->layers[stage->algorithm](band, workspace);
    } else if (stage->layer->bfloat16_parts) {
        set_float_state(FLUSH_DENORMALS);
        bfloat16_kernels(stage->call)->convolve(band, workspace);
        set_float_state(KEEP_DENORMALS);
    } else {
        if (stage->weight && !set->epilogue_needs_denormals(band)) set_float_state(FLUSH_DENORMALS);
        const bool rounds = stage->layer->out_type == TYPE_UINT16;
        (rounds ? bfloat16_kernels(stage->call)->in_float32 : set->layers[stage->algorithm])(band, workspace);
        set_float_state(KEEP_DENORMALS);
    }
    workspace_release(workspace, mark);
}

static double input_bytes_per_row(const Stage *stage) { return (double)stage->rows.stride * input_row_bytes(stage); }

static double output_bytes_per_row(const Stage *stage) {
    return (stage->epilogue.residual ? 2.0 : 1.0) * output_row_bytes(stage);
}

double prefetch_rate(const Stage *stages, Int count) {
    const Stage *last = &stages[count - 1];
    double cycles = 1;
    for (const Stage *stage = stages; stage <= last; stage++)
        cycles += multiplies(stage) * stage->rows.out_size * stage->row_cycles;
    double bytes =
        stages->rows.out_size * input_bytes_per_row(stages) + last->rows.out_size * output_bytes_per_row(last);
    return 1.5 * bytes / cycles;  // prefetching too early is cheaper than too late
}

// How many of its `rows` an unfused stage should compute at a time, so that the next ones can be prefetched meanwhile.
static Int rows_per_prefetch(const Stage *stage, Int rows) {
    if (is_on_integers(stage->layer) || stage->algorithm == BY_UNPADDED_TAPS)
        return rows;  // these prefetch only weights
    Int fitting = cache_sizes.level2 / 6 / (input_bytes_per_row(stage) + output_bytes_per_row(stage));
    Int least_pixels = stage->algorithm == BY_WINOGRAD ? 384 : stage->weight_bytes > cache_sizes.level1 ? 48 : 24;
    if (stage->layer->bfloat16_parts) least_pixels = 128;
    Int granule = stage->columns.out_size > 1 ? stage->row_granule : stage->layer->bfloat16_parts ? BLOCK_ROWS : 24;
    Int step = round_up(max_int(fitting / granule * granule, ceil_div(least_pixels, stage->columns.out_size)), granule);
    return multiplies(stage) && stage->weight_bytes <= cache_sizes.level2 / 2 ? step : rows;
}

void queue_input_prefetch(const Band *band, Int step) {
    const Stage *stage = band->stage;
    if (stage->layer->planes || is_3d(stage) || stage->algorithm == BY_UPSAMPLE_CONCAT || !stage->rows.kernel) return;
    Int first = clamp_int(window_reach(&stage->rows, band->rows).end, 0, stage->rows.size);
    Int rows = min_int(step * stage->rows.stride, stage->rows.size - first);
    band->prefetcher->streams[STREAM_INPUT] =
        byte_stream(rows ? row_at(&band->x, first) : NULL, rows * band->x.row_bytes);
}

void queue_output_prefetch(const Band *band, Int step) {
    const Stage *stage = band->stage;
    Int row_elements = stage->columns.out_size * stage->out_channels, bytes = stage->out_element_bytes;
    Int done = range_size(band->rows) * row_elements;
    Int count = min_int(step, stage->rows.out_size - band->rows.end) * row_elements;
    Epilogue next = epilogue_from(&stage->epilogue, band_first_pixel(band) * stage->out_channels + done, 0);
    band->prefetcher->streams[STREAM_RESIDUAL] = stream_of(next.residual, count);
    band->prefetcher->streams[STREAM_OUTPUT] = byte_stream(band->out_bytes + done * bytes, count * bytes);
}

Rows image_rows(const Stage *stage, const void *x, Int image) {
    const Int channels = stage->layer->planes ? stage->layer->planes : stage->pixel_channels;
    const Int row_bytes = stage->columns.size * channels * stage->element_bytes;
    if (is_3d(stage)) image = image / stage->slices.out_size * stage->slices.size;
    return (Rows){x ? (char *)x + image * stage->rows.size * row_bytes : NULL, 0, stage->rows.size, row_bytes};
}

void for_each_image(const Stage *stage, Range granules, ImageVisitor *visit, void *job, Workspace *workspace) {
    const Int each = granules_per_image(stage);
    for (Int image = granules.begin / each; image * each < granules.end && range_size(granules); image++) {
        Range rows = {max_int(0, granules.begin - image * each) * stage->row_granule,
                      min_int(stage->rows.out_size, (granules.end - image * each) * stage->row_granule)};
        visit(job, image, rows, workspace);
    }
}

typedef struct {
    Stage stage;
    ImageVisitor *visit;  // its job is a StageTask
    const uint8_t *x;
    uint8_t *out;
    Int batch;
    Partition parts;
} StageJob;

typedef struct {
    const StageJob *job;
    Range granules, channel_blocks, tile_columns;
    Skipped skipped;
    bool has_more_rows, has_more_channels;  // what the same thread is likely to go on with
    bool has_weights;                       // it is likely to have read them for the rows above
} StageTask;

static void run_image_rows(void *argument, Int image, Range rows, Workspace *workspace) {
    const StageTask *task = argument;
    const Stage *stage = &task->job->stage;
    Prefetcher prefetcher = {0};
    const Rows x = image_rows(stage, task->job->x, image);
    Band band = {stage,
                 image,
                 rows,
                 task->channel_blocks,
                 x,
                 .prefetcher = &prefetcher,
                 task->tile_columns,
                 .has_more_channels = task->has_more_channels};
    const bool has_whole_rows =
        range_size(task->channel_blocks) == stage->channel_block_count && !task->tile_columns.end;
    Int step = has_whole_rows ? rows_per_prefetch(stage, range_size(rows)) : range_size(rows);
    const bool goes_on = task->has_more_rows && multiplies(stage) && !task->tile_columns.end;
    if (step < range_size(rows) || goes_on) prefetcher.bytes_per_cycle = prefetch_rate(stage, 1);
    for (Int row = rows.begin; row < rows.end; row += step) {
        band.rows = (Range){row, min_int(rows.end, row + step)};
        band.out_bytes = task->job->out + (image * stage->rows.out_size + row) * output_row_bytes(stage);
        const Int above = image * stage->rows.out_size;  // where pixels are skipped, a granule is a row
        band.skipped = (Skipped){above + row == task->granules.begin ? task->skipped.before : 0,
                                 above + band.rows.end == task->granules.end ? task->skipped.after : 0};
        band.is_first =
            row == rows.begin && !task->has_weights && image == task->granules.begin / granules_per_image(stage);
        if (band.rows.end < rows.end || goes_on) {
            const Int ahead = band.rows.end < rows.end ? step : min_int(step, ceil_div(range_size(rows), 2));
            queue_input_prefetch(&band, ahead);
            if (has_whole_rows) queue_output_prefetch(&band, ahead);
        }
        run_band(&band, workspace);
    }
}

// Winograd's bands are four rows tall, which may be too coarse for many threads. Their columns can be split,
// in place of the channels.
static Int tile_columns(const StageJob *job) {
    const Stage *stage = &job->stage;
    const bool splits =
        stage->algorithm == BY_WINOGRAD && !is_on_integers(stage->layer) && job->visit == run_image_rows;
    return splits ? ceil_div(stage->columns.out_size, WINOGRAD_TILE) : 1;
}

// The fewest pixels that are worth a pass over the weights.
static Int least_piece_pixels(const Stage *stage) {
    if (stage->algorithm == BY_WINOGRAD) return stage->transformed_weight ? 96 : 448;
    if (!multiplies(stage)) return stage->rows.kernel > 1 ? 2 * stage->columns.out_size : 1;
    return stage->layer->bfloat16_parts || is_on_integers(stage->layer) ? BLOCK_ROWS : 20;
}

// Cut a task in two, along the axis where that repeats the least work. `task` keeps the first half. Returns the second,
// which has no job if the task is too small.
static StageTask halve(StageTask *task) {
    const Stage *stage = &task->job->stage;
    const Int rows = range_size(task->granules) * stage->row_granule, all_columns = tile_columns(task->job);
    const Range columns = task->tile_columns.end ? task->tile_columns : (Range){0, all_columns};
    const double channel_share = (double)range_size(task->channel_blocks) / stage->channel_block_count;
    const double column_share = (double)range_size(columns) / all_columns;
    StageTask rest = *task;
    if (rows * stage->row_cycles * channel_share * column_share < 2 * LEAST_PIECE_CYCLES) return (StageTask){0};

    const bool has_many_pixels = rows * stage->columns.out_size * column_share >= 2 * least_piece_pixels(stage);
    const bool splits_rows = has_many_pixels && range_size(task->granules) > 1;
    const bool reads_in_place = stage->algorithm == BY_POINTWISE && !rounds_input(stage);
    const bool has_large_weights =
        stage->weight_bytes * channel_share > (reads_in_place ? 0.5 : 2) * rows * input_bytes_per_row(stage);
    const bool may_split_channels =
        range_size(task->channel_blocks) > 1 + stage->layer->has_half_panels && !task->tile_columns.end;
    if (may_split_channels && (has_large_weights || !has_many_pixels)) {
        task->channel_blocks.end = rest.channel_blocks.begin =
            rest.channel_blocks.end - range_size(rest.channel_blocks) / 2;
        task->has_more_channels = true, rest.has_weights = false;
    } else if (splits_rows) {
        task->granules.end = rest.granules.begin = rest.granules.end - range_size(rest.granules) / 2;
        task->has_more_rows = rest.has_weights = true;
        task->skipped.after = rest.skipped.before = 0;
    } else if (has_many_pixels && range_size(columns) > 1) {
        task->tile_columns = rest.tile_columns = columns;
        task->tile_columns.end = rest.tile_columns.begin = columns.end - range_size(columns) / 2;
    } else {
        return (StageTask){0};
    }
    return rest;
}

// Cores differ in speed, so a thread's part is cut into a half, a quarter and so on. A fast thread takes a slow one's
// last pieces, which are small.
static void stage_task(const void *argument, Int index, Workspace *workspace) {
    const StageJob *job = argument;
    const Partition *parts = &job->parts;
    const Int blocks = job->stage.channel_block_count, granules = job->batch * granules_per_image(&job->stage);
    Int part = index / parts->pieces;
    StageTask task = {job, .channel_blocks = share_of(blocks, 1, part % parts->channel_parts, parts->channel_parts)};
    part /= parts->channel_parts;
    if (parts->column_parts > 1)
        task.tile_columns = share_of(tile_columns(job), 1, part % parts->column_parts, parts->column_parts);
    part /= parts->column_parts;
    if (parts->splits_rows) {
        const Int width = job->stage.columns.out_size;
        const Range pixels = share_of(granules * width, 1, part, parts->row_parts);
        task.granules = (Range){pixels.begin / width, ceil_div(pixels.end, width)};
        task.skipped = (Skipped){pixels.begin % width, task.granules.end * width - pixels.end};
    } else {
        task.granules = share_of(granules, 1, part, parts->row_parts);
    }
    for (Int piece = 0; piece < index % parts->pieces && task.job; piece++) task = halve(&task);
    if (!task.job) return;
    if (index % parts->pieces + 1 < parts->pieces) halve(&task);
    for_each_image(&job->stage, task.granules, job->visit, &task, workspace);
}

static void run_split(StageJob *job) {
    const Partition *parts = &job->parts;
    job->parts = partition_stage(&job->stage, job->batch, tile_columns(job));
    if (parts->skips_transformed_weight) skip_transformed_weight(&job->stage);
    run_tasks(job->stage.call, stage_task, job,
              parts->row_parts * parts->column_parts * parts->channel_parts * parts->pieces);
}

// A 1-D convolution has an image of one row, so it is split among threads along its length instead.
static bool is_long_1d_convolution(const Stage *stage) {
    const Algorithm algorithm = stage->algorithm;
    const bool convolves = algorithm == BY_TAPS || algorithm == BY_UNPADDED_TAPS || algorithm == BY_DEPTHWISE;
    return convolves && !stage->layer->planes && !is_3d(stage) && stage->rows.size == 1 && stage->rows.out_size == 1 &&
           stage->columns.out_size > 2 * STRIP_PIXELS;
}

// Compute some outputs of a 1-D convolution, as a stage of their own on the inputs that they read.
static void run_strip(const StageJob *job, Int image, Range outputs, Workspace *workspace) {
    const Window *whole = &job->stage.columns;
    Range reach = window_reach(whole, outputs);
    Range inputs = {clamp_int(reach.begin, 0, whole->size), clamp_int(reach.end, 0, whole->size)};
    Stage strip = job->stage;
    strip.columns.size = range_size(inputs);
    strip.columns.out_size = range_size(outputs);
    strip.columns.pad_before = max_int(0, -reach.begin);
    strip.first_pixel = image * whole->out_size + outputs.begin;
    Rows x =
        image_rows(&strip, job->x + (image * whole->size + inputs.begin) * strip.channels * strip.element_bytes, 0);
    void *out = job->out + strip.first_pixel * strip.out_channels * strip.out_element_bytes;
    Prefetcher prefetcher = {0};
    Band band = {&strip, 0, {0, 1}, {0, strip.channel_block_count}, x, {out}, &prefetcher};
    run_band(&band, workspace);
}

static void strip_task(const void *argument, Int part, Workspace *workspace) {
    const StageJob *job = argument;
    Int width = job->stage.columns.out_size, strips = ceil_div(width, STRIP_PIXELS);
    Range own = share_of(job->batch * strips, 1, part, job->parts.row_parts);
    for (Int i = own.begin; i < own.end; i++)
        run_strip(job, i / strips, share_of(width, 24, i % strips, strips), workspace);
}

// The job is for the image that the phases make.
typedef struct {
    StageJob over_phases;
    const Stage *stage;
} PhasesJob;

static void run_phase_rows(void *argument, Int volume, Range rows, Workspace *workspace) {
    const StageTask *task = argument;
    const Stage *stage = ((const PhasesJob *)task->job)->stage;
    const Rows x = image_rows(stage, task->job->x, volume * stage->slices.out_size);
    const Int mark = workspace_mark(workspace);
    Prefetcher prefetcher = {0};
    Band band = {stage, volume, rows, task->channel_blocks, x, {(float *)task->job->out}, &prefetcher};
    stage->call->instruction_set->layers[BY_WINOGRAD_PHASES](&band, workspace);
    workspace_release(workspace, mark);
}

// A pixelwise stage treats its batch as one column of pixels.
static void reshape_pixelwise(StageJob *job) {
    Stage *stage = &job->stage;
    if (!is_pixelwise(stage) || stage->layer->integers.image_stride) return;
    const Int pixels = job->batch * stage->rows.size * stage->columns.size, each = pixels / stage->call->threads;
    stage->row_cycles /= stage->columns.size;
    stage->rows.size = stage->rows.out_size = pixels;
    stage->columns.size = stage->columns.out_size = job->batch = 1;
    const bool may_use_tiles = stage->layer->bfloat16_parts || is_on_integers(stage->layer);
    stage->row_granule = may_use_tiles ? BLOCK_ROWS / 2 : each > 400 ? 24 : each > 100 ? 6 : 2;
}

double stage_cycles(const Stage *stage, Int batch) {
    const Call *call = stage->call;
    if (call->threads == 1 || stage->algorithm == BY_WINOGRAD_PHASES || is_long_1d_convolution(stage))
        return batch * stage->rows.out_size * stage->row_cycles / call->threads + barrier_cycles(call);
    StageJob job = {*stage, run_image_rows, .batch = batch};
    reshape_pixelwise(&job);
    return partition_stage(&job.stage, job.batch, tile_columns(&job)).cycles;
}

void run_stage(const Stage *stage, Int batch, const void *x, void *out) {
    if (stage->algorithm == BY_WINOGRAD_PHASES) {
        PhasesJob job = {{stage_over_phases(stage), run_phase_rows, x, out, batch / stage->slices.out_size}, stage};
        run_split(&job.over_phases);
        return;
    }
    StageJob job = {*stage, run_image_rows, x, out, batch};
    if (is_long_1d_convolution(stage)) {
        Int strips = batch * ceil_div(stage->columns.out_size, STRIP_PIXELS);
        job.parts.row_parts = count_parts(stage->call, strips, batch * stage->row_cycles);
        run_tasks(stage->call, strip_task, &job, job.parts.row_parts);
        return;
    }
    reshape_pixelwise(&job);
    run_split(&job);
}
