// Products of a few vectors and a matrix. Each of its elements is used so seldom that packing it would not pay.

enum { MOST_THIN_ROWS = 4, THIN_ROWS_AT_ONCE = 8, DOTS_AT_ONCE = 4, THIN_BLOCK = 4096 };

// out[vector][i] is the product of vectors[vector] with the matrix's row i, or else with its column i.
typedef struct {
    const float *vectors, *matrix;
    float *out;
    Int count, depth, stride, out_stride;  // `stride` is that of the matrix's rows
} ThinProduct;

static void multiply_by_rows(const ThinProduct *product, Range rows) {
    for (Int first = rows.begin; first < rows.end; first += DOTS_AT_ONCE) {
        const float *row[DOTS_AT_ONCE];
        UNROLLED_FOR (j, DOTS_AT_ONCE) row[j] = product->matrix + min_int(first + j, rows.end - 1) * product->stride;
        for (Int index = 0; index < product->count; index++) {
            const float *vector = product->vectors + index * product->depth;
            Vec sums[DOTS_AT_ONCE] = {0};
            FOR_VECTORS(k, active, product->depth, {
                const Vec x = load_masked(vector + k, active);
                UNROLLED_FOR (j, DOTS_AT_ONCE) sums[j] = multiply_add(x, load_masked(row[j] + k, active), sums[j]);
            });
            float *out = product->out + index * product->out_stride;
            UNROLLED_FOR (j, DOTS_AT_ONCE) out[min_int(first + j, rows.end - 1)] = sum_lanes(sums[j]);
        }
    }
}

// Add some rows of the matrix from `k` on, each times its element of the vectors, to the results.
ALWAYS_INLINE void add_scaled_rows(const ThinProduct *product, Range columns, Int k, const int rows) {
    const Int stride = product->stride, width = range_size(columns);
    const float *matrix = product->matrix + k * stride + columns.begin;
    for (Int index = 0; index < product->count; index++) {
        float *out = product->out + index * product->out_stride + columns.begin;
        Vec factors[THIN_ROWS_AT_ONCE];
        UNROLLED_FOR (j, rows) factors[j] = splat(product->vectors[index * product->depth + k + j]);
        FOR_VECTORS(i, active, width, {
            Vec sum = rounded_product(load_masked(matrix + i, active), factors[0]);
            UNROLLED_FOR (j, rows - 1)
                sum = multiply_add(load_masked(matrix + (j + 1) * stride + i, active), factors[j + 1], sum);
            store_masked(out + i, sum + load_masked(out + i, active), active);
        });
    }
}

static void multiply_by_columns(const ThinProduct *product, Range columns) {
    for (Int first = columns.begin, width = THIN_BLOCK / product->count / LANES * LANES; first < columns.end;
         first += width) {
        const Range block = {first, min_int(columns.end, first + width)};
        for (Int index = 0; index < product->count; index++)
            fill_floats(product->out + index * product->out_stride + first, 0, range_size(block));
        Int k = 0;
        for (; k + THIN_ROWS_AT_ONCE <= product->depth; k += THIN_ROWS_AT_ONCE)
            add_scaled_rows(product, block, k, THIN_ROWS_AT_ONCE);
        for (; k < product->depth; k++) add_scaled_rows(product, block, k, 1);
    }
}

// Compute these rows and columns of a product if it is thin, and say whether it is.
static bool multiply_if_thin(const Matmul *matmul, const float *x, const float *y, float *out, Range rows,
                             Range columns) {
    const Int depth = matmul->depth;
    if (matmul->bfloat16_parts) return false;
    if (matmul->columns == 1) {
        const ThinProduct product = {y, x, out, 1, depth, matmul->transposes_x ? matmul->rows : depth};
        (matmul->transposes_x ? multiply_by_columns : multiply_by_rows)(&product, rows);
        return true;
    }
    if (matmul->rows > (matmul->transposes_x ? 1 : MOST_THIN_ROWS)) return false;
    const ThinProduct product = {
        x, y, out, matmul->rows, depth, matmul->transposes_y ? depth : matmul->columns, matmul->columns};
    (matmul->transposes_y ? multiply_by_rows : multiply_by_columns)(&product, columns);
    return true;
}
