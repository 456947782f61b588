// A dilated 3x3 convolution is a plain one on each phase of its image: every d-th row and column. The phases are laid
// end to end, with their padding between them, so that Winograd's tiles are full even where each phase is short. The
// slices of a volume follow each other in the same way, down the rows.
#pragma once

#include "stage.h"

// The phases of one axis. Each has `length` outputs, or one more if it is among the first `longer`, and then a gap.
typedef struct {
    const Window *window;
    Int length, longer, gap;
    Int period;  // of all of them together
} Phases;

static inline Phases phases_of(const Window *window) {
    const Int count = min_int(window->dilation, window->out_size);
    // If every phase starts and ends in padding, neighbours can share it.
    const bool shares =
        window->pad_before >= count && window->out_size + window->dilation - window->pad_before >= window->size;
    const Int gap = shares ? 1 : 2;
    return (Phases){window, window->out_size / count, window->out_size % count, gap, window->out_size + gap * count};
}

// The output that lies at this place among the phases. In a gap, it is past the end of the axis.
static inline Int phase_output(const Phases *phases, Int place) {
    const Int span = phases->length + phases->gap, past_longer = place % phases->period - phases->longer * (span + 1);
    if (past_longer >= 0) return phases->longer + past_longer / span + past_longer % span * phases->window->dilation;
    return place % phases->period / (span + 1) + place % phases->period % (span + 1) * phases->window->dilation;
}

// The input that lies there, or -1 for padding.
static inline Int phase_input(const Phases *phases, Int place) {
    const Int input = phase_output(phases, place) - phases->window->pad_before;
    return input >= 0 && input < phases->window->size ? input : -1;
}

static inline Window window_over_phases(const Window *window, Int repeats) {
    const Phases phases = phases_of(window);
    const Int outputs = repeats * phases.period - phases.gap;
    return (Window){outputs + 2, outputs, .kernel = 3, .stride = 1, .dilation = 1};
}

// The plain convolution of the image that the phases make, without an epilogue.
static inline Stage stage_over_phases(const Stage *stage) {
    Stage plain = *stage;
    plain.rows = window_over_phases(&stage->rows, stage->slices.out_size);
    plain.columns = window_over_phases(&stage->columns, 1);
    plain.slices = ONE_SLICE;
    plain.pixel_channels = stage->channels;
    plain.epilogue = (Epilogue){0};
    plain.algorithm = BY_WINOGRAD;
    plain.row_granule = WINOGRAD_TILE;
    plain.row_cycles *= (double)stage->slices.out_size * stage->rows.out_size / plain.rows.out_size;
    return plain;
}
