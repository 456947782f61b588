// out[pick, column] = x[the row that the pick names, column].
#include "picks.h"

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    EACH_ITEM (item, a.count) {
        int pick = item;
        const int column = DIVMOD(pick, a.row), row = row_of(a, index, pick);
        if (row < 0) REPORT_FAULT;
        out[item] = row < 0 ? 0 : x[row * VALUE(a.row) + column];
    }
}
