// Convolution as a matrix product, through local memory: rows are output pixels, columns are output channels.
//
// A work-group is SLICES layers of DOWN x ACROSS items, each with ROWS x 4 * VECTORS sums in registers. It walks
// along the depth a SLAB at a time, and fetches the next while it multiplies. The layers share out each slab,
// which keeps the device busy when the result is small, and add up their sums at the end.
//
// The weights are [group][tap][depth rounded up to 4][columns rounded up to 4].

#include "convolution.cl"

#define GROUP (SLICES * DOWN * ACROSS)
#define HEIGHT (DOWN * ROWS)
#define WIDTH (ACROSS * VECTORS)  // this and those below count float4s
#define DEPTH (SLAB / 4)
#define PITCH (DEPTH + 1)  // so that rows start in different banks
#define X_LOADS (HEIGHT * DEPTH / GROUP)
#define W_LOADS (SLAB * WIDTH / GROUP)
#define SLAB_ROOM (HEIGHT * PITCH + SLAB * WIDTH)
#define SUM_ROOM (SLICES * HEIGHT * WIDTH)

// One item's share of the slab that starts at `start`. What lies past the depth or outside the image is zero.
static inline void fetch(const Arguments a, global const float *restrict x, global const float *restrict weight,
                         const int3 *corners, int start, float4 *values, float4 *factors) {
    const uint id = get_local_id(0), depth = (a.depth + 3) & ~3, terms = a.window[0] * a.window[1] * depth;
    UNROLLED_FOR (i, W_LOADS) {
        const uint k = start + id / WIDTH + i * (GROUP / WIDTH);
        factors[i] = 0;
        if (k < terms) factors[i] = load4(weight + k * ((a.columns + 3) & ~3));
    }

    const uint k = start + id % DEPTH * 4;
    uint tap = 0, tap_y = 0;
    if (terms > depth) tap = k / depth, tap_y = tap / a.window[1];
    const int channel = k - tap * depth, left = a.depth - channel;
    const int2 shift = (int2)((tap - tap_y * a.window[1]) * a.dilations[1], tap_y * a.dilations[0]);
    int places[X_LOADS];
    UNROLLED_FOR (i, X_LOADS) {
        const int2 at = corners[i].xy + shift;
        const bool inside = k < terms && within(at.x, a.in_width) && within(at.y, a.in_height);
        places[i] = inside ? corners[i].z + (at.y * a.in_width + at.x) * a.pixel_stride + channel * a.channel_stride : -1;
        values[i] = 0;
    }
    if (a.depth % 4 == 0 && a.channel_stride == 1) {
        UNROLLED_FOR (i, X_LOADS)
            if (places[i] >= 0) values[i] = load4(x + places[i]);
    } else {
        UNROLLED_FOR (i, X_LOADS) {
            if (places[i] >= 0) values[i].x = x[places[i]];
            if (places[i] >= 0 && left > 1) values[i].y = x[places[i] + a.channel_stride];
            if (places[i] >= 0 && left > 2) values[i].z = x[places[i] + 2 * a.channel_stride];
            if (places[i] >= 0 && left > 3) values[i].w = x[places[i] + 3 * a.channel_stride];
        }
    }
}

__attribute__((reqd_work_group_size(GROUP, 1, 1)))
kernel void run(const Arguments a, global const float *restrict x, global const float *restrict weight,
                global const float *restrict bias, global const float *restrict first,
                global const float *restrict second, global float *restrict out) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(first), SEEK(second), SEEK(out);
    local float4 room[SLAB_ROOM > SUM_ROOM ? SLAB_ROOM : SUM_ROOM];
    local float4 *const x_slab = room, *const w_slab = room + HEIGHT * PITCH;
    const uint id = get_local_id(0), across = id % ACROSS, down = id / ACROSS % DOWN, slice = id / (ACROSS * DOWN);
    const int first_row = get_group_id(0) * HEIGHT, group = get_group_id(2);
    const int column = 4 * (get_group_id(1) * WIDTH + id % WIDTH), left = a.columns - column;  // to fetch and store
    const int padded_columns = (a.columns + 3) & ~3, terms = a.window[0] * a.window[1] * ((a.depth + 3) & ~3);
    x += group * a.depth * a.channel_stride;
    weight += (size_t)group * terms * padded_columns + min(column, padded_columns - 4);

    int3 corners[X_LOADS];  // the window's x and y, and the start of the image
    UNROLLED_FOR (i, X_LOADS) {
        const int row = min(first_row + (int)(id / DEPTH) + i * (GROUP / DEPTH), a.rows - 1);
        corners[i] = a.out_width == a.rows ? (int3)(row, 0, 0) : locate(row, (int2)(a.out_width, a.out_height));
        corners[i] = corners[i] * (int3)(a.strides[1], a.strides[0], a.image_stride) - (int3)(a.pads[1], a.pads[0], 0);
    }
    const bool aligned = a.columns % 4 == 0;
    const int channel = group * a.columns + column;
    const float4 shift = left > 0 ? load_some(bias + channel, left, aligned) : 0;

    float4 sums[ROWS][VECTORS], values[X_LOADS], factors[W_LOADS];
    UNROLLED_FOR (r, ROWS) UNROLLED_FOR (v, VECTORS) sums[r][v] = 0;
    fetch(a, x, weight, corners, 0, values, factors);
    for (int start = 0; start < terms; start += SLAB) {
        UNROLLED_FOR (i, X_LOADS) x_slab[(id / DEPTH + i * (GROUP / DEPTH)) * PITCH + id % DEPTH] = values[i];
        UNROLLED_FOR (i, W_LOADS) w_slab[id + i * GROUP] = factors[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (start + SLAB < terms) fetch(a, x, weight, corners, start + SLAB, values, factors);
        UNROLLED_FOR (step, DEPTH / SLICES) {
            const int k = step * SLICES + slice;
            float4 w[4][VECTORS];
            UNROLLED_FOR (j, 4) UNROLLED_FOR (v, VECTORS) w[j][v] = w_slab[(4 * k + j) * WIDTH + v * ACROSS + across];
            UNROLLED_FOR (r, ROWS) {
                const float4 value = x_slab[(r * DOWN + down) * PITCH + k];
                UNROLLED_FOR (v, VECTORS) ADD_PRODUCTS(sums[r][v], value, w, v);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED_FOR (r, ROWS) UNROLLED_FOR (v, VECTORS)
        room[(slice * HEIGHT + r * DOWN + down) * WIDTH + v * ACROSS + across] = sums[r][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    const int rows = left > 0 ? min(HEIGHT, a.rows - first_row) : 0;
#pragma unroll 1
    for (int r = id / WIDTH; r < rows; r += GROUP / WIDTH) {
        float4 sum = shift;
        UNROLLED_FOR (s, SLICES) sum += room[(s * HEIGHT + r) * WIDTH + id % WIDTH];
        FINISH(sum, first_row + r, channel, a.groups * a.columns, left, aligned);
    }
}
