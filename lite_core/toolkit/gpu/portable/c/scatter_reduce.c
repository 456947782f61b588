// Combines updates with the rows of `out`. Along the middle axis of [outer, n, inner], `rows` ascends and `ranking`
// says which update each came from.
//
// A thread takes WIDTH columns of `span` places in a line. For each row whose updates start there, it applies them all.
#include "combining.h"

typedef struct __attribute__((aligned(WIDTH * sizeof(out_t)))) {
    out_t at[WIDTH];
} Columns;

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    BUFFER(Columns) results = (BUFFER(Columns))out;
    const int stride = VALUE(a.inner), pitch = VALUE(a.row);
    EACH_ITEM (item, a.count) {
        int outer = item;
        const int column = DIVMOD(outer, a.row), inner = DIVMOD(outer, a.inner);
        const unsigned first = DIVMOD(outer, a.spans) * a.span, end = min(first + a.span, (unsigned)a.n);
        const int line = outer * a.n * stride + inner, earlier = first ? rows[line + (first - 1) * stride] : -1;
        const int last = rows[line + (end - 1) * stride];
        int current = -1;
        Columns total;
        for (unsigned start = first; last != earlier && start < a.n; start += HELD) {
            int own[HELD];  // -1 for another thread's rows
            Columns held[HELD], old[HELD];
            UNROLLED_FOR (i, HELD) {
                const int at = line + min(start + i, a.n - 1u) * stride, row = rows[at];
                const int update = line + (int)ranking[at] * stride;
                own[i] = start + i < a.n && row > earlier && row <= last ? row : -1;
                if (own[i] >= 0) held[i] = ((BUFFER(const Columns))updates)[update * pitch + column];
                if (own[i] >= 0 && own[i] != (i ? own[i - 1] : current)) old[i] = results[row * pitch + column];
            }
            UNROLLED_FOR (i, HELD) {
                if (own[i] < 0) continue;
                if (own[i] != current) {
                    if (current >= 0) results[current * pitch + column] = total;
                    current = own[i], total = old[i];
                }
                UNROLLED_FOR (c, WIDTH) total.at[c] = combine(total.at[c], held[i].at[c]);
            }
            if (current == last && own[HELD - 1] != last) break;
        }
        if (current >= 0) results[current * pitch + column] = total;
    }
}
