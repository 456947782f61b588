// One work-group takes one sequence in one direction through all its steps. The axes of the grid count the
// sequences and the directions. The weights are [direction][hidden][gate][hidden], and y starts out as zeros.

typedef struct {
    Offset x, weight, bias, initial, starts, lengths, peepholes, workspace, y, state, fault;
    int rows, stride, hidden, gates, has_peepholes, code;
    int is_gru, is_gru_reset_first, is_lstm, is_tanh, is_relu;  // the cell: one of these is set
    int reverse;                                                // one bit for each direction
} Arguments;

static inline float sigmoid(float x) { return 1 / (1 + exp(-x)); }

// u[begin:end] = h @ weight + bias
static inline void project(const Arguments a, global const float *h, global const float *restrict weight,
                           global const float *restrict bias, int begin, int end, global float *u) {
    for (int i = begin + get_local_id(0); i < end; i += get_local_size(0)) {
        float sum = bias[i];
#pragma unroll 8
        for (int k = 0; k < a.hidden; k++) sum += h[k] * weight[k * a.gates * a.hidden + i];
        u[i] = sum;
    }
}

// The next hidden state of one unit. Every pointer is at that unit's first gate.
static inline float advance(const Arguments a, global const float *x, global const float *u, float h,
                            global float *cell, global const float *peepholes) {
    const int n = a.hidden;
    if (a.is_lstm) {
        const float2 peeps = a.has_peepholes ? (float2)(peepholes[0], peepholes[n]) * *cell : 0;
        const float input = sigmoid(x[0] + u[0] + peeps.x), forget = sigmoid(x[n] + u[n] + peeps.y);
        *cell = forget * *cell + input * tanh(x[2 * n] + u[2 * n]);
        return sigmoid(x[3 * n] + u[3 * n] + (a.has_peepholes ? peepholes[2 * n] * *cell : 0)) * tanh(*cell);
    }
    const float sum = x[0] + u[0];
    if (a.gates == 1) return a.is_tanh ? tanh(sum) : sum < 0 ? 0 : sum;
    const float update = sigmoid(x[n] + u[n]), reset = a.is_gru ? sigmoid(sum) : 1;
    return update * h + (1 - update) * tanh(x[2 * n] + reset * u[2 * n]);
}

kernel void run(const Arguments a, global const float *restrict x, global const float *restrict weight,
                global const float *restrict bias, global const float *restrict initial,
                global const long *restrict starts, global const long *restrict lengths,
                global const float *restrict peepholes, global float *workspace, global float *restrict y,
                global float *state, global int *fault) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(initial), SEEK(starts), SEEK(lengths), SEEK(peepholes);
    SEEK(workspace), SEEK(y), SEEK(state), SEEK(fault);
    const int id = get_local_id(0), group = get_local_size(0), n = a.hidden, width = a.gates * n;
    const int sequence = get_group_id(0), direction = get_group_id(1), directions = get_num_groups(1);
    const int job = direction * get_num_groups(0) + sequence, to_cell = directions * get_num_groups(0) * n;
    global float *h = state + job * n, *u = workspace + job * (width + n), *reset_h = u + width;
    weight += direction * n * width;
    bias += direction * width;

    const long start = starts[sequence], length = lengths[sequence];
    const bool is_valid = length == 0 || (length > 0 && length <= INT_MAX && start >= 0 && start < a.rows &&
                                          (ulong)(start + (length - 1) * a.stride) < (ulong)a.rows);
    if (!is_valid && id == 0) atomic_cmpxchg(fault, 0, a.code);
    for (int i = id; i < n; i += group) {
        h[i] = initial[job * n + i];
        if (a.is_lstm) h[to_cell + i] = initial[to_cell + job * n + i];
    }

    const int steps = is_valid ? length : 0, at_once = a.is_gru_reset_first ? 2 * n : width;
    for (int t = 0; t < steps; t++) {
        const int row = start + ((a.reverse >> direction) & 1 ? steps - 1 - t : t) * a.stride;
        global const float *inputs = x + (row * directions + direction) * width;
        barrier(CLK_GLOBAL_MEM_FENCE);
        project(a, h, weight, bias, 0, at_once, u);
        for (int i = id; at_once < width && i < n; i += group) reset_h[i] = sigmoid(inputs[i] + u[i]) * h[i];
        barrier(CLK_GLOBAL_MEM_FENCE);
        project(a, reset_h, weight, bias, at_once, width, u);  // each item computes the units that it advances
        for (int i = id; i < n; i += group) {
            h[i] = advance(a, inputs + i, u + i, h[i], h + to_cell + i, peepholes + direction * 3 * n + i);
            y[(row * directions + direction) * n + i] = h[i];
        }
    }
}
