// out[image, point, channel] from x[image, *space, channel]. Each `planes` images share one grid.
#include "interpolation.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const int channels = VALUE(a.vectors) * VECTOR;
    EACH_ITEM (item, a.count) {
        int image = item;
        const int channel = DIVMOD(image, a.vectors) * VECTOR, point = DIVMOD(image, a.points);
        int sample = image, start = image;
        DIVMOD(sample, a.planes);

        float position[AXES], sums[VECTOR];
        UNROLLED_FOR (axis, AXES) {
            const int size = a.space[axis];
            const float coordinate = LOAD(grid + ((sample * VALUE(a.points) + point) * AXES + AXES - 1 - axis));
            float at = multiply((coordinate + 1) * 0.5f, size - 1 + 2 * a.margin) - a.margin;
            if (PADDING == REFLECTION && TAPS < 4) at = reflected(at, size, a.margin);
            if (PADDING != ZEROS && TAPS < 4) at = at < 0 ? 0 : at > size - 1 ? size - 1 : at;
            position[axis] = at;
            start *= size;
        }
        interpolate(a, x + (start * channels + channel), channels, position, a.margin, sums);
        STORE_VECTOR(out + item * VECTOR, sums);
    }
}
