// Large matrix products and convolutions with a layer's weights on Hopper: a persistent, warp-specialised GEMM.
//
// Two producer warps load panels with TMA into a ring of stages in shared memory, one the rows of `x` and the other the
// weights. A convolution's rows are its windows, which TMA gathers in its im2col mode. Up to three consumer warp groups
// multiply 64 rows each with wgmma, and then apply the epilogue while the producers load the next tile. The blocks
// of a cluster need the same rows, so each loads a share and multicasts it.
//
// The size of a tile is an argument, so one kernel fills the GPU evenly at any number of rows. So are the layer's sizes
// and strides, so that layers share kernels. The weights are packed as for gemm.cu, except that each tap of a window
// starts a new panel.
#include "common.cuh"
#include "hopper.cuh"
#include "hopper_tiles.cuh"
#include "hopper_ring.cuh"
#include "hopper_loaders.cuh"
#include "hopper_epilogue.cuh"

enum ProducerWarp { ROW_LOADER = CONSUMER_WARPS, WEIGHT_LOADER, INITIALISER };
constexpr int PRODUCER_REGISTERS = 32, CONSUMER_REGISTERS = 160;

// The main loop, which is compiled once for each width: a branch on the width inside it makes narrow tiles much slower.
// Each panel's wgmma starts before the previous one is waited for, and the last one is left running.
template <int WIDTH = MAX_TILE_COLUMNS>
DEVICE void multiply_tile(const Args &a, int first_row, int steps, Ring &ring, Sums &sums) {
    if constexpr (WIDTH > MIN_TILE_COLUMNS)
        if (!is_width(WIDTH) || a.tiling.columns < WIDTH)
            return multiply_tile<WIDTH - 16>(a, first_row, steps, ring, sums);
    ROLLED_AT_LEAST_ONCE (step, steps, 1) {
        ring.wait_until_full();
        UNROLLED_FOR (tap, SHARED_TAPS) {
            const char *rows = ring.rows() + (first_row + tap * DILATION_X) * ROW_BYTES;
            wgmma_start_panel<WIDTH, ARITHMETIC>(sums, rows, ring.weights() + tap * WIDTH * ROW_BYTES, step + tap);
            if (tap > 0) continue;
            wgmma_wait_for_all_but_last();
            if (step > 0) ring.release_previous();
        }
        ring.advance();
    }
}

DEVICE void multiply(const Args &a, int first_row, int steps, Ring &ring, Sums &sums) {
    multiply_tile(a, first_row, steps, ring, sums);
    wgmma_wait(sums);
    ring.release_previous();
}

// The tensor cores truncate their sums. That does no harm to the small terms, but the last is added up outside them.
DEVICE void multiply_parts(const Args &a, int first_row, Ring &ring, Sums &sums, Sums &totals) {
    ROLLED for (int run = 0; run <= a.steps; run++) {
        multiply(a, first_row, run ? 1 : (TERMS - 1) * a.steps, ring, sums);
        UNROLLED_FOR (i, MAX_TILE_COLUMNS / 2) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }
}

DEVICE void compute_tiles(const Args &a, const TensorMaps &maps, DependentLaunch &launch, int warp) {
    Ring ring(a);
    launch.wait_for_inputs();
    EACH_CLUSTER_TILE (index) {
        const Tile tile(a, index);
        WarpEpilogue epilogue(a, tile, tile.top + warp * WARP_ROWS);
        Sums sums;
        if constexpr (PARTS == 1) {
            multiply(a, warp / 4 * GROUP_ROWS, a.steps, ring, sums);
            epilogue.store_results(a, maps.out, sums, ring, header().results[warp]);
        } else {
            Sums totals = {};
            multiply_parts(a, warp / 4 * GROUP_ROWS, ring, sums, totals);
            epilogue.store_results(a, maps.out, totals, ring, header().results[warp]);
        }
    }
    tma_store_wait();
}

KERNEL CLUSTER_SIZE(CLUSTER_BLOCKS) hopper_gemm(const Args *table, GRID_CONSTANT(TensorMaps) maps) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const int warp = from_lane(threadIdx.x / 32, 0);  // the shuffle tells the compiler that all lanes agree
    const int working_consumers = a.tiling.rows / WARP_ROWS;
    if (warp == INITIALISER && elect_one()) {
        UNROLLED_FOR (stage, MAX_STAGES) {
            mbarrier_init(&header().full[stage], 2);  // the two loaders
            mbarrier_init(&header().empty[stage], working_consumers * CLUSTER_BLOCKS);
        }
        prefetch_tensor_map(maps.out);
    }
    publish_mbarriers();
    if (warp < CONSUMER_WARPS) {
        grow_registers_to<CONSUMER_REGISTERS>();
        if (warp < working_consumers) compute_tiles(a, maps, launch, warp);
    } else {
        shrink_registers_to<PRODUCER_REGISTERS>();
        if (warp == ROW_LOADER) load_rows(a, maps, launch);
        if (warp == WEIGHT_LOADER) load_weights(a, maps, launch);
    }
}
