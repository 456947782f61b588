// Moves each entry behind those with a lower digit, and those with its own that came before it. `sums` has the running
// sums of count_digits.c's tallies along the parts. The last pass writes the result.
//
// A group takes one entry for each thread at a time. The threads find their order from a bit mask for each digit.
#include "digits.h"

#define WORDS ((MOST_THREADS + 31) / 32)

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED int masks[WORDS][RADIX], next[RADIX], totals[RADIX], coarse_totals[RADIX / 16];
    const int parts = VALUE(a.parts), word = MEMBER / 32;
    const unsigned bit = 1u << MEMBER % 32;
    EACH_JOB (job, a.jobs) {
        int line = job;
        const unsigned part = DIVMOD(line, a.parts), first = part * a.part_length;
        const unsigned end = min(first + a.part_length, (unsigned)a.n);
        Entry coming = READ_ENTRY(line, min(first + MEMBER, end - 1));
        IN_GROUP (digit, RADIX) {
            BUFFER(const sums_t) own = sums + (line * RADIX + digit) * parts;
            totals[digit] = own[parts - 1], next[digit] = part ? own[part - 1] : 0;
            UNROLLED_FOR (i, WORDS) masks[i][digit] = 0;
        }
        BARRIER;
        IN_GROUP (i, RADIX / 16) {
            int sum = 0;
            UNROLLED_FOR (j, 16) sum += totals[16 * i + j];
            coarse_totals[i] = sum;
        }
        BARRIER;
        IN_GROUP (digit, RADIX) {
            int lower = 0;
            UNROLLED_FOR (i, 16)
                lower += (i < digit / 16 ? coarse_totals[i] : 0) + (i < digit % 16 ? totals[digit / 16 * 16 + i] : 0);
            next[digit] += lower;
        }

        for (unsigned start = first; start < end; start += GROUP_SIZE) {
            const Entry entry = coming;
            coming = READ_ENTRY(line, min(start + GROUP_SIZE + MEMBER, end - 1));
            const int digit = DIGIT(entry);
            const bool exists = start + MEMBER < end;
            if (exists) ATOMIC_OR(&masks[word][digit], (int)bit);
            BARRIER;
            int before = 0, alike = 0;
            UNROLLED_FOR (i, WORDS) {
                const unsigned mask = masks[i][digit];
                before += popcount(i < word ? mask : i == word ? mask & (bit - 1) : 0u), alike += popcount(mask);
            }
            const int rank = next[digit] + before;
            BARRIER;
            if (exists && before == 0) {
                next[digit] += alike;
                UNROLLED_FOR (i, WORDS) masks[i][digit] = 0;
            }
            if (exists && !a.is_last) ((BUFFER(Entry))moved)[line * a.n + rank] = entry;
            if (exists && a.is_last && rank < a.k) WRITE_RESULT(line, rank, entry);
            BARRIER;
        }
    }
}
