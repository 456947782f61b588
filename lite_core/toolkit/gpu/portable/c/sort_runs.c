// Sorts the first `kept` entries of each part of each line into a run. The run of a line's only part is the result.
//
// A group takes `together` short lines at once, or else one part. If that has more entries than are worth sorting,
// radix select first finds a bound that few enough are within.
#include "entries.h"

#define LEAST_WIDTH 64

// An entry's digits are the bytes of its key and then the four of its position, from the most significant.
static inline int digit_of(Entry entry, int place) {
    const Key bits = place < KEY_BYTES ? entry.key : entry.position;
    return bits >> 8 * ((place < KEY_BYTES ? KEY_BYTES : KEY_BYTES + 4) - 1 - place) & 255;
}

static inline Entry with_digit(Entry entry, int place, int digit) {
    const Key change = digit ^ digit_of(entry, place);
    if (place < KEY_BYTES)
        entry.key ^= change << 8 * (KEY_BYTES - 1 - place);
    else
        entry.position ^= change << 8 * (KEY_BYTES + 3 - place);
    return entry;
}

static inline bool is_between(Entry low, Entry entry, Entry high) {
    return entry.position < ABSENT && !precedes(entry, low) && !precedes(high, entry);
}

static inline int log2_above(int size) {
    int bits = 0;
    while (1 << bits < size) bits++;
    return bits;
}

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED Entry tile[TILE];
    SHARED int counts[256], coarse_counts[16], collected;
    const int log_width = log2_above(a.together > 1 ? a.n : max(a.kept, LEAST_WIDTH)), width = 1 << log_width;
    const int stride = VALUE(a.inner);

    EACH_JOB (job, (a.count + a.together - 1u) / a.together) {
        const int first_run = job * a.together, own_runs = min(a.together, a.count - first_run);
        int line = first_run;
        const int first = DIVMOD(line, a.parts) * a.part_length, size = min(a.part_length, a.n - first);
        BUFFER(const x_t) part = x + element_at(a, line, a.n, first);

        // The last wanted entry is between `low` and `high`. `below` entries precede `low`, and `within_high` do not
        // follow `high`.
        Entry low = make_entry(0, 0), high = make_entry(LAST_KEY, ~0u);
        for (int place = 0, below = 0, within_high = size; within_high > width; place++) {
            IN_GROUP (digit, 256) counts[digit] = 0;
            BARRIER;
            IN_GROUP (i, size) {
                const Entry entry = entry_of(a, part[i * stride], first + i);
                if (is_between(low, entry, high)) ATOMIC_ADD(&counts[digit_of(entry, place)], 1);
            }
            BARRIER;
            IN_GROUP (i, 16) {
                int sum = 0;
                UNROLLED_FOR (j, 16) sum += counts[16 * i + j];
                coarse_counts[i] = sum;
            }
            BARRIER;
            int digit = 0;
            for (; digit < 240 && below + coarse_counts[digit / 16] < a.kept; digit += 16)
                below += coarse_counts[digit / 16];
            for (; digit < 255 && below + counts[digit] < a.kept; digit++) below += counts[digit];
            within_high = below + counts[digit];
            low = with_digit(low, place, digit), high = with_digit(high, place, digit);
            BARRIER;
        }

        if (MEMBER == 0) collected = 0;
        IN_GROUP (slot, own_runs * width) {
            const int i = slot & (width - 1);
            Entry entry = make_entry(LAST_KEY, ABSENT + first + i);
            if (a.together > 1 && i < size)
                entry = entry_of(a, x[element_at(a, line + (slot >> log_width), a.n, i)], i);
            tile[slot] = entry;
        }
        BARRIER;
        IN_GROUP (i, a.together > 1 ? 0 : size) {
            const Entry entry = entry_of(a, part[i * stride], first + i);
            if (is_between(make_entry(0, 0), entry, high)) tile[ATOMIC_ADD(&collected, 1)] = entry;
        }
        BARRIER;

        // A bitonic sort. The first step of each stage mirrors its partners, so that every block ends up ascending.
        const int stages = a.together > 1 ? log_width : log2_above(collected), pairs = (own_runs << stages) / 2;
        for (int half_block = 1, gap = 1; half_block < 1 << stages;) {
            IN_GROUP (pair, pairs) {
                const int left = 2 * pair - (pair & (gap - 1)), right = left ^ (gap == half_block ? 2 * gap - 1 : gap);
                const Entry one = tile[left], other = tile[right];
                if (precedes(other, one)) tile[left] = other, tile[right] = one;
            }
            BARRIER;
            gap /= 2;
            if (gap == 0) gap = half_block *= 2;
        }

        IN_GROUP (slot, own_runs * width) {
            const int run = slot >> log_width, rank = slot & (width - 1);
            const Entry entry = tile[slot];
            if (rank >= min(a.kept, size)) continue;
            if (VALUE(a.parts) > 1)
                ((BUFFER(Entry))runs)[(unsigned)first_run * a.kept + rank] = entry;
            else
                WRITE_RESULT(line + run, rank, entry);
        }
        BARRIER;
    }
}
