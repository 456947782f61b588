// Scheduling layers: stage.c runs one by itself, and depth_first.c runs several together.
#pragma once

#include "instruction_sets.h"

ALWAYS_INLINE Int input_row_floats(const Stage *stage) { return stage->columns.size * stage->channels; }
ALWAYS_INLINE Int output_row_floats(const Stage *stage) { return stage->columns.out_size * stage->out_channels; }

Stage prepare_stage(const Call *call, const Layer *layer);
void run_stage(const Stage *stage, Int batch, const float *x, float *out);
void run_band(const Band *band, Workspace *workspace);

// Have what follows a band in memory, for `step` more rows, prefetched while it and the bands in between run.
void look_at_next_input(const Band *band, Int step);
void look_at_next_output(const Band *band, Int step);
double lookahead_pace(const Stage *stages, Int count);

// One image of a stage's whole input.
Rows image_rows(const Stage *stage, const float *x, Int image);

// Visit one of `parts` equal shares of a batch's output rows, an image at a time.
typedef void ImageVisitor(const void *job, Int image, Range rows, Workspace *workspace);
void for_each_image(const Stage *stage, Int batch, Int part, Int parts, ImageVisitor *visit, const void *job,
                    Workspace *workspace);
