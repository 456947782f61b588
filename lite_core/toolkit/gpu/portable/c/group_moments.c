// Merges what channel_moments.c has written, for one group of one sample at a time. Each of the group's `copies` gets its
// mean, and the factor that gives it a variance of 1.
#include "moments.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED Moments staged[MOST_THREADS];
    const int size = VALUE(a.group_size), groups = VALUE(a.groups);
    EACH_JOB (job, a.jobs) {
        int sample = job;
        const int group = DIVMOD(sample, a.groups);
        Moments own = {0, 0, 0};
        IN_GROUP (i, a.parts * size) {
            int part = i;
            const int channel = DIVMOD(part, a.group_size);
            const int at = ((sample * a.parts + part) * groups + group) * size + channel;
            const Moments entry = {(float)min(a.part_length, a.pixels - part * a.part_length), means[at], squares[at]};
            own = merged(own, entry);
        }
        MERGE_IN_GROUP(own, 1, staged);
        if (MEMBER == 0) staged[0] = own;
        BARRIER;
        IN_GROUP (i, a.copies) {
            mean[job * a.copies + i] = staged[0].mean;
            factor[job * a.copies + i] = 1 / sqrt(staged[0].squares / staged[0].count + a.epsilon);
        }
        BARRIER;
    }
}
