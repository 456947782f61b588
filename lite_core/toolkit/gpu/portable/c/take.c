// out[pick, column] = x[the row that the pick names, column].
#include "picks.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const unsigned shares = (a.count + HELD - 1u) / HELD;
    EACH_ITEM (share, shares) {
        int sources[HELD];
        UNROLLED_FOR (i, HELD) {
            int pick = min(share + i * shares, a.count - 1u);
            const int column = DIVMOD(pick, a.row), row = row_of(a, index, pick);
            sources[i] = row < 0 ? -1 : row * VALUE(a.row) + column;
        }
        x_t words[HELD];
        UNROLLED_FOR (i, HELD) words[i] = sources[i] < 0 ? 0 : x[sources[i]];
        UNROLLED_FOR (i, HELD) {
            if (sources[i] < 0) REPORT_FAULT;
            if (share + i * shares < a.count) out[share + i * shares] = words[i];
        }
    }
}
