// Large matrix products with a layer's weights on Hopper: a persistent, warp-specialised GEMM.
//
// Two producer warps load panels with TMA into a ring of stages in shared memory, one the rows of `x` and the other the
// weights. Up to three consumer warp groups multiply 64 rows each with wgmma, and then apply the epilogue while the
// producers load the next tile. The blocks of a cluster need the same rows, so each loads a share and multicasts it.
//
// The size of a tile is an argument, so one kernel fills the GPU evenly at any number of rows. The weights are packed
// as for gemm.cu.
#include "common.cuh"
#include "epilogue.cuh"
#include "hopper.cuh"
#include "hopper_tiles.cuh"
#include "hopper_epilogue.cuh"

constexpr int CONSUMER_WARPS = MAX_TILE_ROWS / WARP_ROWS;
enum ProducerWarp { ROW_LOADER = CONSUMER_WARPS, WEIGHT_LOADER, INITIALISER };
constexpr int PRODUCER_REGISTERS = 32, CONSUMER_REGISTERS = 160;

// The start of shared memory. The stages follow it.
struct alignas(1024) Header {
    char results[CONSUMER_WARPS][WARP_ROWS * ROW_BYTES];
    float bias[CONSUMER_WARPS][MAX_TILE_COLUMNS];
    Mbarrier full[MAX_STAGES], empty[MAX_STAGES];
};
static_assert(sizeof(Header) == HEADER_BYTES);

DEVICE Header &header() { return *(Header *)shared_memory(); }

// A warp's position in the ring of stages. A stage is empty once the consumers of the whole cluster have released it.
class Ring {
    const int stages, row_bytes, stage_bytes;
    int stage = 0, previous = 0, parity = 0;

   public:
    DEVICE explicit Ring(const Args &a)
        : stages(a.stages), row_bytes(a.tile_rows * ROW_BYTES), stage_bytes(row_bytes + a.tile_columns * ROW_BYTES) {}

    DEVICE char *rows() const { return shared_memory() + HEADER_BYTES + stage * stage_bytes; }
    DEVICE char *weights() const { return rows() + row_bytes; }
    DEVICE Mbarrier *full() const { return &header().full[stage]; }
    DEVICE void wait_until_full() const { mbarrier_wait(full(), parity); }
    DEVICE void wait_until_empty() const { mbarrier_wait(&header().empty[stage], parity ^ 1); }

    DEVICE void release_previous() const {
        const int lane = threadIdx.x % 32;
        if (lane < CLUSTER_BLOCKS) mbarrier_arrive_in_block(&header().empty[previous], lane);
    }

    DEVICE void advance() {
        previous = stage;
        if (++stage < stages) return;
        stage = 0;
        parity ^= 1;
    }
};

DEVICE void load_rows(const Args &a, const TensorMaps &maps, DependentLaunch &launch) {
    const TensorMap &map = maps.x[a.tile_rows / GROUP_ROWS - 1];
    prefetch_tensor_map(map);
    const int share = a.tile_rows / CLUSTER_BLOCKS, first_row = rank_in_cluster() * share;
    Ring ring(a);
    EACH_CLUSTER_TILE (index) {
        const int top = Tile(a, index).top + first_row;
        launch.wait_for_inputs();
        ROLLED for (int k = 0; k < a.depth; k += PANEL, ring.advance()) {
            const int columns = a.depth % PANEL ? a.depth - k : PANEL;
            const Box<Args::depth> box(a, a.x + (long long)top * a.depth + k, share, a.rows - top, columns);
            ring.wait_until_empty();
            if (elect_one()) {
                tma_multicast<CLUSTER_BLOCKS>(ring.rows() + first_row * ROW_BYTES, map, box.at, ring.full());
                mbarrier_arrive_expecting(ring.full(), a.tile_rows * ROW_BYTES);
            }
        }
    }
}

DEVICE void load_weights(const Args &a, const TensorMaps &maps, DependentLaunch &launch) {
    const TensorMap &map = maps.weights[(a.tile_columns - MIN_TILE_COLUMNS) / COLUMN_STEP];
    prefetch_tensor_map(map);
    if (!HAS_CONSTANT_WEIGHTS) launch.wait_for_inputs();
    Ring ring(a);
    EACH_CLUSTER_TILE (index) {
        const Tile tile(a, index);
        ROLLED for (int panel = 0; panel < a.panels; panel++, ring.advance()) {
            const Element *corner = a.weights + ((long long)panel * a.columns + tile.left) * PANEL;
            const Box<PANEL> box(a, corner, a.tile_columns, tile.columns, PANEL);
            ring.wait_until_empty();
            if (elect_one()) {
                tma_load(ring.weights(), map, box.at, ring.full());
                mbarrier_arrive_expecting(ring.full(), a.tile_columns * ROW_BYTES);
            }
        }
    }
    // The block must not exit while its neighbour may still arrive at its barriers.
    ROLLED for (int i = 0; i < a.stages; i++, ring.advance()) ring.wait_until_empty();
}

// The main loop, which is compiled once for each width: a branch on the width inside it makes narrow tiles much slower.
// Each panel's wgmma starts before the previous one is waited for, and the last one is left running.
template <int WIDTH = MAX_TILE_COLUMNS>
DEVICE void multiply_tile(const Args &a, int first_row, Ring &ring, Sums &sums) {
    if constexpr (WIDTH > MIN_TILE_COLUMNS)
        if (a.tile_columns < WIDTH) return multiply_tile<WIDTH - COLUMN_STEP>(a, first_row, ring, sums);
    ROLLED for (int panel = 0; panel < a.panels; panel++, ring.advance()) {
        ring.wait_until_full();
        wgmma_start_panel<WIDTH, ARITHMETIC>(sums, ring.rows() + first_row * ROW_BYTES, ring.weights(), panel);
        wgmma_wait_for_all_but_last();
        if (panel > 0) ring.release_previous();
    }
}

DEVICE void compute_tiles(const Args &a, const TensorMaps &maps, DependentLaunch &launch, int warp) {
    Ring ring(a);
    Sums sums = {};
    launch.wait_for_inputs();
    EACH_CLUSTER_TILE (index) {
        WarpEpilogue epilogue(a, Tile(a, index), warp, header().results[warp], header().bias[warp]);
        multiply_tile(a, warp / 4 * GROUP_ROWS, ring, sums);
        wgmma_wait(sums);
        ring.release_previous();
        epilogue.store_results(a, maps.out, sums);
    }
    tma_store_wait();
}

KERNEL CLUSTER_SIZE(CLUSTER_BLOCKS) hopper_gemm(const Args *table, GRID_CONSTANT(TensorMaps) maps) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const int warp = from_lane(threadIdx.x / 32, 0);  // the shuffle tells the compiler that all lanes agree
    const int working_consumers = a.tile_rows / WARP_ROWS;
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
