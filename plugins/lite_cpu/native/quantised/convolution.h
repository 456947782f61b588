// Convolutions and products on the byte GEMM. Each output pixel is a row of A.

enum { SHALLOW_DEPTH = 512 };

// What the products of one band share.
typedef struct {
    ByteEpilogue epilogue;
    const ByteGemm *gemm;
    ByteWeights weights;
    Int block;         // how many rows of A are multiplied at once
    Int strip_panels;  // and by how many panels, before the epilogue. With shallow weights, they fill a line of output
    int32_t *sums;
    int32_t *row_sums;  // NULL unless the weights have zero points
    ByteStaging staging;
} BandProducts;

// The rows of A for some consecutive pixels of a band. Of every `pitch` rows, only the first `width` are pixels.
typedef struct {
    const uint8_t *data;
    Int rows, stride;
    const Int *row_offsets, *tap_offsets;
    Int first_pixel, width, pitch;
    const uint8_t *tail;  // the rows from `tail_row` on are read from this copy instead
    Int tail_row;
} PixelRows;

// A window's row is one run of bytes if its pixels lie next to each other.
ALWAYS_INLINE bool columns_touch(const Stage *stage) {
    return stage->columns.dilation == 1 && stage->layer->groups == 1;
}

// How many pixels to multiply by all the panels before moving on to the next ones.
static Int pixels_per_pass(const Stage *stage) {
    if (stage->weight_bytes <= cache_sizes.level1 / 2) return 384;
    Int pixel_bytes = stage->channels + stage->out_channels * stage->out_element_bytes;
    return max_int(192, cache_sizes.level2 / 4 / pixel_bytes / 96 * 96);
}

// A channel block is one panel of one group.
static Int first_channel_of(const Stage *stage, const ByteGemm *gemm, Int channel_block) {
    Int columns = stage->out_channels / stage->layer->groups,
        panels = stage->channel_block_count / stage->layer->groups;
    return channel_block / panels * columns + channel_block % panels * gemm->panel_columns;
}

// Returns false if memory has run out.
static bool prepare_products(BandProducts *products, const Band *band, Int most_rows, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Call *call = stage->call;
    const IntegerLayer *layer = &stage->layer->integers;
    const ByteGemm *gemm = products->gemm = BYTE_GEMMS[layer->gemm];
    const Int groups = stage->layer->groups, run = columns_touch(stage) ? stage->columns.kernel : 1;
    const Int taps = stage->rows.kernel * stage->columns.kernel / run,
              depth = padded_byte_depth(gemm, run * stage->channels / groups);
    products->weights = (ByteWeights){(const int8_t *)stage->weight, pointer_at(call, layer->summaries),
                                      stage->out_channels / groups, taps, depth};
    // A GEMM on vectors takes deep weights a slice at a time, and more rows make up for fetching each.
    products->block = round_up(taps * depth > SHALLOW_DEPTH && gemm->row_granule == 1 ? 96 : 48, gemm->tile_rows);
    // One that stages A also copies the weights for each block, so its blocks are as few and as even as can be.
    if (gemm->staged_bytes) products->block = round_up(even_slice(most_rows, STAGED_ROWS), gemm->tile_rows);
    products->strip_panels = taps * depth <= SHALLOW_DEPTH ? ceil_div(CACHE_LINE, gemm->panel_columns) : 1;
    Int sum_count = round_up(products->block, gemm->row_granule) * products->strip_panels * gemm->panel_columns;
    bool has_zero_points = pointer_at(call, layer->ones);
    products->sums = take(call, workspace, (sum_count + LANES + has_zero_points * most_rows) * sizeof(int32_t));
    if (!products->sums) return false;
    products->row_sums = has_zero_points ? products->sums + sum_count + LANES : NULL;
    ByteStaging *staging = &products->staging;
    *staging = plan_staging(gemm, &products->weights, most_rows, products->block, range_size(band->channel_blocks));
    if (staging->bytes && !(staging->memory = take(call, workspace, staging->bytes))) return false;
    Range channels = {first_channel_of(stage, gemm, band->channel_blocks.begin),
                      first_channel_of(stage, gemm, band->channel_blocks.end)};
    return prepare_byte_epilogue(&products->epilogue, band, channels, workspace);
}

// The product of one block of A's rows, for the caller to choose the weights of.
ALWAYS_INLINE ByteProduct block_product(const BandProducts *products, const PixelRows *a, Int row, Int group) {
    const Stage *stage = products->epilogue.band->stage;
    const uint8_t *data = a->row_offsets      ? a->data
                          : row < a->tail_row ? a->data + row * a->stride
                                              : a->tail + (row - a->tail_row) * a->stride;
    return (ByteProduct){.a = group ? data + group * (stage->channels / stage->layer->groups) : data,
                         .rows = min_int(products->block, a->rows - row),
                         .row_stride = a->stride,
                         .row_offsets = a->row_offsets ? a->row_offsets + row : NULL,
                         .tap_offsets = a->tap_offsets,
                         .zero_point = zero_point_of(stage->call, stage->layer->integers.input),
                         .b = products->weights,
                         .sums = products->sums,
                         .sums_stride = products->strip_panels * products->gemm->panel_columns};
}

static void sum_rows(const BandProducts *products, const PixelRows *a, Int group) {
    const Stage *stage = products->epilogue.band->stage;
    for (Int row = 0; row < a->rows; row += products->block) {
        ByteProduct product = block_product(products, a, row, group);
        product.b = (ByteWeights){pointer_at(stage->call, stage->layer->integers.ones), NULL, 1, product.b.taps,
                                  product.b.depth};
        product.staged = products->staging.memory;
        products->gemm->multiply(&product);
        for (Int i = 0; i < product.rows; i++) products->row_sums[row + i] = product.sums[i * product.sums_stride];
    }
}

static void subtract_zero_points(const Stage *stage, const ByteProduct *product, const int32_t *row_sums,
                                 Range channels) {
    const float *zero_points = floats_at(stage->call, stage->layer->integers.weight_zero_points) + channels.begin;
    const Int rows = product->rows, stride = product->sums_stride;
    FOR_VECTORS(column, active, range_size(channels), {
        const UnsignedBits zero_point = (UnsignedBits)load_masked(zero_points + column, active);
        int32_t *sums = product->sums + column;
        for (Int row = 0; row < rows; row++, sums += stride)
            store_integers(sums, (Bits)((UnsignedBits)load_integers(sums) - zero_point * (uint32_t)row_sums[row]));
    });
}

// Write the pixels among a product's rows, which start at this row of A.
ALWAYS_INLINE void finish_product(const BandProducts *products, const PixelRows *a, const ByteProduct *product, Int row,
                                  Range channels) {
    if (a->width == a->pitch) {
        Range pixels = {a->first_pixel + row, a->first_pixel + row + product->rows};
        finish_sums(&products->epilogue, product->sums, product->sums_stride, pixels, channels);
        return;
    }
    for (Int y = row / a->pitch; y * a->pitch < row + product->rows; y++) {
        Int begin = max_int(row, y * a->pitch), end = min_int(row + product->rows, y * a->pitch + a->width);
        Int shift = a->first_pixel - y * (a->pitch - a->width);
        if (begin < end)
            finish_sums(&products->epilogue, product->sums + (begin - row) * product->sums_stride, product->sums_stride,
                        (Range){begin + shift, end + shift}, channels);
    }
}

// Multiply all of A by a few panels, while the next ones are prefetched.
static void multiply_panels(const BandProducts *products, const PixelRows *a, Int group, Range panels, bool is_last) {
    const ByteEpilogue *epilogue = &products->epilogue;
    const Stage *stage = epilogue->band->stage;
    const ByteGemm *gemm = products->gemm;
    const ByteWeights *b = &products->weights;
    const Range channels = {group * b->columns + panels.begin * gemm->panel_columns,
                            group * b->columns + min_int(b->columns, panels.end * gemm->panel_columns)};
    const Int bytes = round_up(range_size(channels), gemm->column_granule) * b->taps * b->depth;
    const bool prefetches = !is_last && stage->weight_bytes > cache_sizes.level1;
    const Int calls = ceil_div(a->rows, products->block) * range_size(panels);
    const Int first_panel =
        max_int(0, epilogue->band->channel_blocks.begin - group * byte_panel_count(gemm, b->columns));
    const Int share = prefetches ? round_up(bytes / calls, CACHE_LINE) : 0;
    uintptr_t next = (uintptr_t)byte_panel_at(gemm, b, group, panels.begin) + bytes;
    for (Int row = 0; row < a->rows; row += products->block) {
        ByteProduct product = block_product(products, a, row, group);
        product.matrix = group, product.prefetch_bytes = share;
        for (product.panel = panels.begin; product.panel < panels.end; product.panel++, next += share) {
            product.sums = products->sums + (product.panel - panels.begin) * gemm->panel_columns;
            const Int channel = group * b->columns + product.panel * gemm->panel_columns;
            if (epilogue->starts) product.starts = epilogue->starts + channel - epilogue->channels.begin;
            product.prefetch = (const void *)next;
            use_staging(&product, &products->staging, row / products->block, product.panel == first_panel);
            gemm->multiply(&product);
        }
        product.sums = products->sums;
        if (products->row_sums) subtract_zero_points(stage, &product, products->row_sums + row, channels);
        finish_product(products, a, &product, row, channels);
    }
}

static void multiply_pixels(const BandProducts *products, const PixelRows *a, Int pixels, Workspace *workspace) {
    const Band *band = products->epilogue.band;
    const ByteGemm *gemm = products->gemm;
    const Range blocks = band->channel_blocks;
    const Int panels = band->stage->channel_block_count / band->stage->layer->groups;
    if (must_stop(band->stage->call, workspace)) return;
    if (gemm->begin) gemm->begin(&products->weights);
    for (Int index = blocks.begin, count; index < blocks.end; index += count) {
        const Int group = index / panels, panel = index % panels;
        count = min_int(products->strip_panels, min_int(blocks.end - index, panels - panel));
        if (products->row_sums && (index == blocks.begin || panel == 0)) sum_rows(products, a, group);
        multiply_panels(products, a, group, (Range){panel, panel + count},
                        index + count == band->stage->channel_block_count);
    }
    if (gemm->end) gemm->end();
    finish_floats(&products->epilogue, (Range){a->first_pixel, a->first_pixel + pixels}, workspace);
}

static void u8_pointwise(const Band *band, Workspace *workspace) {
    static const Int one_tap[1] = {0};
    const Stage *stage = band->stage;
    const Int channels = stage->channels, pixels = range_size(band->rows) * stage->columns.out_size;
    const Int pass = round_up(even_slice(pixels, pixels_per_pass(stage)), 96);
    BandProducts products;
    if (!prepare_products(&products, band, min_int(pass, pixels), workspace)) return;

    // The GEMM reads whole groups of rows, to its padded depth. Where that would pass the band's end, it reads a copy.
    const Int granule = products.gemm->row_granule, excess = products.weights.depth - channels / stage->layer->groups;
    const Int in_place = max_int(0, pixels - ceil_div(excess, channels)) / granule * granule;
    const uint8_t *x = row_at(&band->x, band->rows.begin);
    for (Int pixel = 0; pixel < pixels; pixel += pass) {
        PixelRows a = {x + pixel * channels, min_int(pass, pixels - pixel), channels, NULL, one_tap, pixel,
                       .tail_row = pass};
        if (pixel + a.rows > in_place) {
            a.tail_row = max_int(0, in_place - pixel) / products.block * products.block;
            uint8_t *tail = take(stage->call, workspace, round_up(a.rows - a.tail_row, granule) * channels + excess);
            if (!tail) return;
            a.tail = memcpy(tail, a.data + a.tail_row * channels, (a.rows - a.tail_row) * channels);
        }
        multiply_pixels(&products, &a, a.rows, workspace);
    }
}

// A copy of the input under some output rows, with the zero point as its padding. The windows lie at one constant
// stride in it, from the end of one row to the start of the next too, as AMX needs. For that, the rows that a vertical
// stride skips between lie in separate planes.
typedef struct {
    uint8_t *data;
    Int planes, plane_bytes, row_bytes;
    Int pitch, window_stride;  // how many windows start in a row, and the bytes between two
    Range columns;
} PaddedImage;

// The rows between the output row's own and the one that this row of its window reads, within that one's plane.
ALWAYS_INLINE Int rows_down(const Window *rows, Int planes, Int tap) {
    return tap / planes * planes * rows->dilation / rows->stride;
}

// A narrow window with a stride reads few of the pixels, so only those are copied.
ALWAYS_INLINE bool skips_columns(const Stage *stage) {
    return stage->columns.kernel == 1 && stage->columns.stride > 1 && !stage->layer->planes;
}

static PaddedImage take_padded_image(const Stage *stage, Int output_rows, const ByteGemm *gemm, Workspace *workspace) {
    const Window *rows = &stage->rows, *columns = &stage->columns;
    PaddedImage image = {.columns = window_reach(columns, (Range){0, columns->out_size})};
    image.planes = rows->dilation == 1 || rows->stride == 1 ? min_int(rows->kernel, rows->stride) : rows->kernel;
    // The padding before a row also serves as that after the row above.
    Int shared = clamp_int(image.columns.end - columns->size, 0, columns->pad_before);
    image.pitch = max_int(columns->out_size, ceil_div(range_size(image.columns) - shared, columns->stride));
    image.window_stride = (skips_columns(stage) ? 1 : columns->stride) * stage->channels;
    image.row_bytes = image.pitch * image.window_stride;
    double plane_bytes = (double)(output_rows + rows_down(rows, image.planes, rows->kernel - 1)) * image.row_bytes +
                         shared * stage->channels + 4 * BYTE_LANES;
    image.plane_bytes = round_up(fmin(plane_bytes, 0x1p40), CACHE_LINE);
    Int excess = gemm->row_granule * image.window_stride + gemm->depth_granule;
    image.data = take(stage->call, workspace,
                      plane_bytes < 0x1p40 ? image.planes * image.plane_bytes + excess : INT64_C(1) << 56);
    return image;
}

ALWAYS_INLINE void fill_bytes(uint8_t *target, uint8_t value, Int count) {
    for (Int i = 0; i < count; i += BYTE_LANES) store_some_bytes(target + i, splat_byte(value), 0, count - i);
}

ALWAYS_INLINE void copy_bytes(uint8_t *target, const uint8_t *source, Int count) {
    Int i = 0;
    for (; i + BYTE_LANES <= count; i += BYTE_LANES)
        store_some_bytes(target + i, load_byte_vector(source + i, BYTE_LANES), 0, BYTE_LANES);
    if (i < count) store_some_bytes(target + i, load_byte_vector(source + i, count - i), 0, count - i);
}

// target[4 * i + j] = sources[j][offset + i], or 0 where sources[j] is NULL. It writes whole groups of four vectors.
ALWAYS_INLINE void interleave_rows(uint8_t *target, const uint8_t *const *sources, Int offset, Int count) {
    const uint8_t *rows[4];
    Bytes x[4];
    UNROLLED_FOR (j, 4) rows[j] = sources[j];
    Int i = 0;
    for (; i + BYTE_LANES <= count; i += BYTE_LANES) {
        UNROLLED_FOR (j, 4) x[j] = rows[j] ? load_byte_vector(rows[j] + offset + i, BYTE_LANES) : splat_byte(0);
        store_interleaved(target + 4 * i, x);
    }
    if (i == count) return;
    UNROLLED_FOR (j, 4) x[j] = rows[j] ? load_byte_vector(rows[j] + offset + i, count - i) : splat_byte(0);
    store_interleaved(target + 4 * i, x);
}

static void pad_row(const Band *band, const PaddedImage *image, Int y, uint8_t *target, uint8_t zero_point) {
    const Stage *stage = band->stage;
    const Int channels = stage->channels, planes = stage->layer->planes, width = stage->columns.size,
              height = stage->rows.size;
    const Int bytes = skips_columns(stage) ? image->row_bytes : range_size(image->columns) * channels;
    if (y < 0 || y >= height) {
        fill_bytes(target, zero_point, bytes);
    } else if (skips_columns(stage)) {
        const uint8_t *row = row_at(&band->x, y);
        for (Int x = image->columns.begin; x < image->columns.end; x += stage->columns.stride, target += channels)
            x < 0 || x >= width ? fill_bytes(target, zero_point, channels)
                                : copy_bytes(target, row + x * channels, channels);
    } else {
        const Int before = min_int(-image->columns.begin * channels, bytes),
                  pixels = clamp_int(image->columns.end, 0, width);
        fill_bytes(target, zero_point, before);
        if (planes) {
            const uint8_t *rows[4] = {0};
            // A spare channel, whose weights are zero, repeats the last: zeros would be outliers to bytes/staging.h.
            UNROLLED_FOR (i, 4) rows[i] = (const uint8_t *)band->x.data + (min_int(i, planes - 1) * height + y) * width;
            interleave_rows(target + before, rows, 0, pixels);
        } else {
            copy_bytes(target + before, row_at(&band->x, y), pixels * channels);
        }
        fill_bytes(target + before + pixels * channels, zero_point, bytes - before - pixels * channels);
    }
}

static void pad_rows(const Band *band, const PaddedImage *image, Range outputs) {
    const Stage *stage = band->stage;
    const Window *rows = &stage->rows;
    const Range reach = window_reach(rows, outputs);
    const uint8_t zero_point = zero_point_of(stage->call, stage->layer->integers.input);
    for (Int plane = 0; plane < image->planes; plane++) {
        uint8_t *target = image->data + plane * image->plane_bytes;
        Int last_tap = plane + (rows->kernel - 1 - plane) / image->planes * image->planes;
        Int count = range_size(outputs) + rows_down(rows, image->planes, last_tap);
        for (Int i = 0, distance = plane * rows->dilation; i < count; i++, distance += rows->stride)
            if (rows->dilation == 1 || is_read(rows, distance, range_size(outputs)))
                pad_row(band, image, reach.begin + distance, target + i * image->row_bytes, zero_point);
    }
}

static void u8_convolution(const Band *band, Workspace *workspace) {
    const Stage *stage = band->stage;
    const Window *rows = &stage->rows, *columns = &stage->columns;
    const ByteGemm *gemm = BYTE_GEMMS[stage->layer->integers.gemm];
    const Int width = columns->out_size;
    const Int step = even_slice(range_size(band->rows),
                                max_int(ceil_div(pixels_per_pass(stage), width), min_int(8, 2 * rows->kernel)));
    const PaddedImage image = take_padded_image(stage, step, gemm, workspace);
    // A GEMM that takes a list of rows is spared the windows between one row's last pixel and the next one's first.
    const bool lists_rows = gemm->row_granule == 1 && image.pitch != width;
    PixelRows a = {image.data, .stride = image.window_stride, .width = width, .pitch = lists_rows ? width : image.pitch,
                   .tail_row = INT64_MAX};
    BandProducts products;
    if (!image.data || !prepare_products(&products, band, step * a.pitch, workspace)) return;
    Int *offsets = take(stage->call, workspace, (products.weights.taps + lists_rows * step * width) * sizeof(Int));
    if (!offsets) return;

    a.tap_offsets = offsets;
    for (Int y = 0; y < rows->kernel; y++) {
        Int start = y % image.planes * image.plane_bytes + rows_down(rows, image.planes, y) * image.row_bytes;
        for (Int x = 0; x < (columns_touch(stage) ? 1 : columns->kernel); x++)
            *offsets++ = start + x * columns->dilation * stage->channels;
    }
    a.row_offsets = lists_rows ? offsets : NULL;
    for (Int y = 0; lists_rows && y < step; y++)
        for (Int x = 0; x < width; x++) *offsets++ = y * image.row_bytes + x * image.window_stride;

    for (Int y = band->rows.begin; y < band->rows.end; y += step) {
        Int count = min_int(step, band->rows.end - y);
        pad_rows(band, &image, (Range){y, y + count});
        a.first_pixel = (y - band->rows.begin) * width;
        a.rows = (count - 1) * a.pitch + width;
        multiply_pixels(&products, &a, count * width, workspace);
    }
}
