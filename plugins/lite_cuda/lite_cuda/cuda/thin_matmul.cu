// Batches of products that would fill only a corner of a GEMM's tile. A thread sums one element of the result.
#include "common.cuh"
#include "epilogue.cuh"

KERNEL thin_matmul(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    launch.wait_for_inputs();
    EACH_ITEM (item, a.count) {
        int matrix = item;
        const int column = a.columns.divmod(matrix), row = a.rows.divmod(matrix);
        const auto *x = a.x + (matrix * a.x_strides[0] + row * a.x_strides[1]);
        const auto *y = a.y + (matrix * a.y_strides[0] + column * a.y_strides[1]);
        float sum[1] = {0};
        UNROLLED_FOR (k, Args::depth)
            sum[0] += (float)read(x + k * a.x_strides[2]) * (float)read(y + k * a.y_strides[2]);
        const OutputPosition position = {(int)item, column};
        apply_epilogue(a, position, sum, fetch(a, position));
    }
}
