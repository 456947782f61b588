// Raises `worst` to each candidate's largest overlap with a kept box, for the stage of greedy_nms.c that starts at
// `first`. LANES threads share a candidate.
#include "boxes.h"

#define CANDIDATES (MOST_THREADS / LANES)  // how many a group takes at once

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const unsigned size = min(a.stage_length, a.candidates - a.first), total = a.jobs * size;
    EACH_JOB (batch, (total + CANDIDATES - 1) / CANDIDATES)
        IN_GROUP (task, min(total - batch * CANDIDATES, (unsigned)CANDIDATES) * LANES) {
            const unsigned item = batch * CANDIDATES + task / LANES, job = item / size;
            const int candidate = job * a.candidates + a.first + item % size;
            const int position = ranking[candidate], count = counts[job];
            if (position < 0 || count == a.most_kept) continue;
            const Box box = BOXES_OF(job)[position];
            float largest = 0;
            for (int j = task % LANES; j < count; j += LANES)
                largest = fmax(largest, overlap_of(a, box, ((BUFFER(const Box))kept)[job * a.most_kept + j]));
            if (largest > 0) ATOMIC_MAX(&worst[candidate], as_int(largest));
        }
}
