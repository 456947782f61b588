// Combines updates with the rows of `out`. Along the middle axis of [outer, n, inner], `rows` ascends and `ranking`
// says which update each came from. The thread of a row's first update applies them all.

static inline out_t combine(out_t total, out_t update) {
    if (REDUCTION == 0) return total + update;
    if (REDUCTION == 1) return 1u * total * update;  // a narrow type would otherwise become a signed int
    return (REDUCTION == 2 ? total > update : total < update) || total != total ? total : update;
}

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    const int n = VALUE(a.n), stride = VALUE(a.inner);
    EACH_ITEM (item, a.count) {
        int pick = item;
        const int column = DIVMOD(pick, a.row), row = rows[pick];
        int rest = pick;
        DIVMOD(rest, a.inner);
        const int first = DIVMOD(rest, a.n), line = pick - first * stride;
        if (row < 0 || (first > 0 && rows[pick - stride] == row)) continue;

        // Once the end is known, the loads of the updates need not wait for each other.
        unsigned last = first, reach = 1;
        for (; last + reach < n && rows[line + (last + reach) * stride] == row; reach *= 2) last += reach;
        for (reach /= 2; reach > 0; reach /= 2)
            if (last + reach < n && rows[line + (last + reach) * stride] == row) last += reach;

        out_t total = out[row * VALUE(a.row) + column];
        for (int i = first; i <= last; i++)
            total = combine(total, updates[(line + (int)ranking[line + i * stride] * stride) * VALUE(a.row) + column]);
        out[row * VALUE(a.row) + column] = total;
    }
}
