// Convolution as a matrix product: rows are output pixels, columns are output channels.
//
// Each item keeps ROWS pixels by 4 * VECTORS channels in registers, and leaves the sharing of operands to the
// cache, so the one kernel also suits GPUs that have no real local memory.
//
//   POINTWISE    row m of the result reads row m of x, and nothing else
//   TRANSPOSED   the third axis of the grid also counts the stride's phases, each an ordinary convolution
//   ALIGNED_IN   x is read four channels at a time; ALIGNED_OUT likewise
//   SPLIT        a team shares each tile's sum, for results too small to fill the device
//
// The weights are [group][tap][depth][columns rounded up to 8].

#include "epilogue.cl"

typedef struct {
    Offset x, weight, bias, first, second, out;
    int rows, columns, depth, groups;
    int lanes;  // neighbouring items that lie along the columns
    int team;
    int in_height, in_width, out_height, out_width;
    int window[2], strides[2], dilations[2], pads[2];
    Ramp ramp;
    Operand first_layout, second_layout;
} Arguments;

#define STEP (ALIGNED_IN ? 4 : 1)

// The rows of a phase are the pixels of a grid that is a stride's times coarser than the result.
static inline int2 grid_of(const Arguments a) {
    if (!TRANSPOSED) return (int2)(a.out_width, a.out_height);
    return (int2)(ceil_div(a.out_width, a.strides[1]), ceil_div(a.out_height, a.strides[0]));
}

// x, y and the image.
static inline int3 locate(int row, int2 grid) {
    const uint line = (uint)row / grid.x, image = line / grid.y;
    return (int3)(row - line * grid.x, line - image * grid.y, image);
}

// The pixel of the result that a row stands for, or -1.
static inline int pixel_of(const Arguments a, int row, int2 phase) {
    if (row >= a.rows) return -1;
    if (!TRANSPOSED) return row;
    const int3 at = locate(row, grid_of(a));
    const int x = at.x * a.strides[1] + phase.x, y = at.y * a.strides[0] + phase.y;
    return x < a.out_width && y < a.out_height ? (at.z * a.out_height + y) * a.out_width + x : -1;
}

kernel void run(const Arguments a, global const float *restrict x, global const float *restrict weight,
                global const float *restrict bias, global const float *restrict first,
                global const float *restrict second, global float *restrict out) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(first), SEEK(second), SEEK(out);
    const Team team = join_team(SPLIT ? a.team : 1, !SPLIT);
    const int first_row = team.job / a.lanes * ROWS;
    const int column = 4 * (get_group_id(1) * a.lanes * VECTORS + team.job % a.lanes);
    const int group = TRANSPOSED ? (uint)get_group_id(2) % a.groups : get_group_id(2);
    const int phases = TRANSPOSED ? (uint)get_group_id(2) / a.groups : 0;
    const int2 phase = (int2)(phases % a.strides[1], phases / a.strides[1]);
    const int taps = POINTWISE ? 1 : a.window[0] * a.window[1], channels = a.groups * a.depth;
    const int padded_columns = (a.columns + 7) & ~7;

    // Rows and columns past the end repeat the last, and are not stored.
    int columns[VECTORS];
    UNROLLED_FOR (v, VECTORS) columns[v] = min(column + 4 * a.lanes * v, padded_columns - 4);
    int3 corners[ROWS];
    if (!POINTWISE) {
        const int2 grid = grid_of(a);
        int3 at = locate(min(first_row, a.rows - 1), grid);
        UNROLLED_FOR (r, ROWS) {
            corners[r] = (int3)(at.xy * (TRANSPOSED ? 1 : (int2)(a.strides[1], a.strides[0])), at.z * a.in_height);
            if (first_row + r + 1 < a.rows && ++at.x == grid.x) {
                at.x = 0;
                if (++at.y == grid.y) at.y = 0, at.z++;
            }
        }
    }

    float4 sums[ROWS][VECTORS];
    UNROLLED_FOR (r, ROWS) UNROLLED_FOR (v, VECTORS) sums[r][v] = 0;

    // A member's share is a range of the weights' rows, over all taps.
    const int share = SPLIT ? ceil_div(taps * a.depth / STEP, team.size) * STEP : taps * a.depth;
    int k = team.member * share;
    const int end = first_row < a.rows ? min(k + share, taps * a.depth) : 0;
    int tap = SPLIT && !POINTWISE && k < end ? k / a.depth : 0;
    int tap_y = SPLIT && !POINTWISE ? tap / a.window[1] : 0, tap_x = tap - tap_y * a.window[1];
    while (k < end) {
        const int stop = POINTWISE ? end : min(end, (tap + 1) * a.depth);
        int2 shift = (int2)(tap_x * a.dilations[1] - a.pads[1], tap_y * a.dilations[0] - a.pads[0]);
        if (TRANSPOSED) {
            const int2 strides = (int2)(a.strides[1], a.strides[0]), spread = phase - shift;
            shift = spread / strides;
            if (shift.x * strides.x != spread.x || shift.y * strides.y != spread.y) k = stop;
        }
        global const float *sources[ROWS];
        bool inside[ROWS];
        UNROLLED_FOR (r, ROWS) {
            int pixel = min(first_row + r, a.rows - 1);
            inside[r] = true;
            if (!POINTWISE) {
                const int2 at = corners[r].xy + shift;
                inside[r] = within(at.x, a.in_width) && within(at.y, a.in_height);
                pixel = inside[r] ? (corners[r].z + at.y) * a.in_width + at.x : 0;
            }
            sources[r] = x + pixel * channels + group * a.depth + (k - tap * a.depth);
        }
        global const float *w = weight + (size_t)(group * taps * a.depth + k) * padded_columns;
#pragma unroll UNROLL
        for (int i = 0; i < stop - k; i += STEP, w += STEP * padded_columns) {
            float4 factors[STEP][VECTORS];
            UNROLLED_FOR (j, STEP) UNROLLED_FOR (v, VECTORS) factors[j][v] = load4(w + j * padded_columns + columns[v]);
            UNROLLED_FOR (r, ROWS) {
#if ALIGNED_IN
                const float4 value = inside[r] ? load4(sources[r] + i) : 0;
                UNROLLED_FOR (v, VECTORS) {
                    sums[r][v] += value.x * factors[0][v];
                    sums[r][v] += value.y * factors[1][v];
                    sums[r][v] += value.z * factors[2][v];
                    sums[r][v] += value.w * factors[3][v];
                }
#else
                const float value = inside[r] ? sources[r][i] : 0;
                UNROLLED_FOR (v, VECTORS) sums[r][v] += value * factors[0][v];
#endif
            }
        }
        k = stop;
        tap++;
        if (++tap_x == a.window[1]) tap_x = 0, tap_y++;
    }

#if SPLIT
    local float4 shares[ROWS * VECTORS][LARGEST_GROUP];
    UNROLLED_FOR (r, ROWS) UNROLLED_FOR (v, VECTORS) shares[r * VECTORS + v][get_local_id(0)] = sums[r][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int part = team.member; part < ROWS * VECTORS; part += team.size) {
        const int r = part / VECTORS, v = part % VECTORS;
        float4 sum = 0;
        for (int m = 0; m < team.size; m++) sum += shares[part][team.first + m * team.spacing];
#else
    UNROLLED_FOR (part, ROWS * VECTORS) {
        const int r = part / VECTORS, v = part % VECTORS;
        float4 sum = sums[r][v];
#endif
        const int pixel = pixel_of(a, first_row + r, phase), left = a.columns - column - 4 * a.lanes * v;
        if (pixel < 0 || left <= 0) continue;
        const int channel = (group + 1) * a.columns - left;
        sum += load_some(bias + channel, left, ALIGNED_OUT);
        FINISH(sum, pixel, channel, a.groups * a.columns, left, ALIGNED_OUT);
    }
}
