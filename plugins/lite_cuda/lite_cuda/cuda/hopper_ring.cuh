// The shared memory of hopper_gemm.cu: each consumer warp's box of results, barriers, and a ring of stages.
constexpr int WARP_ROWS = 16, CONSUMER_WARPS = MAX_TILE_ROWS / WARP_ROWS;

struct alignas(1024) Header {
    char results[CONSUMER_WARPS][WARP_ROWS * ROW_BYTES];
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
        : stages(a.tiling.stages),
          row_bytes((a.tiling.rows + HALO_ROWS) * ROW_BYTES),
          stage_bytes(row_bytes + SHARED_TAPS * a.tiling.columns * ROW_BYTES) {}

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
