// Reductions and running sums. Integers are summed as unsigned ones, which wrap round, and floats as doubles.

#define SUM_OF(a, b) ((a) + (b))

// Down the columns, with the totals in L1. `each_row` may store them.
#define DOWN_COLUMNS(Type, combine, each_row)               \
    Type totals[MOST_REDUCED_COLUMNS];                      \
    const Type *x = reduction->x;                           \
    Type *out = reduction->out;                             \
    INDEPENDENT_FOR (j, columns) out[j] = totals[j] = x[j]; \
    for (Int i = stride; i < count * stride; i += stride) { \
        INDEPENDENT_FOR (j, columns) {                      \
            const Type value = x[i + j];                    \
            totals[j] = combine(totals[j], value);          \
            each_row;                                       \
        }                                                   \
    }

// A sum of doubles may not be reordered, so the lanes are spelt out.
#define ALONG_ROW(Type, combine, result)                                       \
    enum { WIDTH = 64 / sizeof(Type) };                                        \
    const Type *x = reduction->x;                                              \
    Type result = x[0];                                                        \
    Int i = 1;                                                                 \
    if ((Type)0.5 && count >= WIDTH) {                                         \
        Type lanes[WIDTH];                                                     \
        memcpy(lanes, x, sizeof lanes);                                        \
        for (i = WIDTH; i + WIDTH <= count; i += WIDTH)                        \
            INDEPENDENT_FOR (j, WIDTH) lanes[j] = combine(lanes[j], x[i + j]); \
        result = lanes[0];                                                     \
        for (int j = 1; j < WIDTH; j++) result = combine(result, lanes[j]);    \
    }                                                                          \
    for (; i < count; i++) result = combine(result, x[i])

#define REDUCE(Type, combine)                        \
    if (stride == 1) {                               \
        ALONG_ROW(Type, combine, result);            \
        *(Type *)reduction->out = result;            \
    } else {                                         \
        DOWN_COLUMNS(Type, combine, );               \
        memcpy(out, totals, columns * sizeof(Type)); \
    }                                                \
    return true

#define SCAN_ROW(Type, Total)     \
    const Type *x = reduction->x; \
    Type *out = reduction->out;   \
    Total total = out[0] = x[0];  \
    for (Int i = 1; i < count; i++) out[i] = total += x[i]

#define SCAN(Type)                                          \
    if (stride == 1) {                                      \
        SCAN_ROW(Type, Type);                               \
    } else {                                                \
        DOWN_COLUMNS(Type, SUM_OF, out[i + j] = totals[j]); \
    }                                                       \
    return true

// The first NaN wins, or else the first of the extremes.
#define FIND(Type, combine)                                \
    if (stride == 1) {                                     \
        ALONG_ROW(Type, combine, extreme);                 \
        for (i = 0; x[i] != extreme && x[i] == x[i];) i++; \
        *(Int *)reduction->out = i;                        \
    }                                                      \
    return stride == 1

#define DEFINE_REDUCE(name, Type, Summed)                                                             \
    static bool name(const Reduction *reduction) {                                                    \
        const Int count = reduction->count, columns = reduction->columns, stride = reduction->stride; \
        switch (reduction->op) {                                                                      \
            case REDUCE_SUM: REDUCE(Summed, SUM_OF);                                                  \
            case REDUCE_MAX: REDUCE(Type, GREATER_OF);                                                \
            case REDUCE_MIN: REDUCE(Type, LESSER_OF);                                                 \
            case REDUCE_CUMSUM: SCAN(Summed);                                                         \
            case REDUCE_ARG_MAX: FIND(Type, GREATER_OF);                                              \
            case REDUCE_ARG_MIN: FIND(Type, LESSER_OF);                                               \
            default: return false;                                                                    \
        }                                                                                             \
    }
DEFINE_REDUCE(reduce_bytes, uint8_t, uint8_t)
DEFINE_REDUCE(reduce_int32, int32_t, uint32_t)
DEFINE_REDUCE(reduce_int64, int64_t, uint64_t)
DEFINE_REDUCE(reduce_doubles, double, double)

enum { SCANNED_ROWS = 2 };
typedef float FourFloats __attribute__((vector_size(16), aligned(4)));
typedef double FourDoubles __attribute__((vector_size(32), aligned(8)));

// Spelt out, because a compiler would take eight columns at a time and shuffle their halves.
ALWAYS_INLINE void scan_rows(float *out, const float *x, double *totals, const int rows, Int columns, Int stride) {
    Int j = 0;
    for (; j + 4 <= columns; j += 4) {
        FourDoubles total = *(FourDoubles *)(totals + j);
        FourFloats sums[SCANNED_ROWS];
        UNROLLED_FOR (i, rows) {
            const FourFloats row = *(const FourFloats *)(x + i * stride + j);
            sums[i] = __builtin_convertvector(total += (FourDoubles){row[0], row[1], row[2], row[3]}, FourFloats);
        }
        UNROLLED_FOR (i, rows) *(FourFloats *)(out + i * stride + j) = sums[i];
        *(FourDoubles *)(totals + j) = total;
    }
    for (; j < columns; j++)
        UNROLLED_FOR (i, rows) out[i * stride + j] = totals[j] += x[i * stride + j];
}

static bool scan_floats(const Reduction *reduction) {
    const Int count = reduction->count, columns = reduction->columns, stride = reduction->stride;
    if (stride == 1) {
        SCAN_ROW(float, double);
        return true;
    }
    const float *x = reduction->x;
    float *out = reduction->out;
    double totals[MOST_REDUCED_COLUMNS];
    INDEPENDENT_FOR (j, columns) totals[j] = -0.0;  // which leaves the sign of a zero as it is
    Int i = 0;
    for (; i + SCANNED_ROWS <= count; i += SCANNED_ROWS)
        scan_rows(out + i * stride, x + i * stride, totals, SCANNED_ROWS, columns, stride);
    for (; i < count; i++) scan_rows(out + i * stride, x + i * stride, totals, 1, columns, stride);
    return true;
}

static bool average_doubles(Reduction reduction) {
    reduction.op = REDUCE_SUM;
    reduce_doubles(&reduction);
    for (Int j = 0; j < reduction.columns; j++) ((double *)reduction.out)[j] /= reduction.count;
    return true;
}

static bool reduce(const Reduction *reduction) {
    if (!reduction->count) return false;
    const Int op = reduction->op;
    switch (reduction->type) {
        case TYPE_FLOAT32: return op == REDUCE_CUMSUM && scan_floats(reduction);
        case TYPE_FLOAT64: return op == REDUCE_MEAN ? average_doubles(*reduction) : reduce_doubles(reduction);
        case TYPE_BOOL: return (op == REDUCE_MAX || op == REDUCE_MIN) && reduce_bytes(reduction);
        case TYPE_UINT8: return reduce_bytes(reduction);
        case TYPE_INT32: return reduce_int32(reduction);
        case TYPE_INT64: return reduce_int64(reduction);
        default: return false;
    }
}
