// Samples x[image, channel, *space], which has any strides, at the points of grid[image, point]. A thread takes VECTOR
// channels of one point. Neighbouring threads take neighbouring channels if those are ADJACENT in x, or else points.
#include "grids.h"
#include "offsets.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const int channels = VALUE(a.vectors) * VECTOR, points = VALUE(a.points);
    EACH_ITEM (item, a.count) {
        int image = item, channel, point;
        if (ADJACENT)
            channel = DIVMOD(image, a.vectors) * VECTOR, point = DIVMOD(image, a.points);
        else
            point = DIVMOD(image, a.points), channel = DIVMOD(image, a.vectors) * VECTOR;

        float position[AXES], sums[VECTOR];
        int steps[AXES], start = a.start + channel * a.channel_stride;
        UNROLLED_FOR (axis, AXES) steps[axis] = a.space_strides[axis];
        position_of(a, grid, image * points + point, position);
        ADD_OFFSET(start, image, BATCH_RANK, a.batch_shape, a.batch_strides);
        interpolate(corners_of(a, steps, position, a.margin), x + start, a.channel_stride, sums);
#if WRITES_CHANNELS_LAST
        STORE_VECTOR(out + ((image * points + point) * channels + channel), sums);
#else
        UNROLLED_FOR (c, VECTOR) STORE(out + ((image * channels + channel + c) * points + point), sums[c]);
#endif
    }
}
