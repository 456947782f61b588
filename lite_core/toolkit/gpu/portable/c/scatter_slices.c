// Combines single updates with the elements of `out`, without a sort. No two jobs' picks can name the same element.
//
// A group takes one pick for each thread at a time. Each marks itself in the bit mask of its element's bucket, and then
// one thread applies a bucket's updates in order.
#include "combining.h"
#include "picks.h"

#define BUCKETS MOST_THREADS
#define WORDS ((MOST_THREADS + 31) / 32)
#define LOWEST_BIT(bits) popcount(~bits &(bits - 1))

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED int masks[WORDS][BUCKETS], elements[MOST_THREADS];
    SHARED updates_t held[MOST_THREADS];
    IN_GROUP (bucket, BUCKETS)
        UNROLLED_FOR (i, WORDS) masks[i][bucket] = 0;
    EACH_JOB (job, a.jobs) {
        const unsigned first = job * a.share, end = min(first + a.share, (unsigned)a.count);
        for (unsigned start = first; start < end; start += GROUP_SIZE) {
            const int pick = min(start + MEMBER, end - 1), element = row_of(a, index, pick);
            const updates_t update = updates[pick];
            if (element < 0) REPORT_FAULT;
            BARRIER;
            elements[MEMBER] = element, held[MEMBER] = update;
            if (element >= 0 && start + MEMBER < end)
                ATOMIC_OR(&masks[MEMBER / 32][element % BUCKETS], (int)(1u << MEMBER % 32));
            BARRIER;
            IN_GROUP (bucket, BUCKETS) {
                unsigned words = 0, left = 0;
                UNROLLED_FOR (i, WORDS) words |= (masks[i][bucket] != 0) << i;
                int word = 0, current = -1;
                out_t total = 0;
                while (words | left) {
                    if (!left) {
                        word = LOWEST_BIT(words), words &= words - 1;
                        left = masks[word][bucket], masks[word][bucket] = 0;
                    }
                    const int i = 32 * word + LOWEST_BIT(left);
                    left &= left - 1;
                    if (elements[i] != current) {
                        if (current >= 0) out[current] = total;
                        current = elements[i], total = out[current];
                    }
                    total = combine(total, held[i]);
                }
                if (current >= 0) out[current] = total;
            }
        }
    }
}
