// Every vector kernel. Each file may use those above it, and the primitives of one file in vectors/.
#include "../bfloat16.h"
#include "../byte_gemm.h"
#include "../layers.h"
#include "../phases.h"
#include "../quads.h"
#include "../ranking.h"
#include "../typed.h"
#include "functions.h"
#include "rows.h"
#include "extremes.h"
#include "quantisation_range.h"
#include "chain.h"
#include "epilogue.h"
#include "gemm.h"
#include "gemv.h"
#include "denormals.h"
#include "sparse.h"
#include "gathering.h"
#include "convolution.h"
#include "unpadded.h"
#include "depthwise.h"
#include "winograd_transforms.h"
#include "winograd_few_tiles.h"
#include "winograd_outliers.h"
#include "winograd.h"
#include "winograd_phases.h"
#include "pooling.h"
#include "upsample_concat.h"
#include "resize.h"
#include "sampling.h"
#include "suppression.h"
#include "reduce.h"
#include "scores.h"
#include "hidden_keys.h"
#include "few_queries.h"
#include "normalise.h"
#include "moments.h"
#include "thin_products.h"
#include "matmul.h"
#include "gathered_product.h"
#include "recurrent.h"
#include "quantised_lstm.h"

static void run_quantised_attention(const Call *call, const void *command) {
    call->instruction_set->on_integers->attention(call, command);
}

// clang-format off
#define INSTRUCTION_SET(set_name, set_extensions, integers) { \
    .name = set_name,                                        \
    .extensions = set_extensions,                            \
    .lanes = LANES,                                          \
    .most_paired_columns = MOST_PAIRED_COLUMNS,              \
    .panel_count = panel_count,                              \
    .epilogue_needs_denormals = epilogue_needs_denormals,    \
    .run_chain = run_chain,                                  \
    .add_product = add_product,                              \
    .finish_pixels = finish_pixels,                          \
    .on_integers = &integers,                              \
    .layers = {                                              \
        [BY_POINTWISE] = f32_pointwise,                      \
        [BY_TAPS] = f32_convolution,                         \
        [BY_UNPADDED_TAPS] = f32_unpadded,                   \
        [BY_WINOGRAD] = f32_winograd,                        \
        [BY_WINOGRAD_PHASES] = f32_winograd_phases,          \
        [BY_DEPTHWISE] = f32_depthwise,                      \
        [BY_POOL] = f32_pool,                                \
        [BY_UPSAMPLE_CONCAT] = f32_upsample_concat,                        \
    },                                                       \
    .commands = {                                            \
        [COMMAND_ELEMENTWISE] = run_elementwise,             \
        [COMMAND_LAYERS] = run_layers,                       \
        [COMMAND_PACK] = run_pack,                           \
        [COMMAND_WINOGRAD_WEIGHTS] = run_winograd_weights,   \
        [COMMAND_RESIZE] = run_resize,                       \
        [COMMAND_GRID_SAMPLE] = run_grid_sample,             \
        [COMMAND_MATMUL] = run_matmul,                       \
        [COMMAND_GATHERED_PRODUCT] = run_gathered_product,   \
        [COMMAND_ATTENTION] = run_attention,                 \
        [COMMAND_REDUCE] = run_reduce,                       \
        [COMMAND_SOFTMAX] = run_softmax,                     \
        [COMMAND_NORMALISE] = run_normalise,                 \
        [COMMAND_GROUP_MOMENTS] = run_group_moments,         \
        [COMMAND_RECURRENT] = run_recurrent,                 \
        [COMMAND_QUANTISED_LSTM] = run_quantised_lstm,       \
        [COMMAND_PLUGIN_CALL] = run_plugin_call,             \
        [COMMAND_PACKED_PRODUCT] = run_packed_product,       \
        [COMMAND_PACKED_GATHER] = run_packed_gather,         \
        [COMMAND_QUANTISED_ATTENTION] = run_quantised_attention, \
        [COMMAND_QUANTISATION_RANGE] = run_quantisation_range, \
        [COMMAND_COPY] = run_copy,                           \
        [COMMAND_GATHER] = run_gather,                       \
        [COMMAND_GATHER_SLICES] = run_gather_slices,         \
        [COMMAND_SCATTER] = run_scatter,                     \
        [COMMAND_NONZERO] = run_nonzero,                     \
        [COMMAND_TOP_K] = run_top_k,                         \
        [COMMAND_GREEDY_NMS] = run_greedy_nms,               \
        [COMMAND_MATRIX_NMS] = run_matrix_nms,               \
        [COMMAND_ROI_ALIGN] = run_roi_align,                 \
        [COMMAND_DEFORMED_PATCHES] = run_deformed_patches,   \
        [COMMAND_WRITE_INTEGERS] = run_write_integers,       \
        [COMMAND_WRITE_RANGE] = run_write_range,             \
    },                                                       \
}
