// Writes the row that each pick names. With CLAIMS, it writes for each row the last pick that names it.
#include "picks.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    EACH_ITEM (pick, a.count) {
        const int row = row_of(a, index, pick);
        if (row < 0) REPORT_FAULT;
        if (!CLAIMS)
            rows[pick] = max(row, 0);
        else if (row >= 0)
            ATOMIC_MAX(&rows[row], (int)pick);
    }
}
