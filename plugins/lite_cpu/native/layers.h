// Scheduling layers: algorithms.c chooses how to compute each, partition.c how threads share it, stage.c runs one by
// itself, and depth_first.c runs several together.
#pragma once

#include "instruction_sets.h"

ALWAYS_INLINE Int input_row_bytes(const Stage *stage) {
    return stage->columns.size * stage->channels * stage->element_bytes;
}

ALWAYS_INLINE Int output_row_bytes(const Stage *stage) {
    return stage->columns.out_size * stage->out_channels * stage->out_element_bytes;
}

// Whether each output pixel depends on its own input pixel alone. The kernel then needs a band's rows contiguous.
ALWAYS_INLINE bool is_pixelwise(const Stage *stage) {
    return stage->algorithm == BY_POINTWISE || stage->algorithm == BY_ELEMENTWISE;
}

// Whether it computes any band of rows from the input rows under that band, so that it can run depth first.
ALWAYS_INLINE bool can_run_depth_first(const Stage *stage) { return stage->algorithm != BY_WINOGRAD_PHASES; }

ALWAYS_INLINE bool takes_parts_of_rows(const Stage *stage) {
    return stage->algorithm == BY_TAPS && !is_on_integers(stage->layer) && !stage->layer->bfloat16_parts &&
           stage->layer->out_type == TYPE_FLOAT32;
}

ALWAYS_INLINE bool multiplies(const Stage *stage) { return stage->layer->kind == LAYER_CONVOLUTION; }

// Whether Winograd's algorithm is faster on this many tiles if it transforms its weights in registers, rather than into
// L2 or at load. With AVX-512, each FMA can load and broadcast its own input.
ALWAYS_INLINE bool are_few_tiles(const Stage *stage, double tiles) {
    const Int most = (stage->call->instruction_set->lanes > 8 ? 9 : 4) * (stage->transformed_weight ? 1.8 : 1);
    return tiles <= most && !stage->layer->is_paired;
}

ALWAYS_INLINE bool reads_transformed_weight(const Stage *stage) {
    const bool is_winograd = stage->algorithm == BY_WINOGRAD || stage->algorithm == BY_WINOGRAD_PHASES;
    return is_winograd && stage->transformed_weight && !stage->skips_transformed_weight;
}

ALWAYS_INLINE void skip_transformed_weight(Stage *stage) {
    stage->skips_transformed_weight = true;
    stage->weight_bytes /= WINOGRAD_POINTS / 9;
}

ALWAYS_INLINE bool rounds_input(const Stage *stage) {
    return stage->layer->bfloat16_parts && stage->layer->type == TYPE_FLOAT32;
}

Stage prepare_stage(const Call *call, const Layer *layer);
void run_stage(const Stage *stage, Int batch, const void *x, void *out);
double stage_cycles(const Stage *stage, Int batch);  // roughly, for `run_stage`
void run_band(const Band *band, Workspace *workspace);

// Ask the GEMMs that run next to prefetch the `step` rows that follow the band.
void queue_input_prefetch(const Band *band, Int step);
void queue_output_prefetch(const Band *band, Int step);
double prefetch_rate(const Stage *stages, Int count);

// The part of a stage's whole input that one image of its output reads.
Rows image_rows(const Stage *stage, const void *x, Int image);

ALWAYS_INLINE Int granules_per_image(const Stage *stage) { return ceil_div(stage->rows.out_size, stage->row_granule); }

// Call `visit` for each image that has some of these granules of a batch's output rows.
typedef void ImageVisitor(void *job, Int image, Range rows, Workspace *workspace);
void for_each_image(const Stage *stage, Range granules, ImageVisitor *visit, void *job, Workspace *workspace);
