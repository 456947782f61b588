// The moments of each channel in each part of the pixels of x[sample, pixel, channel]. A job takes `width` vectors of
// channels, and each of its threads HELD pixels of one vector at a time.
#include "moments.h"
#define HELD 8

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED Moments staged[MOST_THREADS];
    const int width = min(a.width, GROUP_SIZE), step = GROUP_SIZE / width;
    EACH_JOB (job, a.jobs) {
        int sample = job;
        const int strip = DIVMOD(sample, a.strips), row = sample;
        const unsigned start = DIVMOD(sample, a.parts) * a.part_length;
        const unsigned end = min(start + a.part_length, (unsigned)a.pixels);
        for (int column = 0; column < a.width; column += width) {
            const int channel = (strip * a.width + column + MEMBER % width) * VECTOR;
            const Moments nothing = {0, 0, 0};
            Moments own[VECTOR];
            UNROLLED_FOR (c, VECTOR) own[c] = nothing;
            for (unsigned first = start + MEMBER / width; first < end && channel < a.channels; first += HELD * step) {
                const int count = min((unsigned)HELD, (end - first + step - 1) / step);
                float values[HELD][VECTOR];
                UNROLLED_FOR (i, HELD) {  // past the end, the first again
                    const int pixel = sample * a.pixels + first + (i < count ? i * step : 0);
                    LOAD_VECTOR(values[i], x + (pixel * a.channels + channel));
                }
                UNROLLED_FOR (c, VECTOR) {
                    Moments held = {(float)count, 0, 0};
                    UNROLLED_FOR (i, HELD) held.mean += values[i][c] - values[0][c];
                    held.mean = values[0][c] + held.mean / held.count;
                    UNROLLED_FOR (i, HELD)
                        if (i < count) held.squares += (values[i][c] - held.mean) * (values[i][c] - held.mean);
                    own[c] = merged(own[c], held);
                }
            }
            UNROLLED_FOR (c, VECTOR) {
                MERGE_IN_GROUP(own[c], width, staged);
                if (MEMBER < width && channel < a.channels) {
                    means[row * a.channels + channel + c] = own[c].mean;
                    squares[row * a.channels + channel + c] = own[c].squares;
                }
            }
        }
    }
}
