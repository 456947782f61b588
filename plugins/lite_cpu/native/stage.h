// What the kernels of layers are given.
#pragma once

#include "call.h"

// What happens to a sum while it is still in a register, in this order.
typedef struct {
    const float *bias;      // per channel
    const float *residual;  // shaped like the output
    Int activation;
    float low, high;             // of ACTIVATION_CLAMP
    const float *scale, *shift;  // per channel
} Epilogue;

typedef enum {
    BY_POINTWISE,
    BY_TAPS,
    BY_UNPADDED_TAPS,
    BY_WINOGRAD,
    BY_WINOGRAD_PHASES,
    BY_DEPTHWISE,
    BY_POOL,
    BY_UPSAMPLE_CONCAT,
    BY_ELEMENTWISE,
    ALGORITHM_COUNT
} Algorithm;

enum { WINOGRAD_TILE = 4, WINOGRAD_PATCH = 6, WINOGRAD_POINTS = WINOGRAD_PATCH * WINOGRAD_PATCH };
enum { DEEPEST_TRANSFORMED_SLICE = 128 };  // of channels, for Winograd's GEMMs

// A layer with its addresses resolved and its algorithm chosen.
typedef struct {
    const Call *call;
    const Layer *layer;
    Window slices, rows, columns;
    Int channels, out_channels;
    Int pixel_channels;  // of the input as it lies in memory, before a 3-D convolution stacks its slices
    Int element_bytes, out_element_bytes;
    Int first_pixel;  // in the layer's whole output, if the stage is only a strip of it
    const float *weight, *transformed_weight;
    Epilogue epilogue;

    Algorithm algorithm;
    Int row_granule;          // bands start at multiples of this
    Int channel_block_count;  // the output channels can be split among threads into this many blocks
    Int weight_bytes;
    double row_cycles;              // a rough cost of one output row
    bool skips_transformed_weight;  // each thread has too few tiles to repay fetching it
} Stage;

// Rows of an image, from `first` on. If `capacity` is less than the image's height, they form a ring buffer.
typedef struct {
    void *data;
    Int first, capacity, row_bytes;
} Rows;

ALWAYS_INLINE void *row_at(const Rows *rows, Int row) {
    Int index = row - rows->first;
    return (char *)rows->data + (index < rows->capacity ? index : index % rows->capacity) * rows->row_bytes;
}

// A GEMM leaves the memory bus idle, so its inner loop prefetches these streams one after the other, a few bytes in
// each iteration.
enum { STREAM_WEIGHTS, STREAM_INPUT, STREAM_RESIDUAL, STREAM_OUTPUT, STREAM_COUNT };

typedef struct {
    Stream streams[STREAM_COUNT];
    double bytes_per_cycle;  // the prefetch rate for everything but the weights
} Prefetcher;

ALWAYS_INLINE Stream byte_stream(const void *data, Int bytes) {
    return (Stream){(uintptr_t)data, data ? (uintptr_t)data + bytes : 0};
}

ALWAYS_INLINE Stream stream_of(const float *data, Int floats) { return byte_stream(data, floats * FLOAT_BYTES); }

// The pixels at the start of the first of some rows, and at the end of the last, that other threads compute.
typedef struct {
    Int before, after;
} Skipped;

// Some consecutive output rows of one image, which one call of a layer's kernel computes.
typedef struct {
    const Stage *stage;
    Int image;
    Range rows;
    Range channel_blocks;  // which of the stage's channel blocks to compute
    Rows x;                // of a volume, its first slice
    union {                // of the band's first row; the others follow it
        float *out;
        uint8_t *out_bytes;
    };
    Prefetcher *prefetcher;
    Range tile_columns;      // if not empty, the only ones for Winograd's float kernel to compute
    Skipped skipped;         // only if the stage `takes_parts_of_rows`
    bool is_first;           // of the layer on this thread, whose cache then has none of the weights
    bool has_more_channels;  // the thread is likely to go on with the next channel blocks
} Band;

typedef void BandKernel(const Band *band, Workspace *workspace);

ALWAYS_INLINE Int window_extent(const Window *window) { return (window->kernel - 1) * window->dilation + 1; }

// The input positions that some outputs read, padding included.
ALWAYS_INLINE Range window_reach(const Window *window, Range outputs) {
    return (Range){outputs.begin * window->stride - window->pad_before,
                   (outputs.end - 1) * window->stride - window->pad_before + window_extent(window)};
}

// The kernel positions of one output that fall inside the input.
ALWAYS_INLINE Range window_taps(const Window *window, Int output) {
    Int start = output * window->stride - window->pad_before, room = max_int(0, window->size - start);
    if (window->dilation == 1) return (Range){max_int(0, -start), min_int(window->kernel, room)};
    return (Range){ceil_div(max_int(0, -start), window->dilation),
                   min_int(window->kernel, ceil_div(room, window->dilation))};
}

static const Window ONE_SLICE = {.size = 1, .out_size = 1, .kernel = 1, .stride = 1, .dilation = 1};

ALWAYS_INLINE bool is_3d(const Stage *stage) { return stage->layer->slices.kernel; }

// The input channels that a convolution's group reads side by side, at one tap of one slice.
ALWAYS_INLINE Int tap_channels(const Stage *stage) {
    return is_3d(stage) ? stage->layer->slice_channels : stage->channels / stage->layer->groups;
}

// The matrices that a float32 convolution's weights are packed as. Half panels are like groups that share their input.
ALWAYS_INLINE Int weight_matrices(const Stage *stage) {
    return stage->layer->has_half_panels ? stage->channel_block_count : stage->layer->groups;
}

// The input slices under one output slice: the taps that fall inside the volume, and where those lie, in elements.
typedef struct {
    Range taps;
    Int first, step;
} Slices;

static inline Slices slices_under(const Stage *stage, Int output) {
    const Window *window = &stage->slices;
    const Int elements = stage->rows.size * stage->columns.size * stage->pixel_channels;
    return (Slices){window_taps(window, output), (output * window->stride - window->pad_before) * elements,
                    window->dilation * elements};
}

ALWAYS_INLINE Int slice_offset(const Slices *slices, Int tap) { return slices->first + tap * slices->step; }

// Whether any of `count` output rows reads the input row `distance` below their first. Strides and dilations skip some.
static inline bool is_read(const Window *window, Int distance, Int count) {
    for (Int tap = 0; tap < window->kernel && distance >= 0; tap++, distance -= window->dilation)
        if (distance % window->stride == 0 && distance / window->stride < count) return true;
    return false;
}

// The inputs of one output along one axis: `count` of them from `first`, and what an average divides by.
typedef struct {
    Int first, count, divisor;
} Span;

static inline Span pooled_span(const Window *window, Int output) {
    if (!window->kernel) {
        Int first = output * window->size / window->out_size;
        Int count = ceil_div((output + 1) * window->size, window->out_size) - first;
        return (Span){first, count, count};
    }
    Window counted = *window;
    counted.size += window->counted_before + window->counted_after;
    counted.pad_before -= window->counted_before;
    Range taps = window_taps(window, output);
    return (Span){output * window->stride - window->pad_before + taps.begin * window->dilation,
                  max_int(0, range_size(taps)), max_int(1, range_size(window_taps(&counted, output)))};
}

ALWAYS_INLINE bool is_on_integers(const Layer *layer) {
    return layer->type == TYPE_UINT8 || layer->out_type == TYPE_UINT8;
}

// Where the band starts in the layer's whole output, in pixels.
ALWAYS_INLINE Int band_first_pixel(const Band *band) {
    const Stage *stage = band->stage;
    return stage->first_pixel + (band->image * stage->rows.out_size + band->rows.begin) * stage->columns.out_size;
}

// The epilogue with its pointers advanced to this element and channel of the output.
ALWAYS_INLINE Epilogue epilogue_from(const Epilogue *whole, Int element, Int channel) {
    Epilogue moved = *whole;
    if (moved.bias) moved.bias += channel;
    if (moved.residual) moved.residual += element;
    if (moved.scale) moved.scale += channel, moved.shift += channel;
    return moved;
}
