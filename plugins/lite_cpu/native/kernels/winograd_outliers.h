// Winograd's transforms mix all 36 pixels of a patch. So every output of a tile gets the rounding error of the largest,
// and any NaN or infinity. Where that would be visible, the tile is computed again by direct convolution.

enum {
    TILE_PIXELS = WINOGRAD_TILE * WINOGRAD_TILE,
    TILE_ROW = MAX_PANEL_VECTORS * LANES,
    MOST_CONTRAST = 16,  // the most by which a tile's RMS output may exceed that of its smallest pixel
};

// One panel of channels of one tile, before the bias.
typedef struct {
    Int top, left;      // from the band's first pixel
    Int height, width;  // less than a whole tile where it overhangs the output
    float (*sums)[TILE_ROW];
} OutputTile;

// The input rows under a tile, or NULL for padding.
ALWAYS_INLINE void find_patch_rows(const Band *band, Int tile_top, const float **rows) {
    const Window *window = &band->stage->rows;
    // The last tile may overhang the output. Rows that only the overhang needs might not exist yet.
    Int top = band->rows.begin + tile_top - window->pad_before;
    Int end = min_int(window->size, window_reach(window, band->rows).end);
    for (Int y = 0; y < WINOGRAD_PATCH; y++) rows[y] = top + y >= 0 && top + y < end ? row_at(&band->x, top + y) : NULL;
}

// This checks outputs rather than inputs, because the weights decide how much each input channel matters. Zero weights
// may hide an outlier from every output, so `squares` adds products that depend on the whole patch.
ALWAYS_INLINE bool is_accurate(const OutputTile *tile, Int vectors, Vec squares) {
    Vec pixels[TILE_PIXELS], totals[WINOGRAD_TILE] = {squares};
    UNROLLED_FOR (i, TILE_PIXELS) pixels[i] = load(tile->sums[i]) * load(tile->sums[i]);
    for (Int column = LANES; column < vectors * LANES; column += LANES) {
        UNROLLED_FOR (i, TILE_PIXELS) {
            Vec sum = load(tile->sums[i] + column);
            pixels[i] = multiply_add(sum, sum, pixels[i]);
        }
    }
    UNROLLED_FOR (i, TILE_PIXELS) totals[i % WINOGRAD_TILE] += pixels[i];
    float total = sum_lanes((totals[0] + totals[1]) + (totals[2] + totals[3]));
    if (!(total < INFINITY)) return false;
    Vec least = splat(total * (1.0f / (TILE_PIXELS * LANES * MOST_CONTRAST * MOST_CONTRAST)));
    UNROLLED_FOR (i, TILE_PIXELS) {
        if (__builtin_expect(any_lane(pixels[i] >= least), 1)) continue;
        if (i / WINOGRAD_TILE < tile->height && i % WINOGRAD_TILE < tile->width) return false;
    }
    return true;
}

// The phases of a transposed convolution read different parts of a window. So an output pixel may be correctly huge in
// some channels and inaccurate in the others. For such a layer, the inputs are checked too.
NEVER_INLINE bool is_patch_balanced(const Band *band, OutputTile tile) {
    const Stage *stage = band->stage;
    const Int channels = stage->channels, left = tile.left - stage->columns.pad_before;
    const float *rows[WINOGRAD_PATCH];
    find_patch_rows(band, tile.top, rows);
    float total = 0, least = INFINITY;
    for (Int y = 0; y < WINOGRAD_PATCH; y++) {
        for (Int x = max_int(0, left); rows[y] && x < min_int(stage->columns.size, left + WINOGRAD_PATCH); x++) {
            Vec squares = splat(0);
            FOR_VECTORS(i, active, channels, {
                Vec value = load_masked(rows[y] + x * channels + i, active);
                squares = multiply_add(value, value, squares);
            });
            float size = sum_lanes(squares);
            total += size;
            least = size < least ? size : least;
        }
    }
    return total < INFINITY && total / (WINOGRAD_POINTS * MOST_CONTRAST * MOST_CONTRAST) <= least;
}

// `patch` is room for 36 input pixels.
NEVER_INLINE void sum_tile_directly(const Band *band, OutputTile tile, Int panel, float *patch) {
    const Stage *stage = band->stage;
    const Int channels = stage->channels, left = tile.left - stage->columns.pad_before;
    const float *rows[WINOGRAD_PATCH];
    find_patch_rows(band, tile.top, rows);
    for (Int pixel = 0; pixel < WINOGRAD_POINTS; pixel++) {
        const float *row = rows[pixel / WINOGRAD_PATCH];
        Int x = left + pixel % WINOGRAD_PATCH;
        if (row && x >= 0 && x < stage->columns.size) {
            copy_floats(patch + pixel * channels, row + x * channels, channels);
        } else {
            fill_floats(patch + pixel * channels, 0, channels);
        }
    }
    Int windows[TILE_PIXELS], taps[3] = {0, WINOGRAD_PATCH * channels, 2 * WINOGRAD_PATCH * channels};
    for (Int i = 0; i < TILE_PIXELS; i++)
        windows[i] = (i / WINOGRAD_TILE * WINOGRAD_PATCH + i % WINOGRAD_TILE) * channels;
    Gemm gemm = {.a = {.data = patch, .row_offsets = windows, .tap_offsets = taps, .taps = 3, .depth = 3 * channels},
                 .b = stage->weight,
                 .c = tile.sums[0] - first_channel_of(stage, panel),
                 .rows = tile.height * WINOGRAD_TILE,
                 .columns = stage->out_channels,
                 .c_stride = TILE_ROW,
                 .panels = {panel, panel + 1},
                 .epilogue = &NO_EPILOGUE,
                 .is_paired = stage->layer->is_paired};
    if (stage->layer->has_half_panels) {
        gemm.b += panel * packed_floats(9 * channels, HALF_PANEL);
        gemm.c = tile.sums[0], gemm.columns = HALF_PANEL, gemm.panels = (Range){0, 1};
    }
    multiply_group(&gemm, stage, 0);
}
