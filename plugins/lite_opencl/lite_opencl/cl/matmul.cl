// Products of two matrices that are known only at run time. A work-item computes four rows by four columns.
//
// The strides are for three batch axes, and then for the rows and the columns. The result is dense.

#include "epilogue.cl"

typedef struct {
    Offset x, y, first, second, out;
    int batch[3], rows, columns, depth;
    int x_strides[5], y_strides[5];
    Activation activation;
    Operand first_layout, second_layout;
} Arguments;

kernel void run(const Arguments a, global const x_t *restrict x, global const y_t *restrict y,
                global const first_t *restrict first, global const second_t *restrict second,
                global out_t *restrict out) {
    SEEK(x), SEEK(y), SEEK(first), SEEK(second), SEEK(out);
    const uint across = ceil_div(a.columns, 4), down = ceil_div(a.rows, 4);
    const uint id = get_global_id(0), band = id / across, matrix = band / down;
    const int column = (id - band * across) * 4, row = (band - matrix * down) * 4;
    uint rest = matrix;
    UNROLLED_FOR (i, 3) {
        const int axis = 2 - i, position = rest % a.batch[axis];
        x += position * a.x_strides[axis];
        y += position * a.y_strides[axis];
        rest /= a.batch[axis];
    }
    if (rest) return;

    const int4 rows = min(row + (int4)(0, 1, 2, 3), (int4)(a.rows - 1)) * a.x_strides[3];
    const int4 columns = min(column + (int4)(0, 1, 2, 3), (int4)(a.columns - 1)) * a.y_strides[4];
    float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
    for (int k = 0; k < a.depth; k++, x += a.x_strides[4], y += a.y_strides[3]) {
        const float4 factors =
            (float4)(LOAD(y + columns.x), LOAD(y + columns.y), LOAD(y + columns.z), LOAD(y + columns.w));
        sums[0] += LOAD(x + rows.x) * factors;
        sums[1] += LOAD(x + rows.y) * factors;
        sums[2] += LOAD(x + rows.z) * factors;
        sums[3] += LOAD(x + rows.w) * factors;
    }
#pragma unroll 1
    for (int r = row; r < min(row + 4, a.rows); r++) {
        STORE_WITH_EPILOGUE(sums[0], matrix * a.rows + r, column, a.columns, a.columns - column, false);
        UNROLLED_FOR (i, 3) sums[i] = sums[i + 1];  // so the epilogue is not unrolled
    }
}
