// out[image, channel, point] from x[image, channel, *space], whose planes are dense and have AREA pixels. A group first
// copies VECTOR planes to shared memory, where scattered reads cost far less.
#include "grids.h"
#include "offsets.h"

// How many pixels, and how many points, a thread loads at once.
#define HELD 8
#define POINTS (CORNERS <= 8 ? 4 : 1)

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED float planes[VECTOR][AREA];
    EACH_JOB (job, a.jobs) {
        int image = job, start = a.start, steps[AXES];
        start += DIVMOD(image, a.vectors) * VECTOR * a.channel_stride;
        ADD_OFFSET(start, image, BATCH_RANK, a.batch_shape, a.batch_strides);
        UNROLLED_FOR (axis, AXES) steps[axis] = a.space_strides[axis];
        for (int first = MEMBER; first < AREA; first += HELD * GROUP_SIZE)
            UNROLLED_FOR (c, VECTOR) {
                float held[HELD];
                UNROLLED_FOR (i, HELD)
                    held[i] = LOAD(x + (start + c * a.channel_stride + min(first + i * GROUP_SIZE, AREA - 1)));
                UNROLLED_FOR (i, HELD)
                    if (first + i * GROUP_SIZE < AREA) planes[c][first + i * GROUP_SIZE] = held[i];
            }
        BARRIER;
        for (unsigned first = MEMBER; first < a.points; first += POINTS * GROUP_SIZE) {
            float positions[POINTS][AXES];
            UNROLLED_FOR (j, POINTS)
                position_of(a, grid, image * a.points + min(first + j * GROUP_SIZE, a.points - 1u), positions[j]);
            UNROLLED_FOR (j, POINTS) {
                const unsigned point = first + j * GROUP_SIZE;
                if (point >= a.points) continue;
                const Corners corners = corners_of(a, steps, positions[j], a.margin);
                UNROLLED_FOR (c, VECTOR) {
                    float sum = 0;
                    UNROLLED_FOR (i, CORNERS) sum += weighted(corners.weights[i], planes[c][corners.pixels[i]]);
                    STORE(out + ((job * VECTOR + c) * a.points + point), sum);
                }
            }
        }
        BARRIER;
    }
}
