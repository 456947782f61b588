// A recurrent layer whose weights do not fit on one multiprocessor, so that all blocks share each step. A task is one
// step of SEQUENCES sequences in one direction, with one hidden unit for each warp. A step is one round of tasks, or
// two for `gru_reset_first`.
//
// Blocks take the tasks in order from a queue, and load a task's weights while they wait for the earlier rounds to
// finish. The tasks of those rounds were taken by blocks that are already running, so this cannot deadlock, however few
// blocks are resident.
//
// `workspace` holds the planes below, each [direction, sequence, unit]. It starts with the initial state, as
// `final_state` does.
#include "common.cuh"
#include "cells.cuh"

enum Plane { EVEN_HIDDEN, CARRIED, ODD_HIDDEN, RESET_HIDDEN };  // CARRIED: an LSTM's cell, or a GRU's update gate
constexpr int ROUNDS_PER_STEP = CELL == GRU_RESET_FIRST ? 2 : 1;
constexpr int UNITS = THREADS / 32, UNIT_TILES = ceil_div(HIDDEN, UNITS), SEQUENCE_LANES = 32 / SEQUENCES;
constexpr int PARTS = ceil_div(HIDDEN, 32 * VECTOR);
constexpr int HELD_PARTS = minimum(PARTS, (88 - 2 * GATES * SEQUENCES) / (GATES * VECTOR));

// The queue of tasks. Its two counters, of tasks taken and of tasks done, are zero between launches.
class Queue {
    unsigned long long *taken, *done, total;
    unsigned per_round;

   public:
    int round, task;

    DEVICE Queue(unsigned long long *counters, long long rounds, int per_round)
        : taken(counters), done(counters + 1), total(rounds * per_round), per_round(per_round) {}

    DEVICE bool take() {
        unsigned long long &ticket = *(unsigned long long *)shared_memory();
        if (threadIdx.x == 0) ticket = atomic_increment(taken);
        __syncthreads();
        round = ticket / per_round;
        task = ticket - (unsigned long long)round * per_round;
        if (threadIdx.x == 0 && ticket == total + gridDim.x - 1) write(taken, 0), write(done, 0);  // the last block
        return ticket < total;
    }
    DEVICE void wait_for_earlier_rounds() const {
        if (threadIdx.x == 0) wait_for_count(done, (unsigned long long)round * per_round);
        __syncthreads();
    }
    DEVICE void finish() const {
        __syncthreads();
        if (threadIdx.x == 0) atomic_increment(done);
    }
};

DEVICE int warp_maximum(int value) {
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) value = maximum(value, from_lane(value, threadIdx.x % 32 ^ gap));
    return value;
}

// Sums each sequence's terms over the warp, and returns to each lane the sum of sequence lane / SEQUENCE_LANES.
DEVICE float warp_sums(float (&terms)[SEQUENCES]) {
    const int lane = threadIdx.x % 32;
    UNROLLED for (int gap = 16; gap > 0; gap /= 2) {
        const int kept = gap / SEQUENCE_LANES;
        if (kept == 0) terms[0] += from_lane(terms[0], lane ^ gap);
        UNROLLED_FOR (i, SEQUENCES / 2) {
            if (i >= kept) continue;
            const float lower = terms[i], upper = terms[i + kept];
            terms[i] = (lane & gap ? upper : lower) + from_lane(lane & gap ? lower : upper, lane ^ gap);
        }
    }
    return terms[0];
}

// One hidden unit's rows of the weights, for a range of gates. Each row is spread over the lanes of a warp.
class Rows {
    using Part = decltype(load<VECTOR>(Args().weights));
    decltype(Args::weights) weights;
    int first_gate, end_gate;
    Part held[HELD_PARTS][GATES];

    static DEVICE int column(int part) { return (part * 32 + threadIdx.x % 32) * VECTOR; }

    DEVICE void load_part(int part, Part (&gates)[GATES]) const {
        UNROLLED_FOR (gate, GATES) {
            const bool is_wanted = gate >= first_gate && gate < end_gate && column(part) < HIDDEN;
            gates[gate] = load_or_zero<VECTOR>(weights + gate * HIDDEN * HIDDEN + column(part), is_wanted);
        }
    }

   public:
    DEVICE Rows(decltype(Args::weights) weights, int first_gate, int end_gate)
        : weights(weights), first_gate(first_gate), end_gate(end_gate) {
        UNROLLED_FOR (part, HELD_PARTS) load_part(part, held[part]);
    }

    // Multiplies the rows by the first `count` hidden states in `vectors`, and adds to `u` the products for this lane's
    // sequence.
    DEVICE void project(const float *vectors, int count, float (&u)[GATES]) const {
        float terms[GATES][SEQUENCES] = {};
        const auto add = [&](int part, const Part(&gates)[GATES]) {
            UNROLLED_FOR (s, SEQUENCES) {
                const auto values =
                    load_or_zero<VECTOR>(vectors + s * HIDDEN + column(part), s < count && column(part) < HIDDEN);
                UNROLLED_FOR (gate, GATES)
                    UNROLLED_FOR (i, VECTOR) terms[gate][s] += gates[gate][i] * values[i];
            }
        };
        UNROLLED_FOR (part, HELD_PARTS) add(part, held[part]);
        UNROLLED_BY_4 for (int part = HELD_PARTS; part < PARTS; part++) {
            Part gates[GATES];
            load_part(part, gates);
            add(part, gates);
        }
        UNROLLED_FOR (gate, GATES) u[gate] += warp_sums(terms[gate]);
    }
};

KERNEL wide_recurrent(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    const int lane = threadIdx.x % 32, plane = DIRECTIONS * a.sequences * HIDDEN;
    int longest = 0;
    for (int index = lane; index < a.sequences; index += 32) longest = maximum(longest, Sequence(a, index).length);
    const unsigned sequence_tiles = ceil_div(a.sequences, SEQUENCES), tasks = sequence_tiles * DIRECTIONS * UNIT_TILES;
    const long long rounds = (long long)warp_maximum(longest) * ROUNDS_PER_STEP;

    for (Queue queue(a.counters, rounds, maximum(tasks, 1)); queue.take(); queue.finish()) {
        // This order suits the L2 cache: neighbouring tasks share their weights, and a round starts where the previous
        // one ended.
        const unsigned task = queue.round % 2 ? tasks - 1 - queue.task : queue.task, strip = task / sequence_tiles;
        const int step = queue.round / ROUNDS_PER_STEP, direction = strip / UNIT_TILES;
        const int unit = strip % UNIT_TILES * UNITS + threadIdx.x / 32;
        const int first = task % sequence_tiles * SEQUENCES, index = first + lane / SEQUENCE_LANES;
        const bool resets = ROUNDS_PER_STEP == 2 && queue.round % 2 == 0, is_reset = ROUNDS_PER_STEP == 2 && !resets;
        const Sequence sequence(a, minimum(index, a.sequences - 1));
        const bool is_busy = step < warp_maximum(sequence.length) && unit < HIDDEN;
        const bool is_leader = is_busy && step < sequence.length && index < a.sequences && lane % SEQUENCE_LANES == 0;

        const int row = is_busy ? direction * WIDTH + unit : 0,
                  place = is_leader ? sequence.place(a, direction, step) : 0;
        const Rows rows(a.weights + row * HIDDEN, is_reset ? 2 : 0, !is_busy ? 0 : resets ? 2 : GATES);
        float x[GATES], u[GATES];
        UNROLLED_FOR (gate, GATES) {
            x[gate] = load_or_zero<1>(a.x + place * WIDTH + gate * HIDDEN + unit, is_leader)[0];
            u[gate] = load_or_zero<1>(a.bias + row + gate * HIDDEN, is_leader)[0];
        }
        queue.wait_for_earlier_rounds();
        if (!is_busy) continue;

        const auto in = [&](Plane which) { return a.workspace + (long long)which * plane; };
        const Plane current = step % 2 ? ODD_HIDDEN : EVEN_HIDDEN, next = step % 2 ? EVEN_HIDDEN : ODD_HIDDEN;
        const int start = (direction * a.sequences + first) * HIDDEN, own = start + (index - first) * HIDDEN + unit;
        const float old = load_or_zero<1>(in(current) + own, is_leader)[0];
        float carried = load_or_zero<1>(in(CARRIED) + own, is_leader && (CELL == LSTM || is_reset))[0];
        rows.project(in(is_reset ? RESET_HIDDEN : current) + start, a.sequences - first, u);
        if (!is_leader) continue;
        if constexpr (CELL == GRU_RESET_FIRST) {
            if (resets) {
                write(in(RESET_HIDDEN) + own, sigmoid(x[0] + u[0]) * old);
                write(in(CARRIED) + own, u[1]);
                continue;
            }
            u[1] = carried;
        }
        const float hidden = advance(a, direction, unit, x, u, old, carried);
        write(in(next) + own, hidden);
        write(a.out + place * HIDDEN + unit, hidden);
        if (CELL == LSTM) write(in(CARRIED) + own, carried);
        if (step + 1 < sequence.length) continue;
        write(a.final_state + own, hidden);
        if (CELL == LSTM) write(a.final_state + plane + own, carried);
    }
}
