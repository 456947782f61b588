// The two producer warps of hopper_gemm.cu. For each tile, both go through the same stages: the panels of `x`, those of
// a shortcut, and the boxes of a residual.

// Loads a block's share of a tile's rows, which the blocks beside it in the cluster receive too.
class RowLoader {
    const Args &a;
    DependentLaunch &launch;
    const int share, first_row;
    Ring ring;

   public:
    DEVICE RowLoader(const Args &a, DependentLaunch &launch)
        : a(a), launch(launch), share(a.tiling.rows / CLUSTER_BLOCKS), first_row(rank_in_cluster() * share), ring(a) {}

    DEVICE void load_matrix(const TensorMap &map, const Tile &tile) {
        const int top = tile.top + first_row, length = a.dense_channels / PARTS;
        ROLLED for (int term = 0; term < TERMS; term++) {
            const Element *start = a.dense_x + (long long)top * a.dense_channels + row_part(term) * length;
            ROLLED_AT_LEAST_ONCE (k, length, PANEL) {
                const Box box(a, start + k, a.dense_channels, share, a.rows - top, length - k);
                fill_stage(box.at[2] + box.at[3],
                           [&](char *to) { tma_multicast<CLUSTER_BLOCKS>(to, map, box.at, ring.full()); });
            }
        }
    }

    // The first output pixel of the block's share.
    struct Pixel {
        int sample, y, x;
    };

    DEVICE Pixel first_pixel(const Tile &tile) const {
        int sample = tile.top + first_row;
        const int x = (REACH ? a.line_rows : a.out_width).divmod(sample), y = a.out_height.divmod(sample);
        return {sample, y, x};
    }

    // The channels at one tap of the windows, the first of which has its corner at `first`.
    DEVICE void load_tap(const TensorMap &map, int channels, const Pixel &first, int y, int x) {
        ROLLED_AT_LEAST_ONCE (k, channels, PANEL)
            fill_stage(first.x + first.y + first.sample, [&](char *to) {
                tma_load_windows<CLUSTER_BLOCKS>(to, map, {k, first.x, first.y, first.sample}, x, y, ring.full());
            });
    }

    DEVICE void load_residual(const TensorMap &map, const Tile &tile) {
        const int top = result_row(a, tile.top);
        ROLLED for (int first = 0; first < a.tiling.columns; first += RESIDUAL_COLUMNS, ring.advance()) {
            const Residual *corner = a.residual + (long long)top * a.dense_columns + tile.left + first;
            const Box box(a, corner, a.dense_columns, a.tiling.rows, a.rows - top, maximum(tile.columns - first, 0));
            ring.wait_until_empty();
            if (elect_one()) {
                tma_load(ring.rows(), map, box.at, ring.full());
                mbarrier_arrive_expecting(ring.full(), a.tiling.rows * ROW_BYTES);
            }
        }
    }

   private:
    // The first load waits for the previous kernel, but only once its `coordinates` have been worked out.
    template <class Load>
    DEVICE void fill_stage(int coordinates, Load load) {
        compute_now(coordinates);
        ring.wait_until_empty();
        launch.wait_for_inputs();
        if (elect_one()) {
            load(ring.rows() + first_row * ROW_BYTES);
            mbarrier_arrive_expecting(ring.full(), (a.tiling.rows + HALO_ROWS) * ROW_BYTES);
        }
        ring.advance();
    }
};

DEVICE void load_rows(const Args &a, const TensorMaps &maps, DependentLaunch &launch) {
    const int height = a.tiling.rows / GROUP_ROWS - 1;
    if (!IS_POINTWISE) acquire_tensor_map(*a.image_map);
    if (HAS_SHORTCUT) acquire_tensor_map(*a.shortcut_map);
    prefetch_tensor_map(IS_POINTWISE ? maps.x[height] : *a.image_map);
    if (HAS_SHORTCUT) prefetch_tensor_map(*a.shortcut_map);
    if (HAS_RESIDUAL) prefetch_tensor_map(maps.residual[height]);
    RowLoader loader(a, launch);
    EACH_CLUSTER_TILE (index) {
        const Tile tile(a, index);
        const auto [sample, y, x] = loader.first_pixel(tile);
        if constexpr (IS_POINTWISE)
            loader.load_matrix(maps.x[height], tile);
        else
            ROLLED for (int tap = 0; tap < WINDOW_Y * WINDOW_X; tap += SHARED_TAPS) loader.load_tap(
                *a.image_map, a.dense_channels, {sample, y * a.stride_y - a.pad_y, x * a.stride_x - a.pad_x},
                tap / WINDOW_X * DILATION_Y, tap % WINDOW_X * DILATION_X);
        if constexpr (HAS_SHORTCUT)
            loader.load_tap(*a.shortcut_map, a.shortcut_channels,
                            {sample, y * a.shortcut_stride_y, x * a.shortcut_stride_x}, 0, 0);
        if constexpr (HAS_RESIDUAL) loader.load_residual(maps.residual[height], tile);
    }
}

DEVICE void load_term(const Args &a, const TensorMap &map, const Tile &tile, int first_panel, Ring &ring) {
    const long long panel_size = (long long)a.dense_columns * PANEL;
    const int tap_panels = ceil_div(a.dense_channels, PANEL);
    const Element *corner = a.weights_by_tap + first_panel * panel_size + tile.left * PANEL;
    int end_of_tap = tap_panels;
    ROLLED_AT_LEAST_ONCE (step, a.steps, 1) {
        ring.wait_until_empty();
        if (elect_one()) {
            UNROLLED_FOR (tap, SHARED_TAPS) {
                const Box box(a, corner + tap * tap_panels * panel_size, PANEL, a.tiling.columns, tile.columns, PANEL);
                tma_load(ring.weights() + tap * a.tiling.columns * ROW_BYTES, map, box.at, ring.full());
            }
            mbarrier_arrive_expecting(ring.full(), SHARED_TAPS * a.tiling.columns * ROW_BYTES);
        }
        ring.advance();
        corner += panel_size;
        if (step + 1 == end_of_tap && SHARED_TAPS > 1) {
            corner += (SHARED_TAPS - 1) * tap_panels * panel_size;
            end_of_tap += tap_panels;
        }
    }
}

DEVICE void load_weights(const Args &a, const TensorMaps &maps, DependentLaunch &launch) {
    const TensorMap &map = maps.weights[widths_below(a.tiling.columns)];
    prefetch_tensor_map(map);
    if (!HAS_CONSTANT_WEIGHTS) launch.wait_for_inputs();
    Ring ring(a);
    EACH_CLUSTER_TILE (index) {
        const Tile tile(a, index);
        ROLLED for (int term = 0; term < TERMS; term++) load_term(a, map, tile, weight_part(term) * a.steps, ring);
        ROLLED for (int done = 0; HAS_RESIDUAL && done < a.tiling.columns; done += RESIDUAL_COLUMNS, ring.advance()) {
            ring.wait_until_empty();
            if (elect_one()) mbarrier_arrive_expecting(ring.full(), 0);
        }
    }
    // The block must not exit while its neighbour may still arrive at its barriers.
    ROLLED for (int i = 0; CLUSTER_BLOCKS > 1 && i < a.tiling.stages; i++, ring.advance()) ring.wait_until_empty();
}
