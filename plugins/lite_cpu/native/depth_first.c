// Running a series of layers depth first. Large images do not fit in cache, and writing each layer's output to memory
// costs more than computing it. So each thread takes its share of the last layer's rows, a few at a time, and pulls
// the rows that those need through small rings that stay in its own cache. A cost model says where to cut the series.
#include "layers.h"

enum {
    MAX_DEPTH = 12,
    LEAST_PIXELS_PER_STEP = 40,  // fewer would leave a matrix product waiting for its weights
    ENOUGH_PIXELS_PER_STEP = 1200,
    MOST_OVERSHOOT = 3,  // times the second-level cache: what the third level can be trusted to hold
    BARRIER_CYCLES = 3000,
};

// How a segment of consecutive stages runs: how many rows each makes at a time, and keeps for the next.
typedef struct {
    const Stage *stages;
    Int count, batch, parts;
    Int steps[MAX_DEPTH], capacities[MAX_DEPTH];
    const float *x;
    float *out;
} Segment;

// The rows of its input that a stage reads.
static Range rows_under(const Stage *stage, Range rows) {
    if (!stage->rows.kernel) return (Range){0, stage->rows.size};
    Range reach = window_reach(&stage->rows, rows);
    return (Range){clamp_int(reach.begin, 0, stage->rows.size), clamp_int(reach.end, 0, stage->rows.size)};
}

static Int rows_held(const Stage *stage, Int step) {
    return stage->rows.kernel ? min_int(stage->rows.size, range_size(window_reach(&stage->rows, (Range){0, step})))
                              : stage->rows.size;
}

// A depthwise layer reuses what it loads only within a step, and makes no more at a time than its reader asks for.
static Int least_rows(const Stage *stage, bool has_producer) {
    const Stage *depthwise = stage->algorithm != BY_DEPTHWISE && has_producer ? stage - 1 : stage;
    return depthwise->algorithm == BY_DEPTHWISE && depthwise->rows.kernel >= 5 ? 4 : 1;
}

// Let the stages make about `pixels` at a time. Returns the bytes that must then stay in cache.
static Int choose_steps(Segment *segment, Int pixels) {
    Int bytes = 0, wanted = INT64_MAX;
    for (Int i = segment->count - 1; i >= 0; i--) {
        const Stage *stage = &segment->stages[i];
        Int granule = stage->row_granule, height = stage->rows.out_size;
        Int rows = max_int(least_rows(stage, i > 0), ceil_div(pixels, stage->columns.out_size));
        segment->steps[i] = round_up(min_int(even_slice(height, rows), wanted), granule);
        if (i + 1 < segment->count) {
            Int held = rows_held(stage + 1, segment->steps[i + 1]) + granule - 1;
            segment->capacities[i] = min_int(height, round_up(held, granule));
            bytes += segment->capacities[i] * output_row_floats(stage) * FLOAT_BYTES;
        }
        bytes += stage->weight_bytes + (stage->algorithm == BY_WINOGRAD ? cache_sizes.level2 / 4 : 0);
        wanted = segment->steps[i] * stage->rows.stride;
    }
    const Stage *first = segment->stages;
    return bytes + (rows_held(first, segment->steps[0]) - segment->steps[0]) * input_row_floats(first) * FLOAT_BYTES;
}

static Int cache_budget(void) { return cache_sizes.level2 * 7 / 10; }

// Choose the largest steps that fit in cache, or else the smallest. Returns the bytes that they need.
static Int fit_segment(Segment *segment) {
    Int pixels = LEAST_PIXELS_PER_STEP;
    while (pixels < ENOUGH_PIXELS_PER_STEP && choose_steps(segment, 2 * pixels) <= cache_budget() * 7 / 10) pixels *= 2;
    return choose_steps(segment, pixels);
}

// Cycles to write a byte and read it again, when a thread goes through so many bytes in between.
static double round_trip_cycles(double distance) {
    return distance < cache_sizes.level2 / 3 ? 0.05 : distance < MOST_OVERSHOOT * cache_sizes.level2 ? 0.2 : 0.4;
}

static double output_bytes_per_thread(const Stage *stage, Int batch) {
    return (double)batch * stage->rows.out_size * output_row_floats(stage) * FLOAT_BYTES / stage->call->threads;
}

// Roughly the cycles until every thread is done with a segment, its output's trip through memory included.
static double estimate_cycles(const Segment *segment, Int working_bytes) {
    const Stage *last = &segment->stages[segment->count - 1];
    const Int threads = last->call->threads, height = last->rows.out_size;
    double bytes = output_bytes_per_thread(last, segment->batch);
    double cycles = bytes * round_trip_cycles(bytes) + (threads > 1) * BARRIER_CYCLES;
    if (segment->count == 1) return cycles + segment->batch * height * last->row_cycles / threads;

    double spilled = fmin(1, (double)working_bytes / cache_budget() - 1);
    Int granules = ceil_div(height, last->row_granule), share = ceil_div(segment->batch * granules, threads);
    Int images = share / granules, rows = share % granules * last->row_granule;  // and a strip, with its margins
    for (const Stage *stage = last; stage >= segment->stages; stage--) {
        rows = min_int(stage->rows.out_size, round_up(rows, stage->row_granule));
        cycles += (images * stage->rows.out_size + rows) * stage->row_cycles;
        if (rows) rows = rows_held(stage, rows);
        if (spilled <= 0) continue;
        // What does not fit goes through the next level: the rings once, and the weights on every step.
        double steps =
            (double)segment->batch * stage->rows.out_size / threads / segment->steps[stage - segment->stages];
        double ring_bytes = stage < last ? output_bytes_per_thread(stage, segment->batch) : 0;
        cycles += spilled * round_trip_cycles(cache_sizes.level2) * (steps * stage->weight_bytes / 2 + ring_bytes);
    }
    return cycles;
}

// One thread's way down one image.
typedef struct {
    const Segment *segment;
    Int image;
    Rows outputs[MAX_DEPTH];
    Int made[MAX_DEPTH];  // the next row of each stage
    Lookahead lookahead;
    Workspace *workspace;
} Descent;

static Int rows_before_wrap(const Rows *ring, Int row) { return ring->capacity - (row - ring->first) % ring->capacity; }

// Make stage `index`'s rows up to `end`, which the ring must have room for.
static void make_rows(Descent *descent, Int index, Int end) {
    const Segment *segment = descent->segment;
    const Stage *stage = &segment->stages[index];
    const Rows *out = &descent->outputs[index];
    end = min_int(stage->rows.out_size, round_up(end, stage->row_granule));
    while (descent->made[index] < end) {
        Int begin = descent->made[index];
        Range rows = {begin, min_int(end, begin + min_int(segment->steps[index], rows_before_wrap(out, begin)))};
        if (index && stage->algorithm == BY_POINTWISE) {  // it reads its rows as one run
            Rows *x = &descent->outputs[index - 1];
            if (descent->made[index - 1] == begin) x->first = begin;
            rows.end = min_int(rows.end, begin + rows_before_wrap(x, begin));
        }
        if (index) make_rows(descent, index - 1, rows_under(stage, rows).end);
        Rows x = index ? descent->outputs[index - 1] : image_rows(stage, segment->x, descent->image);
        Band band = {
            stage, descent->image, rows, {0, stage->channel_pieces}, x, row_at(out, begin), &descent->lookahead};
        if (index == 0) look_at_next_input(&band, segment->steps[index]);
        if (index == segment->count - 1) look_at_next_output(&band, segment->steps[index]);
        run_band(&band, descent->workspace);
        descent->made[index] = rows.end;
    }
}

static void descend(const void *argument, Int image, Range rows, Workspace *workspace) {
    const Segment *segment = argument;
    const Int last = segment->count - 1, mark = workspace_mark(workspace);
    Descent descent = {segment, image, .lookahead.bytes_per_cycle = lookahead_pace(segment->stages, segment->count),
                       .workspace = workspace};
    for (Int i = last, begin = rows.begin; i >= 0; i--) {
        const Stage *stage = &segment->stages[i];
        Int stride = output_row_floats(stage), height = stage->rows.out_size, capacity = segment->capacities[i];
        descent.made[i] = begin = begin / stage->row_granule * stage->row_granule;
        descent.outputs[i] = i == last ? (Rows){segment->out + image * height * stride, 0, height, stride}
                                       : (Rows){take(stage->call, workspace, capacity * stride * FLOAT_BYTES),
                                                capacity < height ? begin : 0, capacity, stride};
        if (!descent.outputs[i].data) return;
        begin = rows_under(stage, (Range){begin, begin + 1}).begin;
    }
    make_rows(&descent, last, rows.end);
    workspace_release(workspace, mark);
}

static void segment_task(const void *argument, Int part, Workspace *workspace) {
    const Segment *segment = argument;
    for_each_image(&segment->stages[segment->count - 1], segment->batch, part, segment->parts, descend, segment,
                   workspace);
}

static void run_segment(Segment *segment) {
    const Call *call = segment->stages->call;
    if (segment->count == 1) {
        run_stage(segment->stages, segment->batch, segment->x, segment->out);
        return;
    }
    fit_segment(segment);
    segment->parts = segment->batch % call->threads ? call->threads : segment->batch;
    run_tasks(call, segment_task, segment, segment->parts);
}

// lengths[i] is the length of the segment that starts at stage i, on the cheapest way from there to the end.
static void choose_cuts(const Stage *stages, Int count, Int batch, Int *lengths, double *costs) {
    costs[count] = 0;
    for (Int first = count - 1; first >= 0; first--) {
        costs[first] = INFINITY;
        for (Int length = 1; length <= min_int(MAX_DEPTH, count - first); length++) {
            Segment segment = {stages + first, length, batch};
            Int working_bytes = length > 1 ? fit_segment(&segment) : 0;
            if (working_bytes > MOST_OVERSHOOT * cache_sizes.level2) break;
            double cost = estimate_cycles(&segment, working_bytes) + costs[first + length];
            if (cost < costs[first]) costs[first] = cost, lengths[first] = length;
        }
    }
}

void run_layers(const Call *call, const void *command) {
    const Layers *layers = command;
    const Int count = layers->layers.count, batch = layers->batch;
    Stage *stages = take(call, call->workspace, count * sizeof(Stage));
    Int *lengths = take(call, call->workspace, count * sizeof(Int));
    double *costs = take(call, call->workspace, (count + 1) * sizeof(double));
    if (!stages || !lengths || !costs || !batch) return;
    for (Int i = 0; i < count; i++) {
        const Layer *layer = &ITEMS(Layer, layers->layers)[i];
        if (!layer->rows.out_size || !layer->columns.out_size || !layer->out_channels) return;
        stages[i] = prepare_stage(call, layer);
    }
    choose_cuts(stages, count, batch, lengths, costs);

    // What lies between segments takes turns in two buffers.
    Int floats[2] = {0, 0};
    for (Int first = 0, turn = 0; first + lengths[first] < count; first += lengths[first], turn ^= 1) {
        const Stage *last = &stages[first + lengths[first] - 1];
        floats[turn] = max_int(floats[turn], batch * last->rows.out_size * output_row_floats(last));
    }
    float *between[2];
    for (Int turn = 0; turn < 2; turn++)
        if (!(between[turn] = take(call, call->workspace, floats[turn] * FLOAT_BYTES))) return;

    const float *x = floats_at(call, layers->x);
    for (Int first = 0, turn = 0; first < count; first += lengths[first], turn ^= 1) {
        Segment segment = {stages + first, lengths[first], batch, .x = x};
        x = segment.out = first + lengths[first] < count ? between[turn] : floats_at(call, layers->out);
        run_segment(&segment);
    }
}
