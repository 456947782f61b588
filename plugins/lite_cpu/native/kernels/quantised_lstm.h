// A dynamically quantised LSTM. Each step quantises the batch's hidden states to bytes by their common range, and
// multiplies them by the weights in integers. So the sequences advance together, and threads take either a direction
// each or a share of every step's units.
//
// The columns of the weights are ordered as [vectors of units, gates, LANES], so a panel of the byte GEMM holds every
// gate of its units.

enum { LSTM_GATES = 4, LSTM_BLOCK_ROWS = 24, PREFETCHED_UNITS = 32 };
enum { RANGE_VECTORS = 4 };  // that the search for the range takes at once

typedef struct {
    const Call *call;
    const QuantisedLstm *layer;
    const Sequence *sequences;
    Int parts;  // into how many tasks a step is split
} LstmJob;

typedef struct {
    const float *x;
    float *out;
    uint32_t sum;  // of the quantised hidden state, less the zero point
} LstmRow;

// One direction at one step. Its rows are in the order of `sequences`, and are padded with zeros to `stride` floats.
typedef struct {
    const LstmJob *job;
    Int direction, step, live, stride;
    float *hidden, *cell;
    uint8_t *quantised;
    LstmRow *rows;
    ByteStaging staging;  // whose memory has a share for each part of the step
    uint32_t zero_point;
    float scale;
} LstmStep;

// The range includes zero, and the first `rows` hidden states.
static void choose_quantisation(LstmStep *state, Int rows) {
    Vec negated_low[RANGE_VECTORS] = {0}, high[RANGE_VECTORS] = {0};
    for (Int i = 0; i < rows * state->stride; i += RANGE_VECTORS * LANES) {
        UNROLLED_FOR (j, RANGE_VECTORS) {
            Vec x = load(state->hidden + i + j * LANES);
            negated_low[j] = at_least(negated_low[j], -x);
            high[j] = at_least(high[j], x);
        }
    }
    UNROLLED_FOR (j, RANGE_VECTORS - 1) {
        negated_low[0] = at_least(negated_low[0], negated_low[j + 1]);
        high[0] = at_least(high[0], high[j + 1]);
    }
    float below = max_lanes(negated_low[0]), range = max_lanes(high[0]) + below;
    state->scale = range == 0 ? 1 : range / UINT8_MAX;
    float zero_point = round_even(splat(below / state->scale))[0];
    state->zero_point = zero_point < UINT8_MAX ? (uint32_t)zero_point : UINT8_MAX;
}

static void quantise_hidden_state(const LstmStep *state, Int row) {
    const Vec scale = splat(state->scale), zero_point = splat(state->zero_point);
    UnsignedBits total = {0};
    for (Int i = row * state->stride; i < (row + 1) * state->stride; i += LANES) {
        const Vec whole = round_even(load(state->hidden + i) / scale) + zero_point;
        const Bits bytes =
            __builtin_convertvector(at_most(at_least(whole, splat(0)), splat(UINT8_MAX)), Bits) & UINT8_MAX;
        store_low_bytes(state->quantised + i, (Vec)bytes);
        total += (UnsignedBits)bytes;
    }
    uint32_t sum = 0;
    UNROLLED_FOR (lane, LANES) sum += total[lane];
    state->rows[row].sum = sum - state->zero_point * (uint32_t)state->stride;
}

static void locate_rows(const LstmStep *state) {
    const QuantisedLstm *layer = state->job->layer;
    const Int directions = layer->directions.count;
    const bool is_reversed = ITEMS(Direction, layer->directions)[state->direction].is_reversed;
    const float *x = floats_at(state->job->call, layer->x);
    float *out = floats_at(state->job->call, layer->out);
    for (Int row = 0; row < state->live; row++) {
        const Sequence *sequence = &state->job->sequences[row];
        Int time = is_reversed ? sequence->length - 1 - state->step : state->step;
        state->rows[row].x = x + (time * layer->batch + sequence->index) * directions * LSTM_GATES * layer->hidden;
        state->rows[row].out =
            out + ((time * directions + state->direction) * layer->batch + sequence->index) * layer->hidden;
    }
}

// Some units of one sequence. Each vector of them has four of `gates`, which start as integer products.
typedef struct {
    const LstmStep *state;
    Int row;
    Range units;
    Vec *gates;
} LstmUnits;

#define FOR_LSTM_UNITS(own, is_whole, ...)                                                               \
    for (Int unit = (own)->units.begin; unit < (own)->units.end; unit += LANES) {                        \
        const LaneMask active = first_lanes(is_whole ? LANES : min_int(LANES, (own)->units.end - unit)); \
        Vec *gates = (own)->gates + (unit - (own)->units.begin) / LANES * LSTM_GATES;                    \
        (void)active;                                                                                    \
        __VA_ARGS__                                                                                      \
    }

ALWAYS_INLINE void dequantise_gates(const LstmUnits *own, const bool is_whole) {
    const LstmStep *state = own->state;
    const Call *call = state->job->call;
    const QuantisedLstm *layer = state->job->layer;
    const Int size = layer->hidden, first = state->direction * LSTM_GATES * size;
    const float *x = state->rows[own->row].x, *weight_sums = floats_at(call, layer->weight_sums);
    const float *zero_points = floats_at(call, layer->zero_points), *scales = floats_at(call, layer->scales);
    const uint32_t zero_point = state->zero_point, row_sum = state->rows[own->row].sum;
    const float scale = state->scale;
#define PER_CHANNEL(values) load_masked(values + first + gate * size + unit, active)
    FOR_LSTM_UNITS(
        own, is_whole, UNROLLED_FOR (gate, LSTM_GATES) {
            const UnsignedBits sum = (UnsignedBits)gates[gate] - (UnsignedBits)PER_CHANNEL(weight_sums) * zero_point -
                                     (UnsignedBits)PER_CHANNEL(zero_points) * row_sum;
            gates[gate] =
                rounded_product(__builtin_convertvector((Bits)sum, Vec), PER_CHANNEL(scales) * scale) + PER_CHANNEL(x);
        });
#undef PER_CHANNEL
}

// Finish the step. It takes several loops, as one vector's whole chain is too long to overlap with the next one's.
ALWAYS_INLINE void update_lstm_units(const LstmUnits *own, const bool is_whole) {
    const LstmStep *state = own->state;
    const QuantisedLstm *layer = state->job->layer;
    const Int size = layer->hidden, first_peephole = state->direction * 3 * size;
    const float *peepholes = floats_at(state->job->call, layer->peepholes);
    const bool couples_gates = layer->couples_gates;
    const Vec clip = splat(layer->clip);
    float *cell = state->cell + own->row * state->stride, *hidden = state->hidden + own->row * state->stride;
    float *out = state->rows[own->row].out;
    dequantise_gates(own, is_whole);
#define CLIPPED(x) at_most(at_least(x, -clip), clip)
#define PEEPHOLE(number) load_masked(peepholes + first_peephole + number * size + unit, active) * load(cell + unit)
#define GATE(gate, number) sigmoid(CLIPPED(peepholes ? gates[gate] + PEEPHOLE(number) : gates[gate]))
    FOR_LSTM_UNITS(own, is_whole, {
        gates[0] = GATE(0, 0);
        gates[1] = couples_gates ? 1 - gates[0] : GATE(1, 1);
    });
    FOR_LSTM_UNITS(own, is_whole, {
        store(cell + unit, multiply_add(gates[0], vector_tanh(CLIPPED(gates[2])), gates[1] * load(cell + unit)));
    });
    FOR_LSTM_UNITS(own, is_whole, gates[3] = GATE(3, 2););
    FOR_LSTM_UNITS(own, is_whole, {
        const Vec result = gates[3] * vector_tanh(load(cell + unit));
        store_masked(hidden + unit, result, active);
        store_masked(out + unit, result, active);
    });
#undef GATE
#undef PEEPHOLE
#undef CLIPPED
}

// Each gate of each sequence is a stream of its own, and a batch has more of them than the processor follows.
ALWAYS_INLINE void prefetch_units(const LstmStep *state, Int row, Int unit) {
    const Int size = state->job->layer->hidden;
    if (unit < 0 || unit >= size) return;
    const float *x = state->rows[row].x + state->direction * LSTM_GATES * size + unit;
    UNROLLED_FOR (gate, LSTM_GATES) __builtin_prefetch(x + gate * size, 0, 2);
    __builtin_prefetch(state->rows[row].out + unit, 1, 2);
}

ALWAYS_INLINE Int lstm_panel_count(const QuantisedLstm *layer) {
    return byte_panel_count(BYTE_GEMMS[layer->gemm], LSTM_GATES * layer->hidden);
}

ALWAYS_INLINE ByteWeights lstm_weights(const Call *call, const QuantisedLstm *layer) {
    return (ByteWeights){pointer_at(call, layer->weight), pointer_at(call, layer->summaries),
                         LSTM_GATES * round_up(layer->hidden, LANES), 1,
                         padded_byte_depth(BYTE_GEMMS[layer->gemm], layer->hidden)};
}

static void advance_units(const LstmStep *state, Int part, Int panel, bool is_first) {
    const QuantisedLstm *layer = state->job->layer;
    const ByteGemm *gemm = BYTE_GEMMS[layer->gemm];
    const Int count = gemm->panel_columns / LSTM_GATES;
    const Range units = {panel * count, min_int(layer->hidden, (panel + 1) * count)};
    Vec sums[LSTM_BLOCK_ROWS * MOST_PANEL_COLUMNS / LANES];
    ByteProduct product = {.row_stride = state->stride,
                           .tap_offsets = ONE_TAP,
                           .zero_point = state->zero_point,
                           .b = lstm_weights(state->job->call, layer),
                           .matrix = state->direction,
                           .panel = panel,
                           .sums = (int32_t *)sums,
                           .sums_stride = gemm->panel_columns};
    ByteStaging staging = state->staging;
    if (staging.bytes) staging.memory += part * staging.bytes;
    for (Int row = 0; row < state->live; row += product.rows) {
        product.a = state->quantised + row * state->stride;
        product.rows = min_int(LSTM_BLOCK_ROWS, state->live - row);
        use_staging(&product, &staging, row / LSTM_BLOCK_ROWS, is_first);
        gemm->multiply(&product);
        for (Int r = 0; r < product.rows; r++) {
            for (Int unit = units.begin; unit < units.end; unit += CACHE_LINE / FLOAT_BYTES)
                prefetch_units(state, row + r, unit + (state->step % 2 ? -PREFETCHED_UNITS : PREFETCHED_UNITS));
            const LstmUnits own = {state, row + r, units, sums + r * gemm->panel_columns / LANES};
            units.end % LANES ? update_lstm_units(&own, false) : update_lstm_units(&own, true);
        }
    }
}

static void lstm_step_task(const void *argument, Int part, Workspace *workspace) {
    const LstmStep *state = argument;
    const Range share = share_of(lstm_panel_count(state->job->layer), 1, part, state->job->parts);
    // Every other step takes the weights backwards, starting with those that are still in cache.
    for (Int i = share.begin; i < share.end; i++)
        advance_units(state, part, state->step % 2 ? share.begin + share.end - 1 - i : i, i == share.begin);
}

static void run_lstm_steps(LstmStep *state, const Workspace *workspace) {
    const LstmJob *job = state->job;
    for (Int rows_in_range = state->live;; state->step++) {
        while (state->live && job->sequences[state->live - 1].length <= state->step) state->live--;
        if (!state->live || (state->step % STEPS_PER_POLL == 0 && must_stop(job->call, workspace))) return;
        locate_rows(state);
        choose_quantisation(state, rows_in_range);
        for (Int row = 0; row < state->live; row++) quantise_hidden_state(state, row);
        if (job->parts > 1) {
            run_tasks(job->call, lstm_step_task, state, job->parts);
        } else {
            lstm_step_task(state, 0, NULL);
        }
        if (!state->step || !job->layer->keeps_ended) rows_in_range = state->live;
    }
}

static void lstm_direction_task(const void *argument, Int direction, Workspace *workspace) {
    const LstmJob *job = argument;
    const Call *call = job->call;
    const QuantisedLstm *layer = job->layer;
    const Int size = layer->hidden, batch = layer->batch, stride = round_up(size, RANGE_VECTORS * LANES);
    float *memory = take(call, workspace, 2 * batch * stride * FLOAT_BYTES);
    LstmStep state = {.job = job,
                      .direction = direction,
                      .live = batch,
                      .stride = stride,
                      .quantised = take(call, workspace, batch * stride),
                      .rows = take(call, workspace, batch * sizeof(LstmRow))};
    const ByteWeights weights = lstm_weights(call, layer);
    state.staging = plan_staging(BYTE_GEMMS[layer->gemm], &weights, batch, LSTM_BLOCK_ROWS, lstm_panel_count(layer));
    if (state.staging.bytes && !(state.staging.memory = take(call, workspace, job->parts * state.staging.bytes)))
        return;
    if (!memory || !state.quantised || !state.rows) return;
    state.hidden = memory;
    state.cell = memory + batch * stride;
    fill_floats(memory, 0, 2 * batch * stride);
#define STATE_OFFSET(i) \
    ((((i) / batch * layer->directions.count + direction) * batch + job->sequences[(i) % batch].index) * size)
    for (Int i = 0; i < 2 * batch; i++)
        copy_floats(memory + i * stride, floats_at(call, layer->state) + STATE_OFFSET(i), size);
    run_lstm_steps(&state, workspace);
    for (Int i = 0; i < 2 * batch; i++)
        copy_floats(floats_at(call, layer->out_state) + STATE_OFFSET(i), memory + i * stride, size);
#undef STATE_OFFSET
}

static void run_quantised_lstm(const Call *call, const void *command) {
    const QuantisedLstm *layer = command;
    const Int *lengths = pointer_at(call, layer->lengths), directions = layer->directions.count;
    Sequence *sequences = take(call, call->workspace, layer->batch * sizeof(Sequence));
    if (!sequences) return;
    for (Int i = 0; i < layer->batch; i++) {
        sequences[i] = (Sequence){.length = lengths[i], .index = i};
        if (lengths[i] < 0 || lengths[i] > layer->steps) {
            report_fault(call, FAULT_SEQUENCE, lengths[i], layer->steps);
            return;
        }
    }
    qsort(sequences, layer->batch, sizeof(Sequence), longest_first);
    if (sequences[layer->batch - 1].length < layer->steps)
        fill_floats(floats_at(call, layer->out), 0, layer->steps * directions * layer->batch * layer->hidden);
    // Reading the weights takes about as long as two more sequences would.
    double step_cycles = (layer->batch + 2.0) * layer->hidden * layer->hidden / LANES;
    Int parts = min_int(call->threads, count_parts(call, lstm_panel_count(layer), step_cycles));
    LstmJob job = {call, layer, sequences, parts > directions ? parts : 1};
    if (job.parts > 1) {
        for (Int direction = 0; direction < directions; direction++)
            run_task(lstm_direction_task, &job, direction, call->workspace);
    } else {
        run_tasks(call, lstm_direction_task, &job, directions);
    }
}
