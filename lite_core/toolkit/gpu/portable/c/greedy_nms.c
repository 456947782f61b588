// One stage of greedy suppression: a group goes through `stage_length` of a job's candidates from `first`.
//
// In each round, the whole group compares ROUND candidates with the kept boxes and with each other. One thread then
// decides on them in order. `kept`, `counts` and `thresholds` carry a job from one stage to the next. For a later
// stage, screen_boxes.c has put each candidate's largest overlap with the boxes of earlier stages into `worst`.
#include "boxes.h"

#define ROUND 64
#define SLICES 8  // how many threads share a candidate

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED Box round_boxes[ROUND];
    SHARED int round_positions[ROUND], round_worst[ROUND], chosen[ROUND], chosen_count;
    SHARED int rivals[2 * ROUND];  // for each candidate, a bit for each earlier one of the round that may suppress it
    const int end = min((unsigned)a.first + a.stage_length, (unsigned)a.candidates);

    EACH_JOB (job, a.jobs) {
        BUFFER(const ranking_t) own_ranking = ranking + job * a.candidates;
        BUFFER(Box) own_kept = (BUFFER(Box))kept + job * a.most_kept;
        const int screened = a.first ? counts[job] : 0;
        float limit = a.first ? thresholds[job] : threshold[0];  // only the first thread keeps it current
        const float least_limit = a.decay == 1 ? limit : fmin(limit, 0.5f * a.decay);
        IN_GROUP (i, a.first ? 0 : a.candidates - end) worst[job * a.candidates + end + i] = 0;
        BARRIER;

        int count = screened;
        for (int start = a.first; start < end && count < a.most_kept && own_ranking[start] >= 0; start += ROUND) {
            IN_GROUP (i, ROUND) {
                const int position = start + i < end ? own_ranking[start + i] : -1;
                round_positions[i] = position;
                round_boxes[i] = BOXES_OF(job)[max(position, 0)];
                round_worst[i] = a.first && position >= 0 ? worst[job * a.candidates + start + i] : 0;
                rivals[2 * i] = rivals[2 * i + 1] = 0;
            }
            BARRIER;
            IN_GROUP (task, ROUND * SLICES) {
                const int i = task % ROUND, slice = task / ROUND;
                if (round_positions[i] < 0) continue;
                const Box box = round_boxes[i];
                float largest = 0;
                for (int j = screened + slice; j < count; j += SLICES)
                    largest = fmax(largest, overlap_of(a, box, own_kept[j]));
                if (largest > 0) ATOMIC_MAX(&round_worst[i], as_int(largest));
                for (int j = slice; j < i; j += SLICES)
                    if (overlap_of(a, box, round_boxes[j]) > least_limit)
                        ATOMIC_OR(&rivals[2 * i + j / 32], (int)(1u << j % 32));
            }
            BARRIER;
            if (MEMBER == 0) {
                uint64 is_chosen = 0;
                int taken = 0;
                for (int i = 0; i < ROUND; i++) {
                    const uint64 met = is_chosen & ((unsigned)rivals[2 * i] | (uint64)rivals[2 * i + 1] << 32);
                    float largest = met && a.decay == 1 ? INFINITY : as_float(round_worst[i]);
                    for (int j = 0; met && a.decay != 1 && j < i; j++)
                        if (met >> j & 1) largest = fmax(largest, overlap_of(a, round_boxes[i], round_boxes[j]));
                    const bool is_suppressed = count + taken > 0 && largest > limit;
                    if (is_suppressed || round_positions[i] < 0 || count + taken == a.most_kept) continue;
                    is_chosen |= (uint64)1 << i;
                    chosen[taken++] = i;
                    if (limit > 0.5f) limit *= a.decay;
                }
                chosen_count = taken;
            }
            BARRIER;
            IN_GROUP (i, chosen_count) {
                own_kept[count + i] = round_boxes[chosen[i]];
                positions[job * a.bound + count + i] = round_positions[chosen[i]];
            }
            count += chosen_count;
            BARRIER;
        }

        IN_GROUP (i, a.first ? 0 : a.bound - count) positions[job * a.bound + count + i] = 0;
        if (MEMBER == 0) counts[job] = count, thresholds[job] = limit;
    }
}
