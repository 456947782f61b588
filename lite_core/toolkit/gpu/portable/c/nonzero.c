// Writes the positions of the true elements of each part of each row, after those of the parts before it.
#define HELD 8  // how many neighbouring elements a thread takes in each round

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED int found[MOST_THREADS], coarse_found[(MOST_THREADS + 15) / 16], earlier, in_row;
    const int parts = VALUE(a.parts), coarse = (GROUP_SIZE + 15) / 16;
    EACH_JOB (job, a.jobs) {
        int row = job;
        const unsigned part = DIVMOD(row, a.parts), first = part * a.part_length;
        const unsigned end = min(first + a.part_length, (unsigned)a.n);
        BUFFER(positions_t) own_positions = positions + row * a.bound;
        if (MEMBER == 0) earlier = in_row = 0;
        BARRIER;
        IN_GROUP (i, parts > 1 ? parts : 0) {
            const int tally = tallies[row * parts + i];
            ATOMIC_ADD(&in_row, tally);
            if (i < part) ATOMIC_ADD(&earlier, tally);
        }
        BARRIER;

        int count = earlier;
        for (unsigned start = first; start < end && count < a.bound; start += GROUP_SIZE * HELD) {
            const unsigned own = start + MEMBER * HELD;
            int flags = 0, own_count = 0;
            UNROLLED_FOR (i, HELD) {
                const int is_true = own + i < end && x[row * a.n + own + i] != 0;
                flags |= is_true << i, own_count += is_true;
            }
            found[MEMBER] = own_count;
            BARRIER;
            IN_GROUP (i, coarse) {
                int sum = 0;
                for (int j = 16 * i; j < min(16 * (int)i + 16, GROUP_SIZE); j++) sum += found[j];
                coarse_found[i] = sum;
            }
            BARRIER;
            int slot = count;
            for (int i = 0; i < coarse; i++) slot += i < MEMBER / 16 ? coarse_found[i] : 0, count += coarse_found[i];
            for (int i = MEMBER / 16 * 16; i < MEMBER; i++) slot += found[i];
            UNROLLED_FOR (i, HELD)
                if ((flags >> i & 1) && slot < a.bound) own_positions[slot++] = own + i;
            BARRIER;
        }

        const unsigned total = min(parts > 1 ? in_row : count, a.bound);
        for (unsigned i = total + part * GROUP_SIZE + MEMBER; i < a.bound; i += parts * GROUP_SIZE)
            own_positions[i] = 0;
        if (part == 0 && MEMBER == 0) counts[row] = total;
        BARRIER;
    }
}
