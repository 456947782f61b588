// Choosing how to compute a layer, from a rough count of the cycles that each algorithm would take.
#include "bfloat16.h"
#include "byte_gemm.h"
#include "layers.h"
#include "phases.h"
#include "scalar.h"

static bool is_pointwise(const Window *window) {
    return window->kernel == 1 && window->stride == 1 && window->out_size == window->size;
}

// Cycles for one row of tiles. Each transform is bound by the 36 cache lines that it writes or reads.
static double winograd_cycles(const Stage *stage, Int lanes) {
    const double transform = 150, tiles = ceil_div(stage->columns.out_size, WINOGRAD_TILE);
    const double inputs = ceil_div(stage->channels, lanes), outputs = ceil_div(stage->out_channels, lanes);
    double cycles = tiles * (WINOGRAD_POINTS / 2 * stage->channels * outputs + transform * (inputs + outputs));
    double blocks = fmax(tiles / 32, 1.0 / ceil_div(stage->rows.out_size, WINOGRAD_TILE));
    const double weights = stage->transformed_weight              ? transform / 2
                           : are_few_tiles(stage, tiles / blocks) ? 70 + 6 * tiles / blocks
                                                                  : transform * 1.5;
    return cycles + blocks * stage->channels * outputs * weights;
}

static void estimate_bfloat16(Stage *stage) {
    const Layer *layer = stage->layer;
    const Int parts = layer->bfloat16_parts, panels = ceil_div(stage->out_channels / layer->groups, BFLOAT16_PANEL);
    const Int words = stage->rows.kernel * stage->columns.kernel * layer->padded_channels / 2;
    double panel_cycles = bfloat16_row_cycles(bfloat16_kernels(stage->call)->word_cycles, words, parts);
    stage->channel_block_count = layer->groups * panels;
    stage->weight_bytes = stage->channel_block_count * words * parts * BFLOAT16_PANEL * WORD_BYTES;
    double input_cycles = parts * stage->channels * (layer->type == TYPE_UINT16 ? 0.03 : 0.15);
    stage->row_cycles = stage->columns.out_size * (stage->channel_block_count * panel_cycles + input_cycles);
}

static Algorithm gemm_algorithm(const Stage *stage) {
    const bool is_gathered = stage->layer->planes || is_3d(stage);
    return is_pointwise(&stage->rows) && is_pointwise(&stage->columns) && !is_gathered ? BY_POINTWISE : BY_TAPS;
}

static bool is_dilated(const Window *window) { return window->kernel > 1 && window->dilation > 1; }

// Whether the taps of a window lie far apart in memory.
static bool is_spread(const Stage *stage) {
    return is_3d(stage) || is_dilated(&stage->rows) || is_dilated(&stage->columns);
}

// The mean number of an output's taps that fall inside the input.
static double taps_inside(const Window *window) {
    double taps = 0;
    for (Int tap = 0; tap < window->kernel; tap++) {
        const Int start = tap * window->dilation - window->pad_before;
        const Int end = min_int(window->out_size, ceil_div(max_int(0, window->size - start), window->stride));
        taps += max_int(0, end - ceil_div(max_int(0, -start), window->stride));
    }
    return taps / window->out_size;
}

// Cycles for BY_TAPS to copy and pad the input rows under one output row. It copies those of four at a time.
static double padding_cycles(const Stage *stage, Int lanes) {
    const Window *rows = &stage->rows;
    if (rows->size == 1 && rows->kernel == 1 && !is_3d(stage)) return 0;  // most strips of it are read in place
    const double copied = fmin(rows->kernel, range_size(window_reach(rows, (Range){0, 4})) / 4.0);
    return 2 * copied * range_size(window_reach(&stage->columns, (Range){0, stage->columns.out_size})) *
           ceil_div(stage->channels, lanes);
}

// A single column of taps is what a 3-D network's temporal layers become, on very wide rows. In a tiny image, as at the
// start of a generator, many taps of any window fall in the padding.
static void try_unpadded_taps(Stage *stage, Int lanes, Int vectors) {
    const bool is_column = stage->columns.kernel == 1 && stage->rows.kernel > 1;
    const double inside = taps_inside(&stage->rows) * taps_inside(&stage->columns);
    const bool is_tiny = inside < 0.68 * stage->rows.kernel * stage->columns.kernel;
    if (!(is_spread(stage) || is_column || is_tiny)) return;
    if (stage->layer->planes || pointer_at(stage->call, stage->layer->spans)) return;
    stage->row_cycles += padding_cycles(stage, lanes);
    if (stage->layer->is_paired && tap_channels(stage) % 2) return;
    const double taps = taps_inside(&stage->slices) * inside;
    const double listing = 6.0 * stage->rows.kernel * stage->columns.kernel;
    const double cycles = stage->columns.out_size * (vectors * (taps * (tap_channels(stage) / 2.0 + 2) + 8) + listing);
    if (cycles < stage->row_cycles) stage->algorithm = BY_UNPADDED_TAPS, stage->row_cycles = cycles;
}

static void try_winograd_phases(Stage *stage, Int lanes) {
    const Stage plain = stage_over_phases(stage);
    const double moves = 3.0 * ceil_div(stage->channels, lanes) + 5.0 * ceil_div(stage->out_channels, lanes);
    const double cycles = winograd_cycles(&plain, lanes) * ceil_div(plain.rows.out_size, WINOGRAD_TILE) +
                          moves * plain.rows.size * plain.columns.size;
    const double row_cycles = cycles / stage->slices.out_size / stage->rows.out_size;
    if (row_cycles < stage->row_cycles) stage->algorithm = BY_WINOGRAD_PHASES, stage->row_cycles = row_cycles;
}

static void try_winograd(Stage *stage, Int lanes) {
    const double cycles = winograd_cycles(stage, lanes);
    if (cycles * ceil_div(stage->rows.out_size, WINOGRAD_TILE) >= stage->row_cycles * stage->rows.out_size) return;
    stage->algorithm = BY_WINOGRAD;
    stage->row_granule = WINOGRAD_TILE;
    stage->row_cycles = cycles / WINOGRAD_TILE;
}

static void choose_convolution(Stage *stage, const InstructionSet *set) {
    const Layer *layer = stage->layer;
    Int columns = stage->out_channels / layer->groups;
    Int depth = stage->rows.kernel * stage->columns.kernel * stage->channels / layer->groups;
    Int vectors = layer->groups * ceil_div(columns, set->lanes);
    stage->algorithm = gemm_algorithm(stage);
    stage->channel_block_count = layer->has_half_panels ? vectors / 2 : layer->groups * set->panel_count(columns);
    stage->weight_bytes = depth * vectors * set->lanes * FLOAT_BYTES;
    stage->row_cycles = (double)stage->columns.out_size * vectors * (depth / 2.0 + 4);
    if (layer->bfloat16_parts) {
        estimate_bfloat16(stage);
        return;
    }
    try_unpadded_taps(stage, set->lanes, vectors);
    if (layer->allows_winograd) (is_spread(stage) ? try_winograd_phases : try_winograd)(stage, set->lanes);
    if (reads_transformed_weight(stage)) stage->weight_bytes *= WINOGRAD_POINTS / 9;
}

// How many inputs each output of a depthwise layer or a pool reads.
static double window_size(const Layer *layer) {
    if (layer->rows.kernel) return (double)layer->rows.kernel * layer->columns.kernel;
    return (double)layer->rows.size * layer->columns.size / layer->rows.out_size / layer->columns.out_size;
}

static bool is_plain_3_taps(const Window *window) {
    return window->kernel == 3 && window->stride == 1 && window->dilation == 1;
}

// Without an extension for dot products, a product of shorts costs only about 1.5 times as much as one of bytes.
// Returns the cycles for each pixel, or infinity where quantised/winograd.h does not apply.
static double integer_winograd_cycles(const Stage *stage, const ByteGemm *gemm, Int lanes) {
    if (gemm->extensions || stage->layer->groups > 1 || stage->layer->planes || stage->channels % gemm->interleaved ||
        !is_plain_3_taps(&stage->rows) || !is_plain_3_taps(&stage->columns))
        return INFINITY;
    const double tiles =
        (double)ceil_div(stage->rows.out_size, WINOGRAD_TILE) * ceil_div(stage->columns.out_size, WINOGRAD_TILE);
    const Int columns = round_up(stage->out_channels, 2 * lanes);
    const double products = 1.5 * WINOGRAD_POINTS * stage->channels * columns / gemm->products_per_cycle;
    // A tile's inputs are transformed by the vector of bytes, and its outputs by the vector of sums.
    const double transforms = 400 * ceil_div(stage->channels, 4 * lanes) + 150 * columns / lanes;
    const double weights = 2.5 * products * ceil(tiles / MOST_INTEGER_TILES);  // transformed for each block
    return (tiles * (products + transforms) + weights) / stage->rows.out_size / stage->columns.out_size;
}

// A channel block is a panel of the byte GEMM, or else a vector of bytes.
static void choose_integer_algorithm(Stage *stage, Int lanes) {
    const Layer *layer = stage->layer;
    const Int vectors = ceil_div(stage->out_channels, lanes);
    double cycles = vectors * 4.0 * max_int(1, layer->integers.requantisations.count);  // for each pixel
    stage->channel_block_count = ceil_div(vectors, 4);
    if (layer->kind == LAYER_CONVOLUTION) {
        const ByteGemm *gemm = BYTE_GEMMS[layer->integers.gemm];
        Int columns = stage->out_channels / layer->groups;
        stage->weight_bytes = window_size(layer) * stage->channels * round_up(columns, gemm->column_granule);
        const double direct = (double)stage->weight_bytes / gemm->products_per_cycle,
                     winograd = integer_winograd_cycles(stage, gemm, lanes);
        if (winograd < direct) {
            stage->algorithm = BY_WINOGRAD;
            stage->row_granule = WINOGRAD_TILE;
        } else {
            stage->algorithm = gemm_algorithm(stage);
            stage->channel_block_count = layer->groups * byte_panel_count(gemm, columns);
        }
        cycles += fmin(direct, winograd);
    } else if (layer->kind == LAYER_DEPTHWISE) {
        stage->algorithm = BY_DEPTHWISE;
        stage->row_granule = layer->integers.rows_at_once;
        stage->weight_bytes = 3 * window_size(layer) * stage->channels;
        cycles += vectors * window_size(layer) * 1.5 / layer->integers.rows_per_word;
    } else if (layer->kind == LAYER_ELEMENTWISE) {
        stage->algorithm = BY_ELEMENTWISE;
        stage->channel_block_count = 1;
    } else {
        stage->algorithm = BY_POOL;
        cycles = vectors * (window_size(layer) + 2) * (layer->kind == LAYER_MAX_POOL ? 0.25 : 1);
    }
    stage->row_cycles = stage->columns.out_size * cycles;
}

static Epilogue prepare_epilogue(const Call *call, const Layer *layer) {
    return (Epilogue){.bias = floats_at(call, layer->bias),
                      .residual = floats_at(call, layer->residual),
                      .activation = layer->activation,
                      .low = layer->low,
                      .high = layer->high,
                      .scale = floats_at(call, layer->scale),
                      .shift = floats_at(call, layer->shift)};
}

Stage prepare_stage(const Call *call, const Layer *layer) {
    Stage stage = {.call = call,
                   .layer = layer,
                   .slices = layer->slices.kernel ? layer->slices : ONE_SLICE,
                   .rows = layer->rows,
                   .columns = layer->columns,
                   .channels = layer->channels,
                   .out_channels = layer->out_channels,
                   .pixel_channels = layer->channels,
                   .element_bytes = element_bytes(layer->type),
                   .out_element_bytes = element_bytes(layer->out_type),
                   .weight = floats_at(call, layer->weight),
                   .transformed_weight = floats_at(call, layer->transformed_weight),
                   .epilogue = prepare_epilogue(call, layer),
                   .row_granule = 1};
    Int vectors = ceil_div(layer->out_channels, call->instruction_set->lanes);
    if (is_on_integers(layer)) {
        choose_integer_algorithm(&stage, call->instruction_set->lanes);
    } else if (layer->kind == LAYER_CONVOLUTION) {
        stage.pixel_channels /= stage.slices.kernel;
        choose_convolution(&stage, call->instruction_set);
    } else {
        double window = window_size(layer) * stage.slices.kernel;
        stage.algorithm = layer->kind == LAYER_DEPTHWISE         ? BY_DEPTHWISE
                          : layer->kind == LAYER_UPSAMPLE_CONCAT ? BY_UPSAMPLE_CONCAT
                                                                 : BY_POOL;
        stage.channel_block_count = layer->kind == LAYER_UPSAMPLE_CONCAT ? 1 : vectors;
        stage.weight_bytes = layer->kind == LAYER_DEPTHWISE ? window * layer->channels * FLOAT_BYTES : 0;
        stage.row_cycles = (double)layer->columns.out_size * vectors * (window * 0.75 + 4);
    }
    stage.row_cycles += (double)layer->columns.out_size * vectors * 2 * layer->chain.instructions.count;
    return stage;
}
