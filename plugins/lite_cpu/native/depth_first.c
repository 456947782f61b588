// Depth-first fusion of consecutive layers. Large images do not fit in cache, and writing each layer's output to memory
// costs more than computing it. So each thread computes its share of the last layer's rows, a few at a time, and the
// earlier layers produce just the rows that those need, into small ring buffers that stay in that thread's cache. A
// cost model splits the layers into fusion groups, between which whole images go through memory.
#include "bfloat16.h"
#include "partition.h"
#include "stealing.h"

enum {
    MAX_DEPTH = 12,
    LEAST_PIXELS_PER_STEP = 40,  // fewer would leave a matrix product waiting for its weights
    ENOUGH_PIXELS_PER_STEP = 1200,
    MOST_OVERSHOOT = 3,  // a group's working set may be this many times the L2 cache; L3 holds the excess
    START_CYCLES = 3000,  // for a thread to begin on another's rows
    LEAST_SLOT_PIXELS = 64,
    MOST_SLOTS_PER_PART = 8,
};

// Consecutive stages that run depth first. Stage i computes steps[i] rows at a time, into a ring buffer of
// capacities[i] rows.
typedef struct {
    const Stage *stages;
    Int count, batch, parts;
    Int pixels;  // in a step, roughly
    Int steps[MAX_DEPTH], capacities[MAX_DEPTH];
    const char *x;
    char *out;
    SlotRun *runs;       // of each part
    Int slots;           // equal shares of the last stage's rows
    double start_slots;  // what it costs to start in the middle of an image, in slots
} FusionGroup;

// The rows of its input that a stage reads.
static Range rows_under(const Stage *stage, Range rows) {
    if (!stage->rows.kernel) return (Range){0, stage->rows.size};
    Range reach = window_reach(&stage->rows, rows);
    return (Range){clamp_int(reach.begin, 0, stage->rows.size), clamp_int(reach.end, 0, stage->rows.size)};
}

// How many input rows lie under this many consecutive output rows, which are spread over some images.
static Int rows_held_in(const Stage *stage, Int rows, Int images) {
    const Int all = images * stage->rows.size;
    return stage->rows.kernel ? min_int(all, range_size(window_reach(&stage->rows, (Range){0, rows}))) : all;
}

static Int rows_held(const Stage *stage, Int step) { return rows_held_in(stage, step, 1); }

// A depthwise layer with a tall window needs several rows per step to reuse the inputs that it loads. It computes only
// the rows that the next layer asks for, so that layer must take several at a time too.
static Int least_rows(const Stage *stage, bool has_producer) {
    const Stage *depthwise = stage->algorithm != BY_DEPTHWISE && has_producer ? stage - 1 : stage;
    return depthwise->algorithm == BY_DEPTHWISE && depthwise->rows.kernel >= 5 ? 4 : 1;
}

// Choose steps of about `pixels` pixels for each stage. Returns the working set in bytes.
static Int choose_steps(FusionGroup *group, Int pixels) {
    Int bytes = 0, wanted = INT64_MAX;
    for (Int i = group->count - 1; i >= 0; i--) {
        const Stage *stage = &group->stages[i];
        Int granule = stage->row_granule, height = stage->rows.out_size;
        Int rows = max_int(least_rows(stage, i > 0), ceil_div(pixels, stage->columns.out_size));
        group->steps[i] = round_up(min_int(even_slice(height, rows), wanted), granule);
        if (i + 1 < group->count) {
            Int held = rows_held(stage + 1, group->steps[i + 1]) + granule - 1;
            group->capacities[i] = min_int(height, round_up(held, granule));
            bytes += group->capacities[i] * output_row_bytes(stage);
        }
        bytes += stage->weight_bytes + (stage->algorithm == BY_WINOGRAD ? cache_sizes.level2 / 4 : 0);
        wanted = group->steps[i] * stage->rows.stride;
    }
    const Stage *first = group->stages;
    return bytes + (rows_held(first, group->steps[0]) - group->steps[0]) * input_row_bytes(first);
}

static Int cache_budget(void) { return cache_sizes.level2 * 7 / 10; }

// Choose the largest steps that fit in cache, or else the smallest. The search starts from `group->pixels`, if a
// shorter group has set that. Returns the working set in bytes.
static Int fit_group(FusionGroup *group) {
    Int least = LEAST_PIXELS_PER_STEP, bytes;
    for (Int i = 0; i < group->count; i++) {
        if (group->stages[i].layer->bfloat16_parts) least = max_int(least, 2 * BLOCK_ROWS);
        if (is_on_integers(group->stages[i].layer)) least = 4 * BLOCK_ROWS;
    }
    Int pixels = least;
    while (pixels < (group->pixels ? group->pixels : ENOUGH_PIXELS_PER_STEP)) pixels *= 2;
    while ((bytes = choose_steps(group, pixels)) > cache_budget() * 7 / 10 && pixels > least) pixels /= 2;
    group->pixels = pixels;
    return bytes;
}

// Cycles to write a byte and read it back, if the thread touches `distance` other bytes in between.
static double round_trip_cycles(double distance) {
    return distance < cache_sizes.level2 / 3 ? 0.05 : distance < MOST_OVERSHOOT * cache_sizes.level2 ? 0.2 : 0.4;
}

static double output_bytes_per_thread(const Stage *stage, Int batch) {
    return (double)batch * stage->rows.out_size * output_row_bytes(stage) / stage->call->threads;
}

// A layer on integers is so fast that each step's own cost counts: to start, and for a GEMM to round its rows up to
// whole tiles and bring its weights to L1, or to transform them.
static double integer_step_cycles(const Stage *stage) {
    return 1000 + stage->weight_bytes / (stage->algorithm == BY_WINOGRAD ? 2.5 : 16);
}

// Roughly the cycles until every thread has finished the group, including writing its output and reading it back.
static double estimate_cycles(const FusionGroup *group, Int working_bytes) {
    const Stage *last = &group->stages[group->count - 1];
    const Call *call = last->call;
    const Int threads = call->threads, height = last->rows.out_size;
    double bytes = output_bytes_per_thread(last, group->batch);
    double cycles = (1 - remote_share(call)) * bytes * round_trip_cycles(bytes);
    if (group->count == 1) return cycles + stage_cycles(last, group->batch);

    double spilled = fmin(1, (double)working_bytes / cache_budget() - 1);
    Int granules = ceil_div(height, last->row_granule), share = ceil_div(group->batch * granules, threads);
    Int images = share / granules, rows = share % granules * last->row_granule;  // whole images, and some more rows
    const Int spanned = group->batch > 1 && rows && granules % share ? 2 : 1;  // images that those rows may lie in
    // Threads that have few rows cannot take over each other's, so they wait for the slowest.
    const bool is_shared = group->batch * granules > 1;
    const double imbalance = 1 + is_shared * 0.8 * remote_share(call) / (share + 1);
    cycles += is_shared * barrier_cycles(call) + write_cycles(call, (images * height + rows) * output_row_bytes(last));
    for (const Stage *stage = last; stage >= group->stages; stage--) {
        rows = min_int(spanned * stage->rows.out_size, round_up(rows, stage->row_granule));
        const double computing = (images * stage->rows.out_size + rows) * stage->row_cycles;
        cycles += threads > 1 ? cycles_with_weights(stage, imbalance * computing, 1) : computing;
        if (rows) rows = rows_held_in(stage, rows, spanned);
        double steps = (double)group->batch * stage->rows.out_size / threads / group->steps[stage - group->stages];
        if (is_on_integers(stage->layer)) cycles += integer_step_cycles(stage) * steps;
        if (spilled <= 0) continue;
        // What does not fit in L2 comes from L3: the ring buffers once, and the weights on every step.
        double ring_bytes = stage < last ? output_bytes_per_thread(stage, group->batch) : 0;
        cycles += spilled * round_trip_cycles(cache_sizes.level2) * (steps * stage->weight_bytes / 2 + ring_bytes);
    }
    const Stage *first = group->stages;
    return cycles + read_cycles(call, (images * first->rows.size + rows) * input_row_bytes(first));
}

// The most that it can save to keep a stage's output in the threads' ring buffers.
static double cut_cycles(const Stage *stage, Int batch) {
    const double bytes = output_bytes_per_thread(stage, batch);
    return barrier_cycles(stage->call) + bytes * round_trip_cycles(bytes) + 2 * write_cycles(stage->call, bytes);
}

// The state of one thread as it works down one image.
typedef struct {
    const FusionGroup *group;
    Int image;
    Rows outputs[MAX_DEPTH];
    Int made[MAX_DEPTH];  // the next row of each stage
    Prefetcher prefetcher;
    Workspace *workspace;
    Int mark;  // of the workspace, before the ring buffers
    bool has_run[MAX_DEPTH];
} Traversal;

static Int rows_before_wrap(const Rows *ring, Int row) { return ring->capacity - (row - ring->first) % ring->capacity; }

// Compute the rows of stage `index` up to `end`. Its ring buffer must have room for them.
static void make_rows(Traversal *traversal, Int index, Int end) {
    const FusionGroup *group = traversal->group;
    const Stage *stage = &group->stages[index];
    const Rows *out = &traversal->outputs[index];
    end = min_int(stage->rows.out_size, round_up(end, stage->row_granule));
    while (traversal->made[index] < end && !stage->call->fault->code) {
        Int begin = traversal->made[index];
        Range rows = {begin, min_int(end, begin + min_int(group->steps[index], rows_before_wrap(out, begin)))};
        if (index && is_pixelwise(stage)) {  // it needs its input rows contiguous, so stop where they wrap
            Rows *x = &traversal->outputs[index - 1];
            if (traversal->made[index - 1] == begin) x->first = begin;
            rows.end = min_int(rows.end, begin + rows_before_wrap(x, begin));
        }
        if (index) make_rows(traversal, index - 1, rows_under(stage, rows).end);
        Rows x = index ? traversal->outputs[index - 1] : image_rows(stage, group->x, traversal->image);
        Band band = {stage,
                     traversal->image,
                     rows,
                     {0, stage->channel_block_count},
                     x,
                     {row_at(out, begin)},
                     &traversal->prefetcher,
                     .is_first = !traversal->has_run[index]};
        traversal->has_run[index] = true;
        if (index == 0) queue_input_prefetch(&band, group->steps[index]);
        if (index == group->count - 1) queue_output_prefetch(&band, group->steps[index]);
        run_band(&band, traversal->workspace);
        traversal->made[index] = rows.end;
    }
}

// Begin with empty ring buffers. Returns false if memory has run out.
static bool start_at(Traversal *traversal, Int image, Int row) {
    const FusionGroup *group = traversal->group;
    workspace_release(traversal->workspace, traversal->mark);
    traversal->image = image;
    for (Int last = group->count - 1, i = last; i >= 0; i--) {
        const Stage *stage = &group->stages[i];
        Int stride = output_row_bytes(stage), height = stage->rows.out_size, capacity = group->capacities[i];
        traversal->made[i] = row = row / stage->row_granule * stage->row_granule;
        traversal->outputs[i] = i == last ? (Rows){group->out + image * height * stride, 0, height, stride}
                                          : (Rows){take(stage->call, traversal->workspace, capacity * stride),
                                                   capacity < height ? row : 0, capacity, stride};
        if (!traversal->outputs[i].data) return false;
        row = rows_under(stage, (Range){row, row + 1}).begin;
    }
    return true;
}

static void run_depth_first(void *argument, Int image, Range rows, Workspace *workspace) {
    Traversal *traversal = argument;
    const Int last = traversal->group->count - 1;
    const bool goes_on = traversal->image == image && traversal->made[last] == rows.begin;
    if (goes_on || start_at(traversal, image, rows.begin)) make_rows(traversal, last, rows.end);
}

// A thread that goes on from one slot to the next computes no row twice.
static void group_task(const void *argument, Int part, Workspace *workspace) {
    const FusionGroup *group = argument;
    const Stage *last = &group->stages[group->count - 1];
    Traversal traversal = {group, -1, .prefetcher.bytes_per_cycle = prefetch_rate(group->stages, group->count),
                           .workspace = workspace, .mark = workspace_mark(workspace)};
    do {
        for (Int slot; (slot = take_slot(&group->runs[part])) >= 0;) {
            const Range granules = share_of(group->batch * granules_per_image(last), 1, slot, group->slots);
            for_each_image(last, granules, run_depth_first, &traversal, workspace);
        }
    } while (last->call->holds_pool && steal_slots(group->runs, group->parts, part, group->start_slots));
}

// Cycles for some rows in the middle of an image, with all the earlier stages' rows under them.
static double cycles_from_scratch(const FusionGroup *group, Int rows) {
    double cycles = 0;
    for (const Stage *stage = &group->stages[group->count - 1]; stage >= group->stages && rows; stage--) {
        rows = min_int(stage->rows.out_size, round_up(rows, stage->row_granule));
        cycles += rows * stage->row_cycles;
        rows = rows_held(stage, rows);
    }
    return cycles;
}

// Give each thread a run of slots. Returns false if memory has run out.
static bool share_rows(FusionGroup *group) {
    const Stage *last = &group->stages[group->count - 1];
    const Call *call = last->call;
    const Int granules = group->batch * granules_per_image(last);
    group->parts = min_int(call->threads, granules);
    const Int pixels = is_on_integers(last->layer) ? 4 * BLOCK_ROWS : LEAST_SLOT_PIXELS;
    const Int least = ceil_div(pixels, last->row_granule * last->columns.out_size);
    const Int each = group->parts == 1 ? 1 : clamp_int(granules / group->parts / least, 1, MOST_SLOTS_PER_PART);
    group->slots = group->parts * each;
    double row_cycles = 0;
    for (const Stage *stage = group->stages; stage <= last; stage++)
        row_cycles += stage->row_cycles * stage->rows.out_size / last->rows.out_size;
    const double granule_cycles = fmax(1, row_cycles * last->row_granule);
    const double start_cycles =
        fmax(0, cycles_from_scratch(group, last->row_granule) - granule_cycles) + START_CYCLES;
    const double speed_up = 1.4;  // a thread that finishes early is on a faster core
    group->start_slots = start_cycles / speed_up / (granule_cycles * granules / group->slots);
    if (!(group->runs = take(call, call->workspace, group->parts * sizeof(SlotRun)))) return false;
    for (Int part = 0; part < group->parts; part++)
        atomic_init(&group->runs[part].bounds, pack_slots((Range){part * each, (part + 1) * each}));
    return true;
}

static void run_group(FusionGroup *group) {
    const Call *call = group->stages->call;
    if (group->count == 1) {
        run_stage(group->stages, group->batch, group->x, group->out);
        return;
    }
    fit_group(group);
    if (share_rows(group)) run_tasks(call, group_task, group, group->parts);
}

// Dynamic programming: lengths[i] is the length of the first group in the cheapest split of the stages from i on.
static void choose_cuts(const Stage *stages, Int count, Int batch, Int longest, Int *lengths, double *costs) {
    costs[count] = 0;
    for (Int first = count - 1; first >= 0; first--) {
        costs[first] = INFINITY;
        FusionGroup group = {stages + first, .batch = batch};
        for (Int length = 1; length <= min_int(longest, count - first); length++) {
            group.count = length;
            if (length > 1 &&
                !(can_run_depth_first(&stages[first]) && can_run_depth_first(&stages[first + length - 1])))
                break;
            Int working_bytes = length > 1 ? fit_group(&group) : 0;
            if (working_bytes > MOST_OVERSHOOT * cache_sizes.level2) break;
            double cost = estimate_cycles(&group, working_bytes) + costs[first + length];
            if (cost < costs[first]) costs[first] = cost, lengths[first] = length;
            // More stages would only add to the rows that are computed twice, and to the working set.
            if (cost > costs[first] + cut_cycles(&stages[first + length - 1], batch)) break;
        }
    }
}

void run_layers(const Call *call, const void *command) {
    const Layers *record = command;
    const Int count = record->layers.count, batch = record->batch;
    Stage *stages = take(call, call->workspace, count * sizeof(Stage));
    Int *lengths = take(call, call->workspace, count * sizeof(Int));
    double *costs = take(call, call->workspace, (count + 1) * sizeof(double));
    if (!stages || !lengths || !costs || !batch) return;
    for (Int i = 0; i < count; i++) {
        const Layer *layer = &ITEMS(Layer, record->layers)[i];
        if (!layer->rows.out_size || !layer->columns.out_size || !layer->out_channels) return;
        stages[i] = prepare_stage(call, layer);
    }
    // If the result goes over the input, the first layer has to finish before the last one starts.
    const bool overwrites = pointer_at(call, record->x) == pointer_at(call, record->out);
    choose_cuts(stages, count, batch, overwrites ? clamp_int(count - 1, 1, MAX_DEPTH) : MAX_DEPTH, lengths, costs);

    // The images between groups alternate between two buffers.
    Int bytes[2] = {0, 0};
    for (Int first = 0, turn = 0; first + lengths[first] < count; first += lengths[first], turn ^= 1) {
        const Stage *last = &stages[first + lengths[first] - 1];
        bytes[turn] = max_int(bytes[turn], batch * last->rows.out_size * output_row_bytes(last));
    }
    char *between[2];
    for (Int turn = 0; turn < 2; turn++)
        if (!(between[turn] = take(call, call->workspace, bytes[turn]))) return;

    const char *x = pointer_at(call, record->x);
    for (Int first = 0, turn = 0; first < count; first += lengths[first], turn ^= 1) {
        FusionGroup group = {stages + first, lengths[first], batch, .x = x};
        x = group.out = first + lengths[first] < count ? between[turn] : pointer_at(call, record->out);
        run_group(&group);
    }
}
