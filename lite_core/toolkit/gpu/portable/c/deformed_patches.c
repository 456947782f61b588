// out[image, row, column, group, tap, channel]: what each tap of each window of a deformable convolution reads.
#define AXES 2
#define TAPS 2
#define PADDING ZEROS
#define ADJACENT 1
#include "interpolation.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    EACH_ITEM (item, a.count) {
        int place = item;
        const int vector = DIVMOD(place, a.vectors), tap = DIVMOD(place, a.taps), group = DIVMOD(place, a.groups);
        const int channel = (group * VALUE(a.vectors) + vector) * VECTOR;
        int image = place, tap_row = tap, offset_group = channel;
        const int column = DIVMOD(image, a.columns), row = DIVMOD(image, a.rows);
        const int tap_column = DIVMOD(tap_row, a.window_width);
        DIVMOD(offset_group, a.offset_channels);

        const int point = (place * a.offset_groups + offset_group) * VALUE(a.taps) + tap;
        const int usual_y = row * a.strides[0] + tap_row * a.dilations[0] - a.pads[0];
        const int usual_x = column * a.strides[1] + tap_column * a.dilations[1] - a.pads[1];
        const float position[2] = {usual_y + LOAD(offsets + 2 * point), usual_x + LOAD(offsets + (2 * point + 1))};
        const int area = a.space[0] * a.space[1], steps[2] = {(int)a.space[1] * a.channels, a.channels};
        float sums[VECTOR] = {0};
        if (area) interpolate(corners_of(a, steps, position, 0), x + (image * area * a.channels + channel), 1, sums);
#if HAS_MASK
        UNROLLED_FOR (c, VECTOR) sums[c] *= LOAD(mask + point);
#endif
        STORE_VECTOR(out + item * VECTOR, sums);
    }
}
