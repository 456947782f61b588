// A first launch finds each candidate's largest overlap with a better one. A second, which `decays`, writes its score.
#include "boxes.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    EACH_ITEM (item, a.jobs * a.candidates) {
        const int job = item / a.candidates, position = ranking[item];
        if (position < 0) continue;
        BUFFER(const Box) own_boxes = BOXES_OF(job);
        const Box box = own_boxes[position];
        float largest = 0, decay = 1;
        for (int better = job * a.candidates; better < item; better++) {
            const float overlap = overlap_of(a, box, own_boxes[ranking[better]]);
            largest = fmax(largest, overlap);
            if (!a.decays) continue;
            const float other = worst[better];
            decay = fmin(decay, a.is_gaussian ? exp((multiply(other, other) - multiply(overlap, overlap)) * a.sigma)
                                              : divide(1 - overlap, 1 - other));
        }
        if (a.decays)
            out[job * a.n + position] = scores[job * a.n + position] * decay;
        else
            worst[item] = largest;
    }
}
