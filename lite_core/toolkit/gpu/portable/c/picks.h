// Adds to `offset` how far the pick is from the first one, in a view of `rank` axes.
#define ADD_OFFSET(offset, pick, rank, shape, strides)                                                       \
    do {                                                                                                     \
        int rest = pick;                                                                                     \
        UNROLLED_FOR (i, rank - 1) offset += DIVMOD(rest, shape[rank - 1 - i]) * (int)strides[rank - 1 - i]; \
        offset += rest * (int)strides[0];                                                                    \
    } while (0)

// The row that a pick names, or -1 if one of its DEPTH coordinates is out of range.
static inline int row_of(Arguments a, BUFFER(const index_t) index, int pick) {
    int row = a.row_start, first = a.index_start;
    ADD_OFFSET(row, pick, ROW_RANK, a.row_shape, a.row_strides);
    ADD_OFFSET(first, pick, INDEX_RANK, a.index_shape, a.index_strides);
    UNROLLED_FOR (i, DEPTH) {
        const index_t given = index[first + i], size = a.sizes[i];
        if (given < -size || given >= size) return -1;
        row += (int)(given < 0 ? given + size : given) * (int)a.steps[i];
    }
    return row;
}
