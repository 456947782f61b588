// A persistent recurrent layer, whose weights fit on one multiprocessor. A block takes one sequence in one direction
// through all its steps. Each thread keeps one row of the weights: the first IN_REGISTERS elements in registers, and
// the rest in shared memory.
#include "common.cuh"
#include "cells.cuh"

constexpr int PADDED = ceil_div(HIDDEN, 4) * 4;

struct Shared {
    alignas(16) float hidden[PADDED], reset_hidden[PADDED];
    float projected[WIDTH];
    float weights[PADDED - IN_REGISTERS + 1][THREADS];
};

// The recurrent weights of one direction.
class Projection {
    float held[IN_REGISTERS], bias;

   public:
    DEVICE Projection(const Args &a, Shared &shared, int direction) {
        const int row = direction * WIDTH + minimum(threadIdx.x, WIDTH - 1);
        UNROLLED_FOR (part, PADDED / VECTOR) {
            const auto loaded = load_or_zero<VECTOR>(a.weights + row * HIDDEN + part * VECTOR, part * VECTOR < HIDDEN);
            UNROLLED_FOR (i, VECTOR) {
                const int k = part * VECTOR + i;
                (k < IN_REGISTERS ? held[k] : shared.weights[k - IN_REGISTERS][threadIdx.x]) = loaded[i];
            }
        }
        bias = read(a.bias + row);
    }

    // projected[first:end] = weights[first:end] @ vector + bias
    DEVICE void apply(Shared &shared, const float *vector, int first, int end) const {
        if (!within(threadIdx.x - first, end - first)) return;
        float sums[4] = {bias, 0, 0, 0};
        UNROLLED_FOR (quad, PADDED / 4) {
            const auto values = ((const Vector<float, 4> *)vector)[quad];
            UNROLLED_FOR (i, 4) {
                const int k = quad * 4 + i;
                sums[i] += values[i] * (k < IN_REGISTERS ? held[k] : shared.weights[k - IN_REGISTERS][threadIdx.x]);
            }
        }
        shared.projected[threadIdx.x] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
};

KERNEL recurrent(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    Shared &shared = *(Shared *)shared_memory();
    const int unit = threadIdx.x;
    const bool has_unit = unit < HIDDEN;
    if (unit < PADDED - HIDDEN) shared.hidden[HIDDEN + unit] = shared.reset_hidden[HIDDEN + unit] = 0;
    EACH_TILE (tile, a.sequences * DIRECTIONS) {
        const int direction = tile / a.sequences;
        const Projection projection(a, shared, direction);
        const Sequence sequence(a, tile % a.sequences);
        const int hidden_at = tile * HIDDEN + unit, cell_at = hidden_at + DIRECTIONS * a.sequences * HIDDEN;
        if (has_unit) shared.hidden[unit] = read(a.state + hidden_at);
        float cell = load_or_zero<1>(a.state + cell_at, has_unit && CELL == LSTM)[0];

        ROLLED for (int step = 0; step < sequence.length; step++) {
            const int place = sequence.place(a, direction, step);
            float x[GATES], u[GATES];
            UNROLLED_FOR (gate, GATES)
                x[gate] = load_or_zero<1>(a.x + place * WIDTH + gate * HIDDEN + unit, has_unit)[0];
            __syncthreads();
            projection.apply(shared, shared.hidden, 0, CELL == GRU_RESET_FIRST ? 2 * HIDDEN : WIDTH);
            __syncthreads();
            if constexpr (CELL == GRU_RESET_FIRST) {
                if (has_unit) shared.reset_hidden[unit] = sigmoid(x[0] + shared.projected[unit]) * shared.hidden[unit];
                __syncthreads();
                projection.apply(shared, shared.reset_hidden, 2 * HIDDEN, WIDTH);
                __syncthreads();
            }
            if (!has_unit) continue;
            UNROLLED_FOR (gate, GATES) u[gate] = shared.projected[gate * HIDDEN + unit];
            shared.hidden[unit] = advance(a, direction, unit, x, u, shared.hidden[unit], cell);
            write(a.out + place * HIDDEN + unit, shared.hidden[unit]);
        }
        if (has_unit) write(a.final_state + hidden_at, shared.hidden[unit]);
        if (has_unit && CELL == LSTM) write(a.final_state + cell_at, cell);
    }
}
