// Which tiles a block of hopper_gemm.cu computes.
#include "hopper_boxes.cuh"

constexpr int RESIDUAL_COLUMNS = ROW_BYTES / sizeof(Residual);

// Float32 factors come as three PARTS in bfloat16, from large to small. Of their nine products, three are too small to
// reach a float32's last bit. The others are the TERMS, from small to large.
constexpr int TERMS = PARTS == 1 ? 1 : 6;
DEVICE int row_part(int term) { return PARTS == 1 ? 0 : 0x001102 >> 4 * term & 3; }
DEVICE int weight_part(int term) { return PARTS == 1 ? 0 : 0x010120 >> 4 * term & 3; }

// A loop whose end is known to be positive. Without a path round it, it is quicker both to enter and to compile.
#define ROLLED_AT_LEAST_ONCE(i, end, step) ROLLED for (int i = 0, again = 1; again; again = (i += (step)) < (end))

// The blocks are persistent: each cluster takes one tile after another.
#define EACH_CLUSTER_TILE(index)                                                                               \
    for (unsigned index = blockIdx.x / CLUSTER_BLOCKS; index < a.tiling.tiles_down * a.tiling.clusters_across; \
         index += gridDim.x / CLUSTER_BLOCKS)

DEVICE int rank_in_cluster() { return blockIdx.x % CLUSTER_BLOCKS; }

// A block's tile. The blocks of a cluster have neighbouring columns of the same rows.
struct Tile {
    int top, left;
    int columns;  // how many lie within the matrix, which may be none

    // The tiles are numbered down a band of rows and then across it, so that those which are computed at the same
    // time share their operands in the L2 cache.
    DEVICE Tile(const Args &a, unsigned index) {
        constexpr unsigned BAND = 16;
        if (a.goes_backwards) index = a.tiling.tiles_down * a.tiling.clusters_across - 1 - index;
        const unsigned first = index / (BAND * a.tiling.clusters_across) * BAND,
                       height = minimum(a.tiling.tiles_down - first, BAND);
        index -= first * a.tiling.clusters_across;
        top = (first + index % height) * a.tiling.rows;
        left = (index / height * CLUSTER_BLOCKS + rank_in_cluster()) * a.tiling.columns;
        columns = maximum(minimum(a.dense_columns - left, a.tiling.columns), 0);
    }
};

// With SHARED_TAPS above 1, the taps in a row of the window read the same pixels in shared memory, each from a later
// one on. For that, each line of the result gets REACH more rows in the product, whose results are dropped.
constexpr int REACH = (SHARED_TAPS - 1) * DILATION_X, HALO_ROWS = ceil_div(REACH, 8) * 8;
static_assert(REACH == 0 || CLUSTER_BLOCKS == 1);

// How many rows of the result come before this row of the product.
DEVICE int result_row(const Args &a, int row) {
    if (REACH == 0) return row;
    const int x = a.line_rows.divmod(row);
    return row * a.out_width.value + minimum(x, a.out_width.value);
}

// WIDTHS has a bit for each multiple of 16 columns that a tile may have.
DEVICE constexpr bool is_width(int columns) { return WIDTHS >> columns / 16 & 1; }

DEVICE constexpr int widths_below(int columns) {
    int count = 0;
    for (int width = 0; width < MAX_TILE_COLUMNS + 16; width += 16) count += is_width(width) && width < columns;
    return count;
}

// The kernel's second parameter, in the order of `_tensor_maps` in hopper_gemm.py.
struct TensorMaps {
    TensorMap x[MAX_TILE_ROWS / GROUP_ROWS], residual[MAX_TILE_ROWS / GROUP_ROWS];
    TensorMap weights[widths_below(MAX_TILE_COLUMNS + 16)];
    TensorMap out;
};
