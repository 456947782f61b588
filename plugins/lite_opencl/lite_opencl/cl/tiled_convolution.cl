// Convolution as an implicit GEMM, tiled in local memory. Rows are output pixels, and columns are output channels.
//
// A work-group has SLICES slices of DOWN x ACROSS work-items, each with ROWS x 4 accumulators in registers. It steps
// along K by K_TILE, and fetches the next tile while it multiplies the current one. The slices divide each tile's K
// among them (sliced-K), which keeps the device busy when the result is small, and add up their sums at the end.
//
// With ALIGNED, x is read four channels at a time.

#include "convolution.cl"

#define GROUP (SLICES * DOWN * ACROSS)
#define HEIGHT (DOWN * ROWS)
#define DEPTH (K_TILE / 4)  // this and those below count float4s
#define PITCH (DEPTH + 1)   // so that rows start in different banks
#define X_LOADS (HEIGHT * DEPTH / GROUP)
#define W_LOADS (K_TILE * ACROSS / GROUP)
#define TILES_SIZE (HEIGHT * PITCH + K_TILE * ACROSS)
#define SUMS_SIZE (SLICES * HEIGHT * ACROSS)
#if ALIGNED
#define FETCHED x_t  // the type in which x waits in registers
#else
#define FETCHED float
#endif

// A position along K: the tap's x and y, and the channel.
static inline int3 position_of(const Arguments a, uint k) {
    const uint depth = max((a.depth + 3) & ~3, 4), tap = k / depth, tap_y = tap / a.window[1];
    return (int3)(tap - tap_y * a.window[1], tap_y, k - tap * depth);
}

// Adding with carries costs less than dividing again for each tile.
static inline int3 advanced(const Arguments a, int3 position, int3 step) {
    position += step;
    if (position.z >= a.depth) position.z -= (a.depth + 3) & ~3, position.x++;
    if (position.x >= a.window[1]) position.x -= a.window[1], position.y++;
    return position;
}

// Loads one work-item's part of a tile of x. Elements past the end of K or outside the image are zero.
static inline void fetch(const Arguments a, global const x_t *restrict x, const int3 *corners, int3 position,
                         FOUR_OF(FETCHED) * values) {
    const int2 shift = position.xy * (int2)(a.dilations[1], a.dilations[0]);
    const int offset = (shift.y * a.in_width + shift.x) * a.pixel_stride + position.z * a.channel_stride;
    const int height = position.y < a.window[0] ? a.in_height : 0, remaining = a.depth - position.z;
    UNROLLED_FOR (i, X_LOADS) {
        const bool inside = within(corners[i].x + shift.x, a.in_width) & within(corners[i].y + shift.y, height);
        global const x_t *source = x + (corners[i].z + offset);
        values[i] = 0;
#if ALIGNED
        if (inside) values[i] = LOAD_STORED(x_t, source);
#else
        if (inside) values[i].x = LOAD(source);
        if (inside & (remaining > 1)) values[i].y = LOAD(source + a.channel_stride);
        if (inside & (remaining > 2)) values[i].z = LOAD(source + 2 * a.channel_stride);
        if (inside & (remaining > 3)) values[i].w = LOAD(source + 3 * a.channel_stride);
#endif
    }
}

__attribute__((reqd_work_group_size(GROUP, 1, 1)))  // so that the compiler leaves room for it
kernel void run(const Arguments a, global const x_t *restrict x, global const weight_t *restrict weight,
                global const bias_t *restrict bias, global const first_t *restrict first,
                global const second_t *restrict second, global out_t *restrict out) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(first), SEEK(second), SEEK(out);
    local float4 shared[TILES_SIZE > SUMS_SIZE ? TILES_SIZE : SUMS_SIZE];
    local float4 *const x_tile = shared, *const w_tile = shared + HEIGHT * PITCH;
    const uint id = get_local_id(0), across = id % ACROSS, down = id / ACROSS % DOWN, slice = id / (ACROSS * DOWN);
    const int first_row = get_group_id(0) * HEIGHT, group = get_group_id(2);
    const int column = 4 * (get_group_id(1) * ACROSS + across), remaining = a.columns - column;
    const int padded_columns = (a.columns + 3) & ~3, total_k = a.window[0] * a.window[1] * ((a.depth + 3) & ~3);
    x += group * a.depth * a.channel_stride;
    weight += (size_t)(group * total_k + id / ACROSS) * padded_columns + min(column, padded_columns - 4);

    int3 corners[X_LOADS];  // the x, y and offset of each window's first pixel
    UNROLLED_FOR (i, X_LOADS) {
        const int row = min(first_row + (int)(id / DEPTH) + i * (GROUP / DEPTH), a.rows - 1);
        const int3 pixel = a.out_width == a.rows ? (int3)(row, 0, 0) : locate(row, (int2)(a.out_width, a.out_height));
        const int2 at = pixel.xy * (int2)(a.strides[1], a.strides[0]) - (int2)(a.pads[1], a.pads[0]);
        corners[i] = (int3)(at, pixel.z * a.image_stride + (at.y * a.in_width + at.x) * a.pixel_stride);
    }
    const bool aligned = a.columns % 4 == 0;
    const int channel = group * a.columns + column;
    const float4 shift = remaining > 0 ? LOAD_SOME(bias + channel, remaining, aligned) : 0;

    float4 sums[ROWS];
    FOUR_OF(FETCHED) values[X_LOADS];
    FOUR_OF(weight_t) weights[W_LOADS];
    UNROLLED_FOR (r, ROWS) sums[r] = 0;
    const int3 tile_step = position_of(a, K_TILE);
    int3 position = position_of(a, id % DEPTH * 4);
    // The first iteration only fetches.
    for (int next = 0;; next += K_TILE) {
        if (next < total_k) {
            fetch(a, x, corners, position, values);
            position = advanced(a, position, tile_step);
            UNROLLED_FOR (i, W_LOADS) {
                const int k = next + i * (GROUP / ACROSS);
                weights[i] = 0;
                if (k + id / ACROSS < total_k) weights[i] = LOAD_STORED(weight_t, weight + k * padded_columns);
            }
        }
#pragma unroll UNROLL
        for (int step = 0; next > 0 && step < DEPTH / SLICES; step++) {
            const int k = step * SLICES + slice;
            float4 w[4];
            UNROLLED_FOR (j, 4) w[j] = w_tile[(4 * k + j) * ACROSS + across];
            UNROLLED_FOR (r, ROWS) {
                const float4 value = x_tile[(r * DOWN + down) * PITCH + k];
                ADD_PRODUCTS(sums[r], value, w);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (next >= total_k) break;
        UNROLLED_FOR (i, X_LOADS)
            x_tile[(id / DEPTH + i * (GROUP / DEPTH)) * PITCH + id % DEPTH] = WIDEN(FETCHED, values[i]);
        UNROLLED_FOR (i, W_LOADS) w_tile[id + i * GROUP] = WIDEN(weight_t, weights[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED_FOR (r, ROWS) shared[(slice * HEIGHT + r * DOWN + down) * ACROSS + across] = sums[r];
    barrier(CLK_LOCAL_MEM_FENCE);
    const int rows = remaining > 0 ? min(HEIGHT, a.rows - first_row) : 0;
#pragma unroll 1
    for (int r = id / ACROSS; r < rows; r += GROUP / ACROSS) {
        float4 sum = shift;
        UNROLLED_FOR (s, SLICES) sum += shared[(s * HEIGHT + r) * ACROSS + across];
        STORE_WITH_EPILOGUE(sum, first_row + r, channel, a.groups * a.columns, remaining, aligned);
    }
}
