// Merges each WAYS neighbouring runs into one of up to `k` entries. Each thread finds the rank of one entry.
//
// A run stands for `span` parts, and starts where the run of its first part did. The last launch writes the result.
#include "entries.h"

static inline unsigned run_length(Arguments a, int first_part) {
    if (first_part >= a.parts) return 0;
    return min((unsigned)min(a.k, a.n - first_part * a.part_length), (unsigned)a.span * a.part_length);
}

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const unsigned run_pitch = a.span * a.kept;
    unsigned longest_step = 1;
    while (longest_step <= run_length(a, 0) / 2) longest_step *= 2;

    EACH_ITEM (item, a.count) {
        int line = item;
        const unsigned slot = DIVMOD(line, a.pitch), own = slot / run_pitch, first = own / WAYS * WAYS;
        const unsigned start = item - slot + first * run_pitch, own_rank = slot - own * run_pitch;
        if (own_rank >= run_length(a, own * a.span)) continue;
        BUFFER(const Entry) entries = (BUFFER(const Entry))runs;
        const Entry entry = entries[item];

        // The binary searches advance together, so that their loads overlap.
        unsigned lengths[WAYS], before[WAYS], rank = own_rank;
        UNROLLED_FOR (i, WAYS) lengths[i] = first + i == own ? 0 : run_length(a, (first + i) * a.span), before[i] = 0;
        for (unsigned reach = longest_step; reach > 0; reach /= 2)
            UNROLLED_FOR (i, WAYS) {
                const unsigned probe = before[i] + reach;
                if (precedes(entries[probe <= lengths[i] ? start + i * run_pitch + probe - 1 : item], entry))
                    before[i] = probe;
            }
        UNROLLED_FOR (i, WAYS) rank += before[i];

        if (rank >= a.k) continue;
        if (a.span * WAYS < a.parts)
            ((BUFFER(Entry))merged)[start + rank] = entry;
        else
            WRITE_RESULT(line, rank, entry);
    }
}
