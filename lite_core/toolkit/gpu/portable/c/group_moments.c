// Merges what channel_moments.c has written, for one group of one sample at a time. Each of the group's `copies` gets
// its mean, and the factor that gives it a variance of 1.
#include "moments.h"
#define HELD 4

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED Moments staged[MOST_THREADS];
    const int size = VALUE(a.group_size), groups = VALUE(a.groups), entries = a.parts * size;
    EACH_JOB (job, a.jobs) {
        int sample = job;
        const int group = DIVMOD(sample, a.groups);
        Moments own = {0, 0, 0};
        for (int first = MEMBER; first < entries; first += HELD * GROUP_SIZE) {
            Moments held[HELD];
            UNROLLED_FOR (i, HELD) {
                const bool exists = first + i * GROUP_SIZE < entries;
                int part = exists ? first + i * GROUP_SIZE : first;
                const int channel = DIVMOD(part, a.group_size);
                const int at = ((sample * a.parts + part) * groups + group) * size + channel;
                held[i].count = exists ? min(a.part_length, a.pixels - part * a.part_length) : 0;
                held[i].mean = means[at], held[i].squares = squares[at];
            }
            UNROLLED_FOR (i, HELD) own = merged(own, held[i]);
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
