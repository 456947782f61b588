// How TMA finds a matrix's rows in memory.
constexpr int ROW_BYTES = 128, PANEL = ROW_BYTES / sizeof(Element);

// The coordinates of a box of `height` rows of 128 bytes that starts at `corner`, in a matrix with `pitch` elements to
// a row. Only `rows` x `columns` of it are read or written, and a load fills the rest with zeros.
//
// A tensor map does not describe one matrix, since addresses and the number of rows change from call to call. Its
// first two axes are one box, and the other two are the low and high bits of an offset from `map_base`, modulo 2^64.
// A ragged box starts so far into the first two axes that its surplus is out of bounds, and the offset makes up for it.
struct Box {
    int at[4];

    template <class T>
    DEVICE Box(const Args &a, const T *corner, int pitch, int height, int rows, int columns) {
        at[0] = maximum(ROW_BYTES / (int)sizeof(T) - columns, 0);
        at[1] = height - maximum(minimum(rows, height), 0);
        const auto start = (unsigned long long)corner - (at[0] + (long long)at[1] * pitch) * sizeof(T);
        const auto offset = start - (unsigned long long)a.map_base;
        at[2] = offset / 16 % (1 << 30);
        at[3] = offset / 16 / (1 << 30);
    }
};
