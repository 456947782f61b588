// Each row of the result is the update that has won it, or else the row of x.

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const unsigned shares = (a.count + HELD - 1u) / HELD;
    EACH_ITEM (share, shares) {
        x_t words[HELD];
        UNROLLED_FOR (i, HELD) {
            const int item = min(share + i * shares, a.count - 1u);
            int row = item;
            const int column = DIVMOD(row, a.row), winner = winners[row];
            words[i] = (winner < 0 ? x + item : updates + (winner * VALUE(a.row) + column))[0];
        }
        UNROLLED_FOR (i, HELD)
            if (share + i * shares < a.count) out[share + i * shares] = words[i];
    }
}
