// Running sums along the middle axis of x[outer, n, inner]. A team of threads takes one part of one line, in rounds of
// HELD neighbouring elements for each thread. If lines have several parts, an earlier launch writes each part's total.
#define HELD 8
#define PADDED(slot) ((slot) + (slot) / 32)  // spreads a thread's elements over the banks

#if IS_16_BITS
#define READ(at) LOAD(x + (at))
#define WRITE(at, value) STORE(out + (at), value)
#else
#define READ(at) x[at]
#define WRITE(at, value) out[at] = value
#endif

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED totals_t sums[MOST_THREADS], staged[IS_CONTIGUOUS ? PADDED(HELD * MOST_THREADS) : 1];
    const int team = min(a.team, GROUP_SIZE), teams = GROUP_SIZE / team, stride = VALUE(a.inner);
    // Neighbouring threads read neighbouring elements, so they share a line only if it is contiguous.
    const int member = IS_CONTIGUOUS ? MEMBER % team : MEMBER / teams, spacing = IS_CONTIGUOUS ? 1 : teams;
    const int own_team = IS_CONTIGUOUS ? MEMBER / team : MEMBER % teams;

    EACH_JOB (job, (a.lines + teams - 1u) / teams * VALUE(a.parts)) {
        int block = job;
        const unsigned part = DIVMOD(block, a.parts), line = block * teams + own_team, first = part * a.part_length;
        const bool exists = line < a.lines;
        int outer = exists ? line : 0;
        const int column = DIVMOD(outer, a.inner), origin = outer * a.n * stride + column;
        const unsigned end = min(first + a.part_length, (unsigned)a.n), own_end = exists ? end : 0;

        totals_t carried = 0;
        bool adds_earlier_parts = part > 0 && !a.writes_totals;  // as a round of its own
        for (unsigned start = first; start < end;) {
            totals_t held[HELD], sum = 0;
            UNROLLED_FOR (i, HELD) {
                const unsigned at = start + (IS_CONTIGUOUS ? i * team + member : member * HELD + i);
                held[i] = at < own_end && !adds_earlier_parts ? READ(origin + at * stride) : 0;
            }
#if IS_CONTIGUOUS
            UNROLLED_FOR (i, HELD) staged[PADDED((own_team * HELD + i) * team + member)] = held[i];
            BARRIER;
            UNROLLED_FOR (i, HELD) held[i] = staged[PADDED(MEMBER * HELD + i)];
#endif
            UNROLLED_FOR (i, HELD) held[i] = sum += held[i];
            for (int i = member; adds_earlier_parts && exists && i < part; i += team)
                sum += totals[line * VALUE(a.parts) + i];

            sums[MEMBER] = sum;
            BARRIER;
            for (int gap = 1; gap < team; gap *= 2) {
                if (member >= gap) sum += sums[MEMBER - gap * spacing];
                BARRIER;
                sums[MEMBER] = sum;
                BARRIER;
            }
            const totals_t before = member > 0 ? carried + sums[MEMBER - spacing] : carried;
            carried += sums[MEMBER + (team - 1 - member) * spacing];
            UNROLLED_FOR (i, HELD) held[i] += before;
#if IS_CONTIGUOUS
            UNROLLED_FOR (i, HELD) staged[PADDED(MEMBER * HELD + i)] = held[i];
            BARRIER;
            UNROLLED_FOR (i, HELD) held[i] = staged[PADDED((own_team * HELD + i) * team + member)];
#endif
            UNROLLED_FOR (i, HELD) {
                const unsigned at = start + (IS_CONTIGUOUS ? i * team + member : member * HELD + i);
                if (at < own_end && !adds_earlier_parts && !a.writes_totals) WRITE(origin + at * stride, held[i]);
            }
            BARRIER;
            start += adds_earlier_parts ? 0 : team * HELD, adds_earlier_parts = false;
        }
        if (a.writes_totals && exists && member == 0) totals[line * VALUE(a.parts) + part] = carried;
    }
}
