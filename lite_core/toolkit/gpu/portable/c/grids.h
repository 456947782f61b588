// Where in the image a point of a grid is. Its coordinates go from -1 to 1, and come with the last axis first.
#include "interpolation.h"

static inline void position_of(Arguments a, BUFFER(const grid_t) grid, int point, float *position) {
    UNROLLED_FOR (axis, AXES) {
        const int size = a.space[axis];
        const float coordinate = LOAD(grid + (point * AXES + AXES - 1 - axis));
        float at = multiply((coordinate + 1) * 0.5f, size - 1 + 2 * a.margin) - a.margin;
        if (PADDING == REFLECTION && TAPS < 4) at = reflected(at, size, a.margin);
        if (PADDING != ZEROS && TAPS < 4) at = at < 0 ? 0 : at > size - 1 ? size - 1 : at;
        position[axis] = at;
    }
}
