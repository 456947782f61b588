// Convolution without local memory, for devices without fast local memory and for layers that are transposed or
// have a short K. A work-item keeps ROWS pixels by four channels in registers, and relies on the cache for reuse.
//
//   TRANSPOSED      the third axis of the grid also counts the stride's phases, each an ordinary convolution
//   ALIGNED         x is read four channels at a time
//   SKIPS_OUTSIDE   pixels outside the image are left out, not read as zero, since a weight may be infinite or NaN

#include "convolution.cl"

kernel void run(const Arguments a, global const x_t *restrict x, global const weight_t *restrict weight,
                global const bias_t *restrict bias, global const first_t *restrict first,
                global const second_t *restrict second, global out_t *restrict out) {
    SEEK(x), SEEK(weight), SEEK(bias), SEEK(first), SEEK(second), SEEK(out);
    const uint id = get_global_id(0), band = id / a.vectors, phases = (uint)get_group_id(2) / a.groups;
    const int column = 4 * (get_group_id(1) * a.vectors + id - band * a.vectors), remaining = a.columns - column;
    if (band * ROWS >= a.rows || remaining <= 0) return;
    const int first_row = band * ROWS, group = get_group_id(2) - phases * a.groups;
    const int padded_columns = (a.columns + 3) & ~3, tap_size = ((a.depth + 3) & ~3) * padded_columns;
    const int2 strides = (int2)(a.strides[1], a.strides[0]), size = (int2)(a.out_width, a.out_height);
    const int2 phase = (int2)(phases % strides.x, phases / strides.x);
    const int2 grid = TRANSPOSED ? (size + strides - 1) / strides : size;
    x += group * a.depth * a.channel_stride;
    weight += (size_t)group * a.window[0] * a.window[1] * tap_size + column;

    int3 pixels[ROWS], next = locate(first_row, grid);  // rows past the end repeat the last, and are not stored
    float4 sums[ROWS];
    UNROLLED_FOR (r, ROWS) {
        pixels[r] = next;
        sums[r] = 0;
        if (first_row + r + 1 < a.rows && ++next.x == grid.x) {
            next.x = 0;
            if (++next.y == grid.y) next.y = 0, next.z++;
        }
    }

    for (int tap_y = 0; tap_y < a.window[0]; tap_y++) {
        for (int tap_x = 0; tap_x < a.window[1]; tap_x++, weight += tap_size) {
            int2 shift = (int2)(tap_x * a.dilations[1] - a.pads[1], tap_y * a.dilations[0] - a.pads[0]);
            if (TRANSPOSED) {
                const int2 spread = phase - shift;
                shift = spread / strides;
                if (shift.x * strides.x != spread.x || shift.y * strides.y != spread.y) continue;
            }
            int offsets[ROWS];
            UNROLLED_FOR (r, ROWS) {
                const int2 at = (TRANSPOSED ? pixels[r].xy : pixels[r].xy * strides) + shift;
                const bool inside = within(at.x, a.in_width) && within(at.y, a.in_height);
                offsets[r] = inside ? pixels[r].z * a.image_stride + (at.y * a.in_width + at.x) * a.pixel_stride : -1;
            }
            for (int k = 0; k < a.depth; k += ALIGNED ? 4 : 1) {
#if ALIGNED
                float4 w[4];
                UNROLLED_FOR (j, 4) w[j] = LOAD4(weight + (k + j) * padded_columns);
                UNROLLED_FOR (r, ROWS) {
                    if (SKIPS_OUTSIDE && offsets[r] < 0) continue;
                    const float4 value =
                        WIDEN(x_t, offsets[r] < 0 ? (FOUR_OF(x_t))0 : LOAD_STORED(x_t, x + offsets[r] + k));
                    ADD_PRODUCTS(sums[r], value, w);
                }
#else
                const float4 w = LOAD4(weight + k * padded_columns);
                UNROLLED_FOR (r, ROWS) {
                    if (SKIPS_OUTSIDE && offsets[r] < 0) continue;
                    sums[r] += (offsets[r] < 0 ? 0 : LOAD(x + (offsets[r] + k * a.channel_stride))) * w;
                }
#endif
            }
        }
    }

    const bool aligned = a.columns % 4 == 0;
    const int channel = group * a.columns + column;
    const float4 shift = LOAD_SOME(bias + channel, remaining, aligned);
#pragma unroll 1
    for (int r = 0; r < min(ROWS, a.rows - first_row); r++) {
        const int2 at = TRANSPOSED ? pixels[0].xy * strides + phase : pixels[0].xy;
        const int pixel = (pixels[0].z * size.y + at.y) * size.x + at.x;
        if (at.x < size.x && at.y < size.y)
            STORE_WITH_EPILOGUE(sums[0] + shift, pixel, channel, a.groups * a.columns, remaining, aligned);
        UNROLLED_FOR (i, ROWS - 1) sums[i] = sums[i + 1], pixels[i] = pixels[i + 1];  // so the epilogue is not unrolled
    }
}
