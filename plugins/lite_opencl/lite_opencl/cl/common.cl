// The start of every program.
//
// Each other file is a template for one kernel, `run`. Its first argument is a struct, which the host fills by field
// name. An `Offset` field says how many bytes into the buffer argument of the same name a tensor starts. Work-groups
// are one-dimensional, and their size is a power of two up to LARGEST_GROUP.
//
// Code that uses local memory is written as macros. If a function is passed local memory, PoCL may share that memory
// between work-groups.

#include "arithmetic.cl"

typedef long Offset;

#define SEEK(buffer) buffer += a.buffer / sizeof *buffer
#define UNROLLED_FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

static inline int ceil_div(int a, int b) { return (a + b - 1) / b; }

static inline bool within(int position, int size) { return (uint)position < (uint)size; }

static inline float4 load4(global const float *x) { return *(global const float4 *)x; }

// Loads up to four of the `count` floats that remain at x. `aligned` says that there are four, aligned to 16 bytes.
static inline float4 load_some(global const float *x, int count, bool aligned) {
    if (aligned) return load4(x);
    return (float4)(x[0], count > 1 ? x[1] : 0, count > 2 ? x[2] : 0, count > 3 ? x[3] : 0);
}

static inline void store_some(global float *out, float4 y, int count, bool aligned) {
    if (aligned) {
        *(global float4 *)out = y;
        return;
    }
    out[0] = y.x;
    if (count > 1) out[1] = y.y;
    if (count > 2) out[2] = y.z;
    if (count > 3) out[3] = y.w;
}

static inline float round_to_half(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (private half *)&bits);
    return vload_half(0, (private const half *)&bits);
}

// A team is the work-items of a work-group that share one job, such as the sum of a row.
typedef struct {
    uint job;
    int size, member;
    int first, spacing;  // member m has the local id first + m * spacing
} Team;

// For coalescing, a team's members are neighbouring work-items if they read `adjacent` addresses. Otherwise
// neighbouring work-items belong to neighbouring jobs.
static inline Team join_team(int wanted_size, bool adjacent) {
    const int id = get_local_id(0), group = get_local_size(0);
    Team team;
    team.size = min(wanted_size, group);
    const int log_size = 31 - clz(team.size), log_jobs = 31 - clz(group) - log_size;
    const int job = adjacent ? id >> log_size : id & ((1 << log_jobs) - 1);
    team.job = (get_group_id(0) << log_jobs) + job;
    team.member = adjacent ? id & (team.size - 1) : id >> log_jobs;
    team.first = adjacent ? job << log_size : job;
    team.spacing = adjacent ? 1 : 1 << log_jobs;
    return team;
}

// Reduces `value` over the team, and gives every member the result. The whole work-group must reach this.
#define TEAM_REDUCE(team, slots, value, combine)                                                             \
    do {                                                                                                     \
        const int slot = get_local_id(0);                                                                    \
        slots[slot] = value;                                                                                 \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
        for (int reach = team.size / 2; reach > 0; reach /= 2) {                                             \
            if (team.member < reach) slots[slot] = combine(slots[slot], slots[slot + reach * team.spacing]); \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                    \
        }                                                                                                    \
        value = slots[team.first];                                                                           \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
    } while (0)

#define PLUS(a, b) ((a) + (b))

// Treats `slots` as `rows` rows of `vectors` elements, and adds them all into the first row. The whole work-group must
// reach this.
#define SUM_ROWS(slots, vectors, rows)                                                                      \
    do {                                                                                                    \
        const int slot = get_local_id(0);                                                                   \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                       \
        for (int remaining = rows; remaining > 1; remaining = (remaining + 1) / 2) {                        \
            if (slot < remaining / 2 * vectors) slots[slot] += slots[slot + (remaining + 1) / 2 * vectors]; \
            barrier(CLK_LOCAL_MEM_FENCE);                                                                   \
        }                                                                                                   \
    } while (0)

// y = clamp(slope * x + intercept, low, high), multiplied by x if `times_input`, and then scaled and shifted. This one
// formula covers ReLU, hard sigmoid and hard swish, so they need no kernel each.
typedef struct {
    int times_input;
    float slope, intercept, low, high, scale, shift;
} Activation;

static inline float apply_activation(Activation activation, float x) {
    float y = multiply(x, activation.slope) + activation.intercept;
    y = y < activation.low ? activation.low : y;
    y = y > activation.high ? activation.high : y;
    return multiply(activation.times_input ? x * y : y, activation.scale) + activation.shift;
}

// The layout of an epilogue's operand. Its element for a row and a column of the result is at row / rows * row_stride +
// column * column_stride. The operand is absent if `rows` is 0.
typedef struct {
    int rows, row_stride, column_stride;
} Operand;

static inline float4 load_operand(Operand operand, global const float *x, int row, int column, int count,
                                  bool aligned) {
    if (!operand.rows) return -0.0f;  // adding this keeps the sign of a zero
    x += (operand.rows == 1 ? row : row / operand.rows) * operand.row_stride;
    return operand.column_stride ? load_some(x + column, count, aligned) : (float4)(*x);
}

static inline void move_element(global uchar *out, int to, global const uchar *x, int from, int width) {
    switch (width) {
        case 1: out[to] = x[from]; break;
        case 2: ((global ushort *)out)[to] = ((global const ushort *)x)[from]; break;
        case 4: ((global uint *)out)[to] = ((global const uint *)x)[from]; break;
        case 8: ((global uint2 *)out)[to] = ((global const uint2 *)x)[from]; break;
        default: ((global uint4 *)out)[to] = ((global const uint4 *)x)[from];
    }
}
