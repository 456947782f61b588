// Winograd's products for a few tiles, as in a small image or one thread's share of a larger one. Writing all 36
// transformed weights to L2, or reading them from memory, would take longer than multiplying by them. So a filter's
// columns are transformed into L1, for one vector of outputs at a time, and its rows in registers. The sums have the
// same bits as the GEMM's.

enum {
    TILE_GROUP = 4,  // tiles whose sums are in registers at once
    POINTS_AT_ONCE = REGISTERS > 16 ? WINOGRAD_PATCH : WINOGRAD_PATCH / 2,
    INNER_ROWS = WINOGRAD_PATCH - 2,      // of points. The first and the last are the filter's own
    SHALLOW_DEPTH = LANES > 8 ? 32 : 64,  // of a slice of channels, whose inner rows then stay in L1
};

// One row of points of some tiles, for one slice of the channels and one vector of the outputs.
typedef struct {
    const float *weights;  // three vectors a channel
    Int tap_stride, channel_stride, depth;
    const float *inputs;
    float *products;
    Int input_point, product_point, product_stride;
    bool continues_sums, adds_to_products;
    const float *ahead;  // some of one tap's weights to prefetch, a vector for each channel
} PointRow;

// Keeps the compiler to the order that is written, which needs the fewest registers. The sums leave none to spare.
#define IN_ORDER(vector) __asm__ volatile("" : VECTOR_OPERAND(vector))

ALWAYS_INLINE void accumulate_point(Vec *sums, const float **inputs, Vec weight, const int tiles) {
    UNROLLED_FOR (t, tiles) {
        sums[t] = multiply_add(splat((*inputs)[t * SHALLOW_DEPTH]), weight, sums[t]);
        IN_ORDER(sums[t]);
    }
    ++*inputs;
    KEEP_IN_REGISTER(*inputs);
}

// One channel at the points 0 and +-P, which are the first three, or else at +-Q and infinity.
ALWAYS_INLINE void accumulate_half_row(Vec (*sums)[TILE_GROUP], const float **inputs, const Vec *taps,
                                       const float *squares, const int first, const int tiles) {
    const int edge = first ? 2 : 0, pair = first ? 0 : 1;
    accumulate_point(sums[edge], &inputs[edge], taps[edge], tiles);
    Vec plus = weight_at_point(taps, first + pair, squares), minus = weight_at_point(taps, first + pair + 1, squares);
    IN_ORDER(plus);
    IN_ORDER(minus);
    accumulate_point(sums[pair], &inputs[pair], plus, tiles);
    accumulate_point(sums[pair + 1], &inputs[pair + 1], minus, tiles);
}

ALWAYS_INLINE void multiply_tile_points(const PointRow *row, const int first, const int tiles) {
    Vec sums[POINTS_AT_ONCE][TILE_GROUP];
    const float *inputs[POINTS_AT_ONCE], *weights = row->weights, *squares = POINT_SQUARES;
    float *products = row->products + first * row->product_point;
    UNROLLED_FOR (x, POINTS_AT_ONCE) {
        inputs[x] = row->inputs + (first + x) * row->input_point;
        UNROLLED_FOR (t, tiles)
            sums[x][t] =
                row->continues_sums ? load(products + x * row->product_point + t * row->product_stride) : splat(0);
    }
    const float *ahead = row->ahead;
    for (Int left = row->depth; left; left--, weights += row->channel_stride, ahead += LANES) {
        __asm__ volatile("" : "+r"(squares));  // so that they are loaded anew, and take no register
        if (!first) __builtin_prefetch(ahead, 0, 2);
        Vec taps[3];
        UNROLLED_FOR (x, 3) taps[x] = load(weights + x * row->tap_stride);
        UNROLLED_FOR (half, POINTS_AT_ONCE / 3)
            accumulate_half_row(sums + 3 * half, inputs + 3 * half, taps, squares, first + 3 * half, tiles);
    }
    UNROLLED_FOR (x, POINTS_AT_ONCE) {
        UNROLLED_FOR (t, tiles) {
            float *target = products + x * row->product_point + t * row->product_stride;
            store(target, row->adds_to_products ? sums[x][t] + load(target) : sums[x][t]);
        }
    }
}

ALWAYS_INLINE void multiply_tile_row(const PointRow *row, const int tiles) {
    UNROLLED_FOR (i, WINOGRAD_PATCH / POINTS_AT_ONCE) multiply_tile_points(row, i * POINTS_AT_ONCE, tiles);
}

NEVER_INLINE void multiply_point_row(const PointRow *row, Int tiles) {
    switch (tiles) {
        case 1: multiply_tile_row(row, 1); break;
        case 2: multiply_tile_row(row, 2); break;
        case 3: multiply_tile_row(row, 3); break;
        default: multiply_tile_row(row, TILE_GROUP);
    }
}

// The inner rows of points, as [row][channel][column] vectors. It prefetches the last three taps.
static void transform_filter_columns(float *target, const PointRow *top) {
    const float *taps = top->weights;
    const Int tap_stride = top->tap_stride;
    const float *ahead = top->ahead + WINOGRAD_PATCH * tap_stride;
    for (Int k = 0; k < top->depth; k++, taps += top->channel_stride, ahead += LANES) {
        UNROLLED_FOR (x, 3) {
            __builtin_prefetch(ahead + x * tap_stride, 0, 2);
            Vec column[3], line[WINOGRAD_PATCH];
            UNROLLED_FOR (y, 3) column[y] = load(taps + (y * 3 + x) * tap_stride);
            transform_weights(column, line, 1);
            UNROLLED_FOR (y, INNER_ROWS) store(target + ((y * SHALLOW_DEPTH + k) * 3 + x) * LANES, line[y + 1]);
        }
    }
}

// All six rows of points, given the first. Each prefetches one tap, so that memory is never idle.
static void multiply_point_rows(PointRow top, Int tiles, float *inner_rows) {
    transform_filter_columns(inner_rows, &top);
    PointRow row = top;
    for (Int y = 0; y < WINOGRAD_PATCH; y++, row.ahead += top.tap_stride) {
        const bool is_inner = y && y <= INNER_ROWS;
        row.weights =
            is_inner ? inner_rows + (y - 1) * SHALLOW_DEPTH * 3 * LANES : top.weights + (y ? 6 * top.tap_stride : 0);
        row.tap_stride = is_inner ? LANES : top.tap_stride;
        row.channel_stride = is_inner ? 3 * LANES : top.channel_stride;
        for (Int tile = 0; tile < tiles; tile += TILE_GROUP) {
            row.inputs = top.inputs + y * WINOGRAD_PATCH * top.input_point + tile * SHALLOW_DEPTH;
            row.products = top.products + y * WINOGRAD_PATCH * top.product_point + tile * top.product_stride;
            multiply_point_row(&row, min_int(TILE_GROUP, tiles - tile));
        }
    }
}
