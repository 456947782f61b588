// tallies[line, digit, part]: how many entries of each part of each line have each digit.
#include "digits.h"

#define HELD 4  // how many loads of a thread overlap

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED int counts[RADIX];
    EACH_JOB (job, a.jobs) {
        int line = job;
        const unsigned part = DIVMOD(line, a.parts), first = part * a.part_length;
        const unsigned end = min(first + a.part_length, (unsigned)a.n);
        IN_GROUP (digit, RADIX) counts[digit] = 0;
        BARRIER;
        for (unsigned start = first + MEMBER; start < end; start += HELD * GROUP_SIZE) {
            Entry entries[HELD];
            UNROLLED_FOR (i, HELD) entries[i] = READ_ENTRY(line, min(start + i * GROUP_SIZE, end - 1));
            UNROLLED_FOR (i, HELD)
                if (start + i * GROUP_SIZE < end) ATOMIC_ADD(&counts[DIGIT(entries[i])], 1);
        }
        BARRIER;
        IN_GROUP (digit, RADIX) tallies[(line * RADIX + digit) * VALUE(a.parts) + part] = counts[digit];
        BARRIER;
    }
}
