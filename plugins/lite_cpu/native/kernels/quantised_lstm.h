// A dynamically quantised LSTM. Each step quantises the batch's hidden states to bytes by their common range, and
// multiplies them by the weights in integers. So the sequences advance together, and threads take either a direction
// each or a share of every step's units.
//
// Four vectors of units are quantised into one vector of 32-bit words, each lane by itself, so nothing is shuffled: a
// word holds the units u, u + LANES, u + 2 * LANES and u + 3 * LANES. The weights are packed in the same order, as
// [directions, vectors of units, words, gates, LANES, 4].

enum { LSTM_GATES = 4, LSTM_TILE_ROWS = REGISTERS / 8, PREFETCHED_UNITS = 32 };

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
    float *words;  // a row has the quantised state as bytes or, without VNNI, its even and odd bytes as shorts
    LstmRow *rows;
    uint32_t zero_point;
    float scale;
} LstmStep;

ALWAYS_INLINE bool multiplies_bytes(void) { return most_integers_per_word() == FOUR_BYTES; }

// The range includes zero, and the first `rows` hidden states.
static void choose_quantisation(LstmStep *state, Int rows) {
    Vec negated_low[WORD_BYTES] = {0}, high[WORD_BYTES] = {0};
    for (Int i = 0; i < rows * state->stride; i += WORD_BYTES * LANES) {
        UNROLLED_FOR (j, WORD_BYTES) {
            Vec x = load(state->hidden + i + j * LANES);
            negated_low[j] = at_least(negated_low[j], -x);
            high[j] = at_least(high[j], x);
        }
    }
    UNROLLED_FOR (j, WORD_BYTES - 1) {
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
    const Int depth = state->stride / WORD_BYTES;
    const float *hidden = state->hidden + row * state->stride;
    float *words = state->words + row * 2 * depth;
    UnsignedBits total = {0};
    for (Int k = 0; k < depth; k += LANES) {
        UnsignedBits bytes[WORD_BYTES];
        UNROLLED_FOR (j, WORD_BYTES) {
            Vec whole = round_even(load(hidden + k * WORD_BYTES + j * LANES) / scale) + zero_point;
            whole = at_most(at_least(whole, splat(0)), splat(UINT8_MAX));
            total += bytes[j] = (UnsignedBits)(whole + 0x1p23f) & UINT8_MAX;  // the sum's lowest bits are the integer
        }
        UnsignedBits even = bytes[0] | bytes[2] << 16, odd = bytes[1] | bytes[3] << 16;
        store(words + k, (Vec)(multiplies_bytes() ? even | odd << 8 : even));
        store(words + depth + k, (Vec)odd);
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

// Finish the step for one vector of units of one sequence, given the integer products for its four gates.
ALWAYS_INLINE void update_lstm_units(const LstmStep *state, Int row, Int unit, const Vec *sums) {
    const Call *call = state->job->call;
    const QuantisedLstm *layer = state->job->layer;
    const Int size = layer->hidden, direction = state->direction;
    const LaneMask active = first_lanes(min_int(LANES, size - unit));
    const float *x = state->rows[row].x, *peepholes = floats_at(call, layer->peepholes);

    Vec gates[LSTM_GATES];
    UNROLLED_FOR (gate, LSTM_GATES) {
        const Int channel = (direction * LSTM_GATES + gate) * size + unit;
#define PER_CHANNEL(field) load_masked(floats_at(call, layer->field) + channel, active)
        UnsignedBits sum = (UnsignedBits)sums[gate] - (UnsignedBits)PER_CHANNEL(weight_sums) * state->zero_point -
                           (UnsignedBits)PER_CHANNEL(zero_points) * state->rows[row].sum;
        Vec product = rounded_product(__builtin_convertvector((Bits)sum, Vec), PER_CHANNEL(scales) * state->scale);
        gates[gate] = product + load_masked(x + channel, active);
#undef PER_CHANNEL
    }
    const Vec clip = splat(layer->clip);
#define CLIPPED(x) at_most(at_least(x, -clip), clip)
#define GATE(gate, peephole, cell)                                                                                   \
    sigmoid(CLIPPED(peepholes ? gates[gate] +                                                                        \
                                    load_masked(peepholes + (direction * 3 + peephole) * size + unit, active) * cell \
                              : gates[gate]))
    const Int position = row * state->stride + unit;
    Vec old = load(state->cell + position), input_gate = GATE(0, 0, old);
    Vec kept = (layer->couples_gates ? 1 - input_gate : GATE(1, 1, old)) * old;
    Vec fresh = multiply_add(input_gate, vector_tanh(CLIPPED(gates[2])), kept);
    Vec result = GATE(3, 2, fresh) * vector_tanh(fresh);
#undef GATE
#undef CLIPPED
    store(state->cell + position, fresh);
    store_masked(state->hidden + position, result, active);
    store_masked(state->rows[row].out + unit, result, active);
}

// Without VNNI, the instruction that multiplies bytes saturates, so they are widened to shorts in registers.
ALWAYS_INLINE void multiply_lstm_tile(Vec *out, const float *words, const float *weights, Int depth, const int rows,
                                      const bool as_bytes) {
    typedef int16_t Shorts __attribute__((vector_size(sizeof(Vec))));
    typedef uint16_t UnsignedShorts __attribute__((vector_size(sizeof(Vec))));
    Vec sums[LSTM_TILE_ROWS * LSTM_GATES];
    UNROLLED_FOR (i, rows * LSTM_GATES) sums[i] = splat(0);
    Int k = 0;
    do {
        UNROLLED_FOR (gate, LSTM_GATES) {
            Vec weight = load(weights + gate * LANES);
            Vec even = (Vec)((Shorts)((UnsignedShorts)weight << 8) >> 8), odd = (Vec)((Shorts)weight >> 8);
            UNROLLED_FOR (r, rows) {
                Vec *sum = &sums[r * LSTM_GATES + gate], first = splat(words[2 * r * depth + k]);
                if (as_bytes) {
                    ACCUMULATE_BYTES(*sum, first, weight);
                } else {
                    Vec second = splat(words[(2 * r + 1) * depth + k]);
                    *sum = dot_shorts(dot_shorts(*sum, first, even), second, odd);
                }
            }
        }
        weights += LSTM_GATES * LANES;
    } while (++k < depth);
    UNROLLED_FOR (i, rows * LSTM_GATES) store((float *)(out + i), sums[i]);
}

// Each is a function of its own, or compilers spill its sums.
#define LSTM_TILE(name, rows, as_bytes)                                                     \
    NEVER_INLINE void name(Vec *out, const float *words, const float *weights, Int depth) { \
        if (!as_bytes || (int)MOST_INTEGERS == FOUR_BYTES)                                  \
            multiply_lstm_tile(out, words, weights, depth, rows, as_bytes);                 \
    }
LSTM_TILE(s16_lstm_1, 1, false)
LSTM_TILE(s16_lstm_2, 2, false)
LSTM_TILE(s16_lstm_full, LSTM_TILE_ROWS, false)
LSTM_TILE(u8s8_lstm_1, 1, true)
LSTM_TILE(u8s8_lstm_2, 2, true)
LSTM_TILE(u8s8_lstm_full, LSTM_TILE_ROWS, true)

typedef void LstmTile(Vec *out, const float *words, const float *weights, Int depth);
static LstmTile *const LSTM_TILES[][3] = {{s16_lstm_1, s16_lstm_2, s16_lstm_full},
                                          {u8s8_lstm_1, u8s8_lstm_2, u8s8_lstm_full}};

// Each gate of each sequence is a stream of its own, and a batch has more of them than the processor follows.
ALWAYS_INLINE void prefetch_units(const LstmStep *state, Int row, Int unit) {
    const Int size = state->job->layer->hidden;
    if (unit < 0 || unit >= size) return;
    const float *x = state->rows[row].x + state->direction * LSTM_GATES * size + unit;
    UNROLLED_FOR (gate, LSTM_GATES) __builtin_prefetch(x + gate * size, 0, 2);
    __builtin_prefetch(state->rows[row].out + unit, 1, 2);
}

static void advance_units(const LstmStep *state, Int unit, const float *weights) {
    const Int depth = state->stride / WORD_BYTES;
    Vec sums[LSTM_TILE_ROWS * LSTM_GATES];
    for (Int row = 0, rows; row < state->live; row += rows) {
        const Int left = state->live - row;
        rows = left >= LSTM_TILE_ROWS ? LSTM_TILE_ROWS : min_int(left, 2);
        LstmTile *tile = LSTM_TILES[multiplies_bytes()][min_int(rows, 3) - 1];
        tile(sums, state->words + row * 2 * depth, weights, depth);
        for (Int r = 0; r < rows; r++) {
            prefetch_units(state, row + r, unit + (state->step % 2 ? -PREFETCHED_UNITS : PREFETCHED_UNITS));
            update_lstm_units(state, row + r, unit, sums + r * LSTM_GATES);
        }
    }
}

static void lstm_step_task(const void *argument, Int part, Workspace *workspace) {
    const LstmStep *state = argument;
    const LstmJob *job = state->job;
    const Int vectors = ceil_div(job->layer->hidden, LANES), panel_words = state->stride * LANES;
    const Range share = share_of(vectors, 1, part, job->parts);
    for (Int i = share.begin; i < share.end; i++) {
        // Every other step takes the weights backwards, starting with those that are still in cache.
        Int vector = state->step % 2 ? share.begin + share.end - 1 - i : i;
        const float *weights = floats_at(job->call, job->layer->weight);
        weights += (state->direction * vectors + vector) * panel_words;
        advance_units(state, vector * LANES, weights);
    }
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
    const Int size = layer->hidden, batch = layer->batch, stride = round_up(size, WORD_BYTES * LANES);
    float *memory = take(call, workspace, 2 * batch * stride * FLOAT_BYTES);
    LstmStep state = {.job = job,
                      .direction = direction,
                      .live = batch,
                      .stride = stride,
                      .words = take(call, workspace, batch * stride * sizeof(int16_t)),
                      .rows = take(call, workspace, batch * sizeof(LstmRow))};
    if (!memory || !state.words || !state.rows) return;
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
    Int parts = min_int(call->threads, count_parts(call, ceil_div(layer->hidden, LANES), step_cycles));
    LstmJob job = {call, layer, sequences, parts > directions ? parts : 1};
    if (job.parts > 1) {
        for (Int direction = 0; direction < directions; direction++)
            run_task(lstm_direction_task, &job, direction, call->workspace);
    } else {
        run_tasks(call, lstm_direction_task, &job, directions);
    }
}
