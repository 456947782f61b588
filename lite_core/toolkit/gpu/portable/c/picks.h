// The row that a pick names, or -1 if one of its DEPTH coordinates is out of range. The picks have RANK axes.
static inline int row_of(Arguments a, BUFFER(const index_t) index, int pick) {
    int row = 0, first = 0;
    UNROLLED_FOR (i, RANK) {
        const int axis = RANK - 1 - i, along = axis ? DIVMOD(pick, a.shape[axis]) : pick;
        row += along * (int)a.strides[axis];
        first += along * (int)a.index_strides[axis];
    }
    UNROLLED_FOR (i, DEPTH) {
        const index_t given = index[first + i], size = a.sizes[i];
        if (given < -size || given >= size) return -1;
        row += (int)(given < 0 ? given + size : given) * (int)a.steps[i];
    }
    return row;
}
