// A recurrent layer. A block takes one sequence in one direction through all its steps.
//
// With IS_ON_CHIP, a thread has one row of the weights: IN_REGISTERS of them in registers, and the rest in shared
// memory. Otherwise the warps read them from the L2 cache at each step.
#include "common.cuh"

enum Cell { GRU, GRU_RESET_FIRST, LSTM, TANH, RELU };
constexpr Cell KIND = Cell(CELL);
constexpr int WIDTH = GATES * HIDDEN, PADDED = ceil_div(HIDDEN, 4) * 4, OWN_UNITS = ceil_div(HIDDEN, THREADS);
constexpr int VECTOR = HIDDEN % 4 ? 1 : 4;

struct Shared {
    alignas(16) float hidden[PADDED], reset_hidden[PADDED];
    float projected[WIDTH];
    float weights[IS_ON_CHIP ? PADDED - IN_REGISTERS + 1 : 1][IS_ON_CHIP ? THREADS : 1];
};

DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// The recurrent weights of one direction.
class Projection {
    decltype(Args::weights) weights;
    decltype(Args::bias) bias;
    float held[most(IN_REGISTERS, 1)], own_bias;

   public:
    DEVICE Projection(const Args &a, Shared &shared, int direction)
        : weights(a.weights + direction * WIDTH * HIDDEN), bias(a.bias + direction * WIDTH) {
        if constexpr (IS_ON_CHIP) {
            const int row = least(threadIdx.x, WIDTH - 1);
            UNROLLED_FOR (part, PADDED / VECTOR) {
                const auto loaded =
                    load_or_zero<VECTOR>(weights + row * HIDDEN + part * VECTOR, part * VECTOR < HIDDEN);
                UNROLLED_FOR (i, VECTOR) {
                    const int k = part * VECTOR + i;
                    (k < IN_REGISTERS ? held[k] : shared.weights[k - IN_REGISTERS][threadIdx.x]) = loaded[i];
                }
            }
            own_bias = read(bias + row);
        }
    }

    // projected[first:end] = weights[first:end] @ vector + bias
    DEVICE void apply(Shared &shared, const float *vector, int first, int end) const {
        if constexpr (IS_ON_CHIP) {
            if (!within(threadIdx.x - first, end - first)) return;
            float sums[4] = {own_bias, 0, 0, 0};
            UNROLLED_FOR (quad, PADDED / 4) {
                const auto values = ((const Pack<float, 4> *)vector)[quad];
                UNROLLED_FOR (i, 4) {
                    const int k = quad * 4 + i;
                    sums[i] += values[i] * (k < IN_REGISTERS ? held[k] : shared.weights[k - IN_REGISTERS][threadIdx.x]);
                }
            }
            shared.projected[threadIdx.x] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        } else {
            constexpr int ROWS = 4;
            const int lane = threadIdx.x % 32;
            for (int top = first + threadIdx.x / 32 * ROWS; top < end; top += THREADS / 32 * ROWS) {
                float sums[ROWS] = {};
                for (int k = lane * VECTOR; k < HIDDEN; k += 32 * VECTOR)
                    UNROLLED_FOR (r, ROWS) {
                        const auto loaded = load<VECTOR>(weights + least(top + r, end - 1) * HIDDEN + k);
                        UNROLLED_FOR (i, VECTOR) sums[r] += loaded[i] * vector[k + i];
                    }
                UNROLLED_FOR (r, ROWS) {
                    UNROLLED for (int gap = 16; gap > 0; gap /= 2) sums[r] += from_lane(sums[r], lane ^ gap);
                    if (lane == r && top + r < end) shared.projected[top + r] = sums[r] + read(bias + top + r);
                }
            }
        }
    }
};

// The next hidden value of a unit. An LSTM's cell is updated in place.
DEVICE float advance(const Args &a, const Shared &shared, int direction, int unit, const float *x, float &cell) {
    const auto u = [&](int gate) { return shared.projected[gate * HIDDEN + unit]; };
    if constexpr (KIND == LSTM) {
        const auto peephole = [&](int gate) {
            return HAS_PEEPHOLES ? (float)read(a.peepholes + (direction * 3 + gate) * HIDDEN + unit) * cell : 0;
        };
        cell = sigmoid(x[1] + u(1) + peephole(1)) * cell + sigmoid(x[0] + u(0) + peephole(0)) * tanhf(x[2] + u(2));
        return sigmoid(x[3] + u(3) + peephole(2)) * tanhf(cell);
    } else if constexpr (GATES == 1) {
        const float sum = x[0] + u(0);
        return KIND == TANH ? tanhf(sum) : sum < 0 ? 0 : sum;
    } else {
        const float keep = sigmoid(x[1] + u(1)), recalled = KIND == GRU ? sigmoid(x[0] + u(0)) * u(2) : u(2);
        return keep * shared.hidden[unit] + (1 - keep) * tanhf(x[2] + recalled);
    }
}

template <class Visit>
DEVICE void for_own_units(Visit visit) {
    UNROLLED_FOR (i, OWN_UNITS)
        if (threadIdx.x + i * THREADS < HIDDEN) visit(i, (int)threadIdx.x + i * THREADS);
}

DEVICE bool fits(const Args &a, long long start, long long length) {
    if (length <= 0) return length == 0;
    if (start < 0 || start >= a.rows || length > a.rows) return false;
    const long long last = start + (length - 1) * a.stride;
    return last >= 0 && last < a.rows;
}

KERNEL recurrent(const Args *table) {
    const Args a = read(table);
    Turn turn(a.order);
    turn.begin();
    Shared &shared = *(Shared *)shared_memory();
    if (threadIdx.x < PADDED - HIDDEN)
        shared.hidden[HIDDEN + threadIdx.x] = shared.reset_hidden[HIDDEN + threadIdx.x] = 0;
    EACH_TILE (tile, a.sequences * DIRECTIONS) {
        const int direction = tile / a.sequences, sequence = tile % a.sequences;
        const Projection projection(a, shared, direction);
        const long long start = read(a.starts + sequence), wanted = read(a.lengths + sequence);
        const int length = fits(a, start, wanted) ? wanted : 0;
        if (length != wanted && threadIdx.x == 0) write(a.flag, a.fault);

        const int hidden_at = tile * HIDDEN, cell_at = hidden_at + DIRECTIONS * a.sequences * HIDDEN;
        float cells[OWN_UNITS] = {};
        for_own_units([&](int i, int unit) {
            shared.hidden[unit] = read(a.state + hidden_at + unit);
            if (KIND == LSTM) cells[i] = read(a.state + cell_at + unit);
        });
        ROLLED for (int step = 0; step < length; step++) {
            const int row = start + (REVERSED >> direction & 1 ? length - 1 - step : step) * a.stride;
            const int place = row * DIRECTIONS + direction;
            float x[OWN_UNITS][GATES];
            for_own_units([&](int i, int unit) {
                UNROLLED_FOR (gate, GATES) x[i][gate] = read(a.x + place * WIDTH + gate * HIDDEN + unit);
            });
            __syncthreads();
            projection.apply(shared, shared.hidden, 0, KIND == GRU_RESET_FIRST ? 2 * HIDDEN : WIDTH);
            __syncthreads();
            if constexpr (KIND == GRU_RESET_FIRST) {
                for_own_units([&](int i, int unit) {
                    shared.reset_hidden[unit] = sigmoid(x[i][0] + shared.projected[unit]) * shared.hidden[unit];
                });
                __syncthreads();
                projection.apply(shared, shared.reset_hidden, 2 * HIDDEN, WIDTH);
                __syncthreads();
            }
            for_own_units([&](int i, int unit) {
                shared.hidden[unit] = advance(a, shared, direction, unit, x[i], cells[i]);
                write(a.out + place * HIDDEN + unit, shared.hidden[unit]);
            });
        }
        for_own_units([&](int i, int unit) {
            write(a.final_state + hidden_at + unit, shared.hidden[unit]);
            if (KIND == LSTM) write(a.final_state + cell_at + unit, cells[i]);
        });
    }
}
