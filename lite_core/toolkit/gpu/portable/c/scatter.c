// Each row of the result is the update that has won it, or else the row of x.

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    EACH_ITEM (item, a.count) {
        int row = item;
        const int column = DIVMOD(row, a.row), winner = winners[row];
        out[item] = winner < 0 ? x[item] : updates[winner * VALUE(a.row) + column];
    }
}
