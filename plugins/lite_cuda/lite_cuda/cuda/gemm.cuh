// Convolution, transposed convolution and matrix products, as one implicit GEMM on channels-last data.
//
// A block computes a tile of TILE_ROWS x TILE_COLUMNS of one group's result. Its warps form K_SLICES slices, which take
// the panels along K in turn (sliced-K), and each slice loads STAGES_AHEAD panels ahead of the one that it multiplies.
// A `WeightLoader` brings the weights' panels to shared memory: see gemm.cu and quantised_gemm.cu.
#include "common.cuh"
#include "epilogue.cuh"
#include "panels.cuh"

constexpr int SLICE_THREADS = THREADS / K_SLICES;
constexpr int WARPS_ACROSS = TILE_COLUMNS / WARP_COLUMNS;
constexpr int ROW_BYTES = CHUNKS * 16;
constexpr int PANEL_BYTES = (TILE_ROWS + TILE_COLUMNS) * ROW_BYTES;
constexpr int RESULT_PITCH = TILE_COLUMNS + 8;

#include "gemm_rows.cuh"

// One thread's part of a tile's epilogue: VECTOR columns of PASSES rows.
template <class WeightLoader>
class TileEpilogue {
    static constexpr int VECTORS = TILE_COLUMNS / VECTOR, STEP = THREADS / VECTORS;
    static constexpr int PASSES = ceil_div(TILE_ROWS, STEP);
    const int first_row = threadIdx.x / VECTORS, own_column = threadIdx.x % VECTORS * VECTOR;
    int group, top, column;
    Vector<float, VECTOR> bias = {}, scales = {};
    Operands operands[PASSES];

   public:
    static constexpr bool IS_SMALL = PASSES * sizeof(Operands) <= (USES_WGMMA ? 128 : 96);

    DEVICE TileEpilogue(int group, int top, int left) : group(group), top(top), column(left + own_column) {}

    DEVICE void fetch_operands(const Args &a) {
        if (HAS_BIAS && column < a.columns) bias = load<VECTOR>(a.bias + position(a, 0).channel);
        if constexpr (WeightLoader::LEAVES_SCALES)
            if (column < a.columns) scales = WeightLoader::column_scales(a, group, column);
        UNROLLED_FOR (pass, PASSES)
            if (has(a, pass)) operands[pass] = fetch(a, position(a, pass));
    }

    DEVICE void store_results(const Args &a, const float *results) const {
        UNROLLED_FOR (pass, PASSES) {
            if (!has(a, pass)) break;
            float values[VECTOR];
            UNROLLED_FOR (i, VECTOR) values[i] = bias[i];
            UNROLLED_FOR (slice, K_SLICES) {
                const float *from = results + (slice * TILE_ROWS + first_row + pass * STEP) * RESULT_PITCH + own_column;
                const auto part = *(const Vector<float, VECTOR> *)from;
                UNROLLED_FOR (i, VECTOR) values[i] += WeightLoader::LEAVES_SCALES ? part[i] * scales[i] : part[i];
            }
            apply_epilogue(a, position(a, pass), values, operands[pass]);
        }
    }

   private:
    DEVICE bool has(const Args &a, int pass) const {
        const int row = first_row + pass * STEP;
        return (STEP <= TILE_ROWS || row < TILE_ROWS) && top + row < a.rows && column < a.columns;
    }

    DEVICE OutputPosition position(const Args &a, int pass) const {
        int row = top + first_row + pass * STEP;
        if constexpr (PATCH_Y * PATCH_X > 1) {
            // A transposed convolution whose windows do not overlap: the columns are a patch of output pixels.
            const int x = a.out_width.divmod(row), span = PATCH_X * a.out_channels;
            const int patch = (row * PATCH_Y + column / span) * a.out_width.value + x;
            return {patch * span + column % span, column % a.out_channels};
        }
        return {row * a.out_channels + group * a.out_group_stride + column, group * a.channel_group_stride + column};
    }
};

template <class WeightLoader>
DEVICE void multiply_tiles(const Args *table) {
    const Args a = read(table);
    DependentLaunch launch(a.order);
    const int slice = K_SLICES == 1 ? 0 : threadIdx.x / SLICE_THREADS, warp = threadIdx.x % SLICE_THREADS / 32;
    const int warp_top = warp / WARPS_ACROSS * WARP_ROWS, warp_left = warp % WARPS_ACROSS * WARP_COLUMNS;
    const int tiles_down = ceil_div(a.rows, TILE_ROWS), tiles_across = ceil_div(a.columns, TILE_COLUMNS);
    const int steps = ceil_div(a.panels, K_SLICES);
    const auto buffer = [=](int stage) { return shared_memory() + (stage * K_SLICES + slice) * PANEL_BYTES; };
    const auto weight_buffer = [=](int stage) { return buffer(stage) + TILE_ROWS * ROW_BYTES; };

    const unsigned tiles = a.groups * tiles_down * tiles_across;
    const int first_top = a.goes_backwards ? (tiles_down - 1) * TILE_ROWS : 0;
    EACH_TILE (rank, tiles) {
        // Every other GEMM takes its tiles in reverse order, so it starts on what the previous one left in the L2
        // cache.
        const unsigned tile = a.goes_backwards ? tiles - 1 - rank : rank;
        const int left = tile % tiles_across * TILE_COLUMNS, strip = tile / tiles_across;
        const int group = a.groups == 1 ? 0 : strip / tiles_down, top = (strip - group * tiles_down) * TILE_ROWS;
        const RowLoader rows(a, group, top);
        const WeightLoader weights(a, group, left);
        TileEpilogue<WeightLoader> epilogue(group, top, left);

        if (!HAS_CONSTANT_WEIGHTS) launch.wait_for_inputs();
        ROLLED for (int stage = 0, panel = slice; stage < STAGES_AHEAD && panel < a.panels; stage++, panel += K_SLICES)
            weights.load_panel(a, panel, weight_buffer(stage));
        if (HAS_CONSTANT_WEIGHTS && top == first_top) weights.prefetch_rest(a);
        if constexpr (WeightLoader::WIDENS) {  // while the previous kernel still runs
            cp_async_commit();
            cp_async_wait<0>();
            ROLLED for (int stage = 0; stage < STAGES_AHEAD && stage * K_SLICES + slice < a.panels; stage++)
                weights.widen_panel(weight_buffer(stage));
        }
        launch.wait_for_inputs();
        ROLLED for (int stage = 0, panel = slice; stage < STAGES_AHEAD; stage++, panel += K_SLICES) {
            if (panel < a.panels) rows.load_panel(a, panel, buffer(stage));
            cp_async_commit();
        }
        if (epilogue.IS_SMALL) epilogue.fetch_operands(a);

        Accumulators<WARP_ROWS, WARP_COLUMNS> sums;
        int stage = 0, free_stage = STAGES_AHEAD;
        ROLLED for (int step = 0; step < steps; step++) {
            const int panel = step * K_SLICES + slice, coming = panel + STAGES_AHEAD * K_SLICES;
            cp_async_wait<STAGES_AHEAD - 1>();
            if constexpr (USES_WGMMA) fence_async_proxy();
            if (SLICE_THREADS == 32)
                __syncwarp();
            else
                __syncthreads();
            const char *columns = buffer(stage) + (TILE_ROWS + warp_left) * ROW_BYTES;
            if constexpr (USES_WGMMA)
                wgmma_start<ARITHMETIC>(sums.tiles[0], buffer(stage) + warp_top / 64 * 64 * ROW_BYTES, columns);
            if (steps > STAGES_AHEAD && coming < a.panels) {
                weights.load_panel(a, coming, weight_buffer(free_stage));
                rows.load_panel(a, coming, buffer(free_stage));
            }
            cp_async_commit();
            if constexpr (!USES_WGMMA)
                if (K_SLICES == 1 || panel < a.panels)
                    sums.add_product<CHUNKS>(buffer(stage) + warp_top * ROW_BYTES, columns);
            free_stage = stage;
            stage = stage == STAGES_AHEAD ? 0 : stage + 1;
            if constexpr (WeightLoader::WIDENS)
                if (steps > STAGES_AHEAD && step + 1 >= STAGES_AHEAD && panel + K_SLICES < a.panels) {
                    cp_async_wait<STAGES_AHEAD - 1>();
                    weights.widen_panel(weight_buffer(stage));
                }
            if constexpr (USES_WGMMA) wgmma_wait(sums.tiles[0]);
        }

        // The accumulators go through shared memory, so that the slices can be added up and each thread can store a
        // whole vector.
        float *results = (float *)shared_memory();
        __syncthreads();
        sums.for_each_pair([&](int row, int column, float first, float second) {
            Vector<float, 2> pair;
            pair.set(0, first);
            pair.set(1, second);
            *(Vector<float, 2> *)&results[(slice * TILE_ROWS + warp_top + row) * RESULT_PITCH + warp_left + column] =
                pair;
        });
        if (!epilogue.IS_SMALL) epilogue.fetch_operands(a);
        __syncthreads();
        epilogue.store_results(a, results);
        __syncthreads();
    }
}
