// Adds to `offset` how far an element is from the first one, in a view of `rank` axes.
#define ADD_OFFSET(offset, element, rank, shape, strides)                                                    \
    do {                                                                                                     \
        int rest = element;                                                                                  \
        UNROLLED_FOR (i, rank - 1) offset += DIVMOD(rest, shape[rank - 1 - i]) * (int)strides[rank - 1 - i]; \
        offset += rest * (int)strides[0];                                                                    \
    } while (0)
