// Recurrent layers. A task takes one direction and some of the sequences through all their steps, so threads never wait
// for each other. Its sequences are sorted longest first, so the unfinished ones are the first rows of a matrix. If
// there are few sequences and the weights exceed the L2 cache, tasks run one at a time instead, and each step's GEMM is
// split among the threads.

enum { MOST_SEQUENCES_PER_TASK = 48, STEPS_PER_POLL = 32 };

typedef struct {
    Int length, start, index;
} Sequence;

typedef struct {
    Job job;
    const Sequence *sequences;
    bool splits_steps;
} RecurrentJob;

// The state of one task. Each row of `projected` is weight @ h + bias, with every gate padded to whole vectors.
typedef struct {
    const Recurrent *layer;
    const float *weight, *bias, *peepholes;
    float *hidden, *cell, *projected;
    Int padded, threads;
} Recurrence;

// One step's projection of the hidden state, for some gates. A channel block is one panel of one gate.
typedef struct {
    const Recurrence *state;
    const float *source;
    Range gates;
    Int rows;
    bool goes_backwards;
} Projection;

static void projection_task(const void *argument, Int part, Workspace *workspace) {
    const Projection *projection = argument;
    const Recurrence *state = projection->state;
    const Int size = state->layer->hidden, panels = panel_count(size);
    Range channel_blocks = share_of(range_size(projection->gates) * panels, 1, part, state->threads);
    for (Int i = channel_blocks.begin; i < channel_blocks.end; i++) {
        Int channel_block = projection->goes_backwards ? channel_blocks.begin + channel_blocks.end - 1 - i : i;
        Int gate = projection->gates.begin + (uint32_t)channel_block / (uint32_t)panels;
        Epilogue epilogue = {.bias = state->bias + gate * size};
        Gemm gemm = {plain_matrix(projection->source, state->padded, size),
                     state->weight + gate * packed_floats(size, size),
                     state->projected + gate * state->padded,
                     projection->rows,
                     size,
                     state->layer->gates * state->padded,
                     {0},
                     &epilogue,
                     .goes_backwards = projection->goes_backwards};
        multiply_panel(&gemm, (uint32_t)channel_block % (uint32_t)panels);
    }
}

static void run_projection(const Call *call, Projection projection) {
    if (projection.state->threads > 1) {
        run_tasks(call, projection_task, &projection, projection.state->threads);
    } else {
        projection_task(&projection, 0, NULL);
    }
}

static void update_units(const Recurrence *state, Int row, const float *x, float *out) {
    const Int size = state->layer->hidden, kind = state->layer->cell;
    const float *projected = state->projected + row * state->layer->gates * state->padded;
    for (Int i = 0; i < size; i += LANES) {
        LaneMask active = first_lanes(min_int(LANES, size - i));
        float *hidden = state->hidden + row * state->padded + i, *cell = state->cell + row * state->padded + i;
#define INPUT(gate) load_masked(x + (gate) * size + i, active)
#define PROJECTED(gate) load(projected + (gate) * state->padded + i)
#define PEEPHOLE(gate, cell) \
    (state->peepholes ? load_masked(state->peepholes + (gate) * size + i, active) * (cell) : splat(0))
        Vec first = INPUT(0) + PROJECTED(0), result;
        if (kind == CELL_LSTM) {
            Vec old = load(cell), kept = sigmoid(INPUT(1) + PROJECTED(1) + PEEPHOLE(1, old)) * old;
            Vec fresh = multiply_add(sigmoid(first + PEEPHOLE(0, old)), vector_tanh(INPUT(2) + PROJECTED(2)), kept);
            store(cell, fresh);
            result = sigmoid(INPUT(3) + PROJECTED(3) + PEEPHOLE(2, fresh)) * vector_tanh(fresh);
        } else if (kind == CELL_GRU || kind == CELL_GRU_RESET_FIRST) {
            Vec candidate = vector_tanh(INPUT(2) + (kind == CELL_GRU ? sigmoid(first) * PROJECTED(2) : PROJECTED(2)));
            result = multiply_add(sigmoid(INPUT(1) + PROJECTED(1)), load(hidden) - candidate, candidate);
        } else {
            result = kind == CELL_TANH ? vector_tanh(first) : at_least(first, splat(0));
        }
#undef INPUT
#undef PROJECTED
#undef PEEPHOLE
        store(hidden, result);
        store_masked(out + i, result, active);
    }
}

// Applies a GRU's reset gate. The result, r * h, goes into `cell`, which a GRU does not otherwise use.
static void reset_units(const Recurrence *state, Int row, const float *x) {
    const float *projected = state->projected + row * state->layer->gates * state->padded;
    Int start = row * state->padded;
    FOR_VECTORS(i, active, state->layer->hidden,
                store(state->cell + start + i,
                      sigmoid(load_masked(x + i, active) + load(projected + i)) * load(state->hidden + start + i)));
}

static void run_steps(const Call *call, const Recurrence *state, Int direction, const Sequence *sequences, Int spacing,
                      Int live, const Workspace *workspace) {
    const Recurrent *layer = state->layer;
    const Int size = layer->hidden, directions = layer->directions.count;
    const bool is_reversed = ITEMS(Direction, layer->directions)[direction].is_reversed;
    const Int plain_gates = layer->gates - (layer->cell == CELL_GRU_RESET_FIRST);
    const float *x = floats_at(call, layer->x);
    Int positions[MOST_SEQUENCES_PER_TASK];
    for (Int step = 0;; step++) {
        while (live && sequences[(live - 1) * spacing].length <= step) live--;
        if (!live || (step % STEPS_PER_POLL == 0 && must_stop(call, workspace))) return;
        for (Int row = 0; row < live; row++) {
            const Sequence *sequence = &sequences[row * spacing];
            Int time = is_reversed ? sequence->length - 1 - step : step;
            positions[row] = (sequence->start + time * layer->row_stride) * directions + direction;
        }
        // Every other step takes the weights backwards, starting with those that are still in cache.
        run_projection(call, (Projection){state, state->hidden, {0, plain_gates}, live, step % 2});
        if (plain_gates < layer->gates) {
            for (Int row = 0; row < live; row++) reset_units(state, row, x + positions[row] * layer->gates * size);
            run_projection(call, (Projection){state, state->cell, {plain_gates, layer->gates}, live, false});
        }
        for (Int row = 0; row < live; row++)
            update_units(state, row, x + positions[row] * layer->gates * size,
                         floats_at(call, layer->out) + positions[row] * size);
    }
}

static void recurrent_task(const void *argument, Int part, Workspace *workspace) {
    const RecurrentJob *job = argument;
    const Call *call = job->job.call;
    const Recurrent *layer = job->job.command;
    const Int size = layer->hidden, padded = round_up(size, LANES), groups = job->job.parts, direction = part / groups;
    const Sequence *sequences = job->sequences + part % groups;  // and every `groups`-th after it
    const Int rows = ceil_div(layer->batch - part % groups, groups), floats = (2 + layer->gates) * rows * padded;
    float *memory = take(call, workspace, floats * FLOAT_BYTES), *peepholes = floats_at(call, layer->peepholes);
    if (!memory) return;
    fill_floats(memory, 0, floats);
    Recurrence state = {.layer = layer,
                        .weight = floats_at(call, layer->weight) + direction * layer->gates * packed_floats(size, size),
                        .bias = floats_at(call, layer->bias) + direction * layer->gates * size,
                        .peepholes = peepholes ? peepholes + direction * 3 * size : NULL,
                        .hidden = memory,
                        .cell = memory + rows * padded,
                        .projected = memory + 2 * rows * padded,
                        .padded = padded,
                        .threads = job->splits_steps ? call->threads : 1};
    Int kept = (layer->cell == CELL_LSTM ? 2 : 1) * rows;
#define STATE_OFFSET(i) \
    ((((i) / rows * layer->directions.count + direction) * layer->batch + sequences[(i) % rows * groups].index) * size)
    for (Int i = 0; i < kept; i++)
        copy_floats(memory + i * padded, floats_at(call, layer->state) + STATE_OFFSET(i), size);
    run_steps(call, &state, direction, sequences, groups, rows, workspace);
    for (Int i = 0; i < kept; i++)
        copy_floats(floats_at(call, layer->out_state) + STATE_OFFSET(i), memory + i * padded, size);
#undef STATE_OFFSET
}

static int longest_first(const void *left, const void *right) {
    const Sequence *a = left, *b = right;
    return a->length != b->length ? (a->length < b->length) - (a->length > b->length)
                                  : (a->index > b->index) - (a->index < b->index);
}

static void run_recurrent(const Call *call, const void *command) {
    const Recurrent *layer = command;
    const Int *starts = pointer_at(call, layer->starts), *lengths = pointer_at(call, layer->lengths);
    const Int directions = layer->directions.count;
    Sequence *sequences = take(call, call->workspace, layer->batch * sizeof(Sequence));
    if (!sequences) return;
    for (Int i = 0; i < layer->batch; i++) {
        Sequence sequence = sequences[i] = (Sequence){lengths[i], starts[i], i};
        __int128 last = sequence.start + ((__int128)sequence.length - 1) * layer->row_stride;
        bool fits = sequence.start >= 0 && sequence.start < layer->rows && last >= 0 && last < layer->rows;
        if (sequence.length < 0 || sequence.length > layer->rows || (sequence.length && !fits)) {
            report_fault(call, FAULT_SEQUENCE, sequence.length, layer->rows);
            return;
        }
    }
    qsort(sequences, layer->batch, sizeof(Sequence), longest_first);
    fill_floats(floats_at(call, layer->out), 0, layer->rows * directions * layer->hidden);
    bool is_wide = layer->gates * layer->hidden * layer->hidden * FLOAT_BYTES > cache_sizes.level2 * 3 / 4;
    bool splits_steps = is_wide && call->threads > 1 && layer->batch < 4 * call->threads;
    Int groups = ceil_div(layer->batch, MOST_SEQUENCES_PER_TASK);
    if (!splits_steps) groups = min_int(layer->batch, round_up(groups, ceil_div(call->threads, directions)));
    RecurrentJob job = {{call, layer, groups}, sequences, splits_steps};
    if (splits_steps) {
        for (Int part = 0; part < directions * groups; part++) run_task(recurrent_task, &job, part, call->workspace);
    } else {
        run_tasks(call, recurrent_task, &job, directions * groups);
    }
}
