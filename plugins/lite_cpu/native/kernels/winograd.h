// 3x3 convolution by Winograd's F(4x4, 3x3): 36 products a tile instead of 144.

// Transform `count` floats of each of the nine taps of a packed panel. A half panel may become half of a whole one.
static void transform_panel(float *target, Int point_stride, const float *taps, Int tap_stride, Int count,
                            bool becomes_half) {
    for (Int i = 0; i < count; i += LANES) {
        const float *source = taps + i;
        Vec half[WINOGRAD_PATCH][3], line[WINOGRAD_PATCH];
        UNROLLED_FOR (x, 3) {
            UNROLLED_FOR (y, 3) line[y] = load(source + (y * 3 + x) * tap_stride);
            transform_weights(line, &half[0][0] + x, 3);
        }
        float *point = target + i + (becomes_half ? i & -HALF_PANEL : 0);
        UNROLLED_FOR (y, WINOGRAD_PATCH) {
            transform_weights(half[y], line, 1);
            UNROLLED_FOR (x, WINOGRAD_PATCH) {
                store(point, line[x]);

                point += point_stride;
                KEEP_IN_REGISTER(point);
            }
        }
    }
}

static void run_winograd_weights(const Call *call, const void *command) {
    const WinogradWeights *weights = command;
    for (Int index = 0; index < panel_count(weights->out_channels); index++) {
        Panel panel = panel_at(weights->out_channels, index);
        Int start = panel.column * weights->channels, size = weights->channels * panel.vectors * LANES;
        transform_panel(floats_at(call, weights->out) + start * WINOGRAD_POINTS, size,
                        floats_at(call, weights->packed) + start * 9, size, size, false);
    }
}

// Some consecutive tiles of a band, and their values at each of the 36 points as matrices with one row a tile. The
// inputs have 36 such matrices for each slice of `depth` channels, so that the GEMMs read them in the order of memory.
typedef struct {
    const Band *band;
    Int first_column, tiles_across;
    Range tiles;
    float *inputs, *products, *weights, *patch;
    Int depth, input_point, product_point;
    bool has_few_tiles;
} TileBlock;

ALWAYS_INLINE Int tile_left(const TileBlock *block, Int tile) {
    return (block->first_column + tile % block->tiles_across) * WINOGRAD_TILE;
}

ALWAYS_INLINE void transform_patch(const TileBlock *block, const float *const *rows, Int left, float *target,
                                   const bool is_edge) {
    const Stage *stage = block->band->stage;
    const Int channels = stage->channels, point_stride = block->input_point;
    for (Int channel = 0, in_slice = 0; channel < channels; channel += LANES, in_slice += LANES) {
        if (in_slice == block->depth) in_slice = 0, target += WINOGRAD_POINTS * point_stride;
        LaneMask active = first_lanes(min_int(LANES, channels - channel));
        Vec half[WINOGRAD_PATCH][WINOGRAD_PATCH], line[WINOGRAD_PATCH];
        Int offset = left * channels + channel;
        UNROLLED_FOR (x, WINOGRAD_PATCH) {
            bool is_inside = (uint64_t)(left + x) < (uint64_t)stage->columns.size;
            UNROLLED_FOR (y, WINOGRAD_PATCH) {
                if (!is_edge) {
                    line[y] = load(rows[y] + offset);
                } else {
                    line[y] = is_inside && rows[y] ? load_masked(rows[y] + offset, active) : splat(0);
                }
            }
            transform_inputs(line, &half[0][0] + x, WINOGRAD_PATCH);
            offset += channels;
            KEEP_IN_REGISTER(offset);
        }
        float *point = target + in_slice;
        UNROLLED_FOR (y, WINOGRAD_PATCH) {
            transform_inputs(half[y], line, 1);
            UNROLLED_FOR (x, WINOGRAD_PATCH) {
                store(point, line[x]);

                point += point_stride;
                KEEP_IN_REGISTER(point);
            }
        }
    }
}

NEVER_INLINE void transform_block_inputs(const TileBlock *block) {
    const Band *band = block->band;
    const Stage *stage = band->stage;
    for (Int tile = block->tiles.begin; tile < block->tiles.end; tile++) {
        Int left = tile_left(block, tile) - stage->columns.pad_before;
        const float *rows[WINOGRAD_PATCH];
        find_patch_rows(band, tile / block->tiles_across * WINOGRAD_TILE, rows);
        float *target = block->inputs + (tile - block->tiles.begin) * block->depth;
        bool is_inside =
            rows[0] && rows[WINOGRAD_PATCH - 1] && left >= 0 && left + WINOGRAD_PATCH <= stage->columns.size;
        if (is_inside && stage->channels % LANES == 0) {
            transform_patch(block, rows, left, target, false);
        } else {
            transform_patch(block, rows, left, target, true);
        }
    }
}

// A slice of the channels in the packed panel that starts at `column`. The slice after the last is the next panel's.
ALWAYS_INLINE const float *slice_taps(const Stage *stage, Int column, Int width, Int channel) {
    if (channel >= stage->channels) column += width, channel = 0;
    return stage->weight + column * stage->channels * 9 + channel * width;
}

static void multiply_few_tiles(const TileBlock *block, Panel panel) {
    const Stage *stage = block->band->stage;
    const Int width = panel.vectors * LANES, channels = stage->channels;
    PointRow top = {.tap_stride = channels * width,
                    .channel_stride = width,
                    .inputs = block->inputs,
                    .input_point = block->input_point,
                    .product_point = block->product_point,
                    .product_stride = width};
    for (Int k = 0; k < channels; k += SHALLOW_DEPTH, top.inputs += WINOGRAD_POINTS * block->input_point) {
        top.depth = min_int(SHALLOW_DEPTH, channels - k);
        // Sum as `multiply_points` would, which takes so few transformed weights in one slice.
        top.continues_sums = k && stage->transformed_weight;
        top.adds_to_products = k && !stage->transformed_weight;
        for (Int column = 0; column < width; column += LANES) {
            top.weights = slice_taps(stage, panel.column, width, k) + column;
            top.products = block->products + column;
            top.ahead = slice_taps(stage, panel.column, width, k + top.depth) + column * top.depth;
            multiply_point_rows(top, range_size(block->tiles), block->weights);
        }
    }
}

// Wide layers have no transformed copy of their weights: making a slice of it in cache costs less than reading four
// times the bytes from memory. `panel` may be two half panels.
static void multiply_points(const TileBlock *block, Panel panel) {
    const Stage *stage = block->band->stage;
    const Int width = panel.vectors * LANES, packed_width = stage->layer->has_half_panels ? HALF_PANEL : width;
    const Int channels = stage->channels, tap_stride = channels * packed_width, halves = width / packed_width;
    MicrokernelArgs args = {.c_stride = width,
                            .last_lanes = LANES,
                            .pairs = pair_vectors(stage->layer->is_paired, stage->out_channels),
                            .epilogue = &NO_EPILOGUE};
    const float *inputs = block->inputs;
    for (Int k = 0; k < channels; k += block->depth) {
        const Int depth = min_int(block->depth, channels - k), slice = depth * width;
        const float *weights = block->weights;
        Int point_stride = slice + CACHE_LINE / FLOAT_BYTES;
        if (stage->transformed_weight) {
            weights = stage->transformed_weight + panel.column * channels * WINOGRAD_POINTS + k * width;
            point_stride = tap_stride;
        } else {
            for (Int column = 0; column < width; column += packed_width)
                transform_panel(block->weights + column, point_stride,
                                slice_taps(stage, panel.column + column, packed_width, k), tap_stride, slice / halves,
                                halves > 1);
        }
        // The taps of two half panels follow each other, so each point prefetches a quarter of one tap, or a half.
        const bool is_last = k + depth == channels;
        const float *next_taps = is_last ? slice_taps(stage, panel.column + width, packed_width, 0)
                                         : slice_taps(stage, panel.column, packed_width, k + depth);
        const Int share_bits = 3 - halves;
        args.adds_to_c = k > 0;
        for (Int point = 0; point < WINOGRAD_POINTS; point++, inputs += block->input_point) {
            args.a = plain_matrix(inputs, block->depth, depth);
            args.b = weights + point * point_stride;
            args.c = block->products + point * block->product_point;
            const Int tap = point >> share_bits, share = point - (tap << share_bits);
            const Stream next = stage->transformed_weight
                                    ? stream_of(args.b + point_stride, slice)
                                    : stream_of(next_taps + tap * tap_stride + share * slice / 4, slice / 4);
            run_microkernel(&args, range_size(block->tiles), panel.vectors, next, block->band->prefetcher);
        }
    }
}

// The output transform, for one vector of a tile's channels. For `is_accurate`, it returns the sum of the squares of
// five products that together depend on the inside of the patch and on its four sides. Corners need no check, since
// each affects only the one output that depends on it.
ALWAYS_INLINE Vec transform_tile(const OutputTile *tile, Int column, const float *point, Int point_stride) {
    Vec half[WINOGRAD_TILE][WINOGRAD_PATCH], line[WINOGRAD_PATCH], squares = splat(0);
    UNROLLED_FOR (x, WINOGRAD_PATCH) {
        UNROLLED_FOR (y, WINOGRAD_PATCH) {
            line[y] = load(point + y * WINOGRAD_PATCH * point_stride);
            int other = x == 1 ? y : y == 1 ? x : -1;
            if (other == 0 || other == 1 || other == WINOGRAD_PATCH - 1)
                squares = multiply_add(line[y], line[y], squares);
        }
        transform_products(line, &half[0][0] + x, WINOGRAD_PATCH);
        point += point_stride;
        KEEP_IN_REGISTER(point);
    }
    UNROLLED_FOR (y, WINOGRAD_TILE) {
        transform_products(half[y], line, 1);
        UNROLLED_FOR (x, WINOGRAD_TILE) store(tile->sums[y * WINOGRAD_TILE + x] + column, line[x]);
    }
    return squares * (SCALE_P * SCALE_P * (SCALE_0 * SCALE_0 + SCALE_P * SCALE_P) / 2);  // roughly as scaled
}

ALWAYS_INLINE void finish_output_tile(const Band *band, const OutputTile *tile, Panel panel, const Epilogue *epilogue) {
    const Int channels = band->stage->out_channels, width = band->stage->columns.out_size;
    for (Int column = 0; column < panel.vectors * LANES; column += LANES) {
        Int channel = panel.column + column;
        LaneMask active = first_lanes(min_int(LANES, channels - channel));
        Vec line[WINOGRAD_TILE], bias;
        start_tile(&bias, 1, 1, active, epilogue->bias, channel);
        for (Int y = 0; y < tile->height; y++) {
            UNROLLED_FOR (x, WINOGRAD_TILE) line[x] = load(tile->sums[y * WINOGRAD_TILE + x] + column) + bias;
            finish_tile(line, WINOGRAD_TILE, 1, active, tile->width, epilogue, channel, band->out,
                        ((tile->top + y) * width + tile->left) * channels + channel, channels);
        }
    }
}

// `products` are those of the first tile's `columns`, which are one packed panel.
NEVER_INLINE void transform_block_products(const TileBlock *block, Int panel_index, Panel columns,
                                           const float *products, Int stride) {
    const Band *band = block->band;
    const Stage *stage = band->stage;
    const Epilogue epilogue = epilogue_from(&stage->epilogue, band_first_pixel(band) * stage->out_channels, 0);
    _Alignas(CACHE_LINE) float sums[TILE_PIXELS][TILE_ROW];
    for (Int index = block->tiles.begin; index < block->tiles.end; index++, products += stride) {
        Int top = index / block->tiles_across * WINOGRAD_TILE, left = tile_left(block, index);
        const OutputTile tile = {top, left, min_int(WINOGRAD_TILE, range_size(band->rows) - top),
                                 min_int(WINOGRAD_TILE, stage->columns.out_size - left), sums};
        Vec squares = splat(0);
        for (Int column = 0; column < columns.vectors * LANES; column += LANES)
            squares += transform_tile(&tile, column, products + column, block->product_point);
        if (!is_accurate(&tile, columns.vectors, squares) || (is_sparse(stage) && !is_patch_balanced(band, tile)))
            sum_tile_directly(band, tile, panel_index, block->patch);
        finish_output_tile(band, &tile, columns, &epilogue);
    }
}

// Compute the block's tiles for the panel `first`, or for two half panels if the GEMM can take them. Returns how many.
static Int compute_panel(const TileBlock *block, Int first) {
    const Stage *stage = block->band->stage;
    const bool is_half = stage->layer->has_half_panels;
    const Panel panel =
        is_half ? (Panel){first * HALF_PANEL, HALF_PANEL / LANES} : panel_at(stage->out_channels, first);
    const Int count = is_half && !block->has_few_tiles && first + 1 < block->band->channel_blocks.end ? 2 : 1;
    (block->has_few_tiles ? multiply_few_tiles : multiply_points)(block, (Panel){panel.column, count * panel.vectors});
    // Each half is checked by itself, so that the result does not depend on how threads share them.
    for (Int i = 0, width = panel.vectors * LANES; i < count; i++)
        transform_block_products(block, first + i, (Panel){panel.column + i * width, panel.vectors},
                                 block->products + i * width, count * width);
    return count;
}

// Run the chain on the block's columns of some of the band's rows.
static void finish_tile_rows(const TileBlock *block, Range rows, Workspace *workspace) {
    const Band *band = block->band;
    const Int width = band->stage->columns.out_size, left = tile_left(block, 0);
    const Int right = min_int(width, left + block->tiles_across * WINOGRAD_TILE);
    const Int step = right - left == width ? range_size(rows) : 1;
    const Range channels = {first_channel_of(band->stage, band->channel_blocks.begin),
                            first_channel_of(band->stage, band->channel_blocks.end)};
    for (Int y = rows.begin; y < rows.end; y += step)
        finish_pixels(band, (Range){y * width + left, (y + step - 1) * width + right}, channels, workspace);
}

// Weights that must be fetched or transformed for each block call for larger blocks.
static Int most_block_tiles(const Stage *stage) {
    const bool weights_stay = reads_transformed_weight(stage) && stage->weight_bytes <= cache_sizes.level2 / 2;
    const Int widest = panel_at(stage->out_channels, 0).vectors * LANES;
    const Int tile_bytes = WINOGRAD_POINTS * (round_up(stage->channels, LANES) + widest) * FLOAT_BYTES;
    return weights_stay ? clamp_int(cache_sizes.level2 / 4 / tile_bytes, 8, 48) : 56;
}

static void f32_winograd(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Int width = stage->columns.out_size, skew = CACHE_LINE / FLOAT_BYTES;
    const Int widest = panel_at(stage->out_channels, 0).vectors * LANES;
    const Range own = band->tile_columns.end ? band->tile_columns : (Range){0, ceil_div(width, WINOGRAD_TILE)};
    TileBlock block = {band, own.begin, range_size(own)};
    Int tiles = ceil_div(range_size(band->rows), WINOGRAD_TILE) * block.tiles_across;
    block.has_few_tiles = stage->transformed_weight ? stage->skips_transformed_weight : are_few_tiles(stage, tiles);
    const bool reads_transformed = reads_transformed_weight(stage);
    block.depth =
        reads_transformed ? round_up(even_slice(stage->channels, DEEPEST_TRANSFORMED_SLICE), LANES) : SHALLOW_DEPTH;

    Int step = min_int(tiles, round_up(even_slice(tiles, most_block_tiles(stage)), TILE_ROWS(widest / LANES)));
    block.input_point = (step * block.depth) | skew;  // an odd number of lines, to spread over the cache's sets
    block.product_point = (step * widest) | skew;
    const Int input_matrices = ceil_div(stage->channels, block.depth) * WINOGRAD_POINTS;
    Int weight_floats = reads_transformed ? 0 : block.depth * widest + skew;
    block.inputs = take(stage->call, workspace, input_matrices * block.input_point * FLOAT_BYTES);
    block.products = take(stage->call, workspace, WINOGRAD_POINTS * block.product_point * FLOAT_BYTES);
    block.weights = take(stage->call, workspace, WINOGRAD_POINTS * weight_floats * FLOAT_BYTES);
    block.patch = take(stage->call, workspace, WINOGRAD_POINTS * stage->channels * FLOAT_BYTES);
    if (!block.inputs || !block.products || !block.weights || !block.patch) return;

    Int finished = 0;
    for (Int tile = 0; tile < tiles; tile += step) {
        block.tiles = (Range){tile, min_int(tiles, tile + step)};
        transform_block_inputs(&block);
        for (Int index = band->channel_blocks.begin; index < band->channel_blocks.end;)
            index += compute_panel(&block, index);
        Int complete = min_int(range_size(band->rows), block.tiles.end / block.tiles_across * WINOGRAD_TILE);
        finish_tile_rows(&block, (Range){finished, complete}, workspace);
        finished = complete;
    }
}
