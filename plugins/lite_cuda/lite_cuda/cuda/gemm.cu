// The GEMM of gemm.cuh with floating-point weights, which are packed as [group, panel, column, k].
#include "gemm.cuh"

class FloatWeightLoader {
    const int group, left;

   public:
    static constexpr bool WIDENS = false, LEAVES_SCALES = false;

    DEVICE FloatWeightLoader(const Args &, int group, int left) : group(group), left(left) {}

    DEVICE void load_panel(const Args &a, int panel, char *to) const {
        const unsigned member = threadIdx.x % SLICE_THREADS;
        const Element *from = row(a, panel, left) + member * CHUNK;
        UNROLLED_FOR (i, ceil_div(TILE_COLUMNS * CHUNKS, SLICE_THREADS)) {
            const int further = i * (SLICE_THREADS / CHUNKS), column = member / CHUNKS + further;
            const bool exists = a.columns % TILE_COLUMNS == 0 || left + column < a.columns;
            if (TILE_COLUMNS * CHUNKS >= SLICE_THREADS || column < TILE_COLUMNS)
                cp_async<16>(to + chunk_offset<CHUNKS>(member / CHUNKS, member % CHUNKS, further),
                             from + i * SLICE_THREADS * CHUNK, exists);
        }
    }

    // Prefetches into the L2 cache the weights that do not fit in shared memory, while the previous kernel still runs.
    DEVICE void prefetch_rest(const Args &a) const {
        const int column = left + threadIdx.x % TILE_COLUMNS;
        if (column >= a.columns) return;
        ROLLED for (int panel = STAGES_AHEAD * K_SLICES + threadIdx.x / TILE_COLUMNS; panel < a.panels;
                    panel += THREADS / TILE_COLUMNS) prefetch(row(a, panel, column));
    }

   private:
    DEVICE const Element *row(const Args &a, int panel, int column) const {
        return a.weights + ((long long)(group * a.panels + panel) * a.columns + column) * (CHUNKS * CHUNK);
    }
};

KERNEL gemm(const Args *table) { multiply_tiles<FloatWeightLoader>(table); }
