// Copies a batch of matrices whose columns are contiguous in x and whose rows are contiguous in out. A tile of ROWS by
// COLUMNS passes through shared memory, so that both the loads and the stores coalesce.
#include "offsets.h"

#define HELD 8
#define SHARES (ROWS * COLUMNS / HELD)

PORTABLE_KERNEL {
    OPEN_ARGUMENTS;
    SHARED x_t tile[COLUMNS][ROWS + 1];
    EACH_JOB (job, a.jobs) {
        int matrix = job;
        const int left = DIVMOD(matrix, a.tiles_across) * COLUMNS, top = DIVMOD(matrix, a.tiles_down) * ROWS;
        const int rows = a.rows - top, columns = a.columns - left;
        int from = top + left * a.x_pitch, to = top * a.out_pitch + left;
        ADD_OFFSET(from, matrix, RANK, a.shape, a.x_strides);
        ADD_OFFSET(to, matrix, RANK, a.shape, a.out_strides);
        IN_GROUP (share, SHARES) {
            const int row = share % ROWS, column = share / ROWS, step = SHARES / ROWS;
            x_t held[HELD];
            UNROLLED_FOR (i, HELD)
                held[i] =
                    row < rows && column + i * step < columns ? x[from + row + (column + i * step) * a.x_pitch] : 0;
            UNROLLED_FOR (i, HELD) tile[column + i * step][row] = held[i];
        }
        BARRIER;
        IN_GROUP (share, SHARES) {
            const int column = share % COLUMNS;
            UNROLLED_FOR (i, HELD) {
                const int row = share / COLUMNS + i * (SHARES / COLUMNS);
                if (row < rows && column < columns) out[to + row * a.out_pitch + column] = tile[column][row];
            }
        }
        BARRIER;
    }
}
