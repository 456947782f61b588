#include "offsets.h"

// The row that a pick names, or -1 if one of its DEPTH coordinates is out of range.
static inline int row_of(Arguments a, BUFFER(const index_t) index, int pick) {
    int row = a.row_start, first = a.index_start;
    ADD_OFFSET(row, pick, ROW_RANK, a.row_shape, a.row_strides);
    ADD_OFFSET(first, pick, INDEX_RANK, a.index_shape, a.index_strides);
    bool is_inside = true;
    UNROLLED_FOR (i, DEPTH) {
        const index_t given = index[first + i], size = a.sizes[i];
        is_inside &= given >= -size && given < size;
        row += (is_inside ? (int)(given < 0 ? given + size : given) : 0) * (int)a.steps[i];
    }
    return is_inside ? row : -1;
}
