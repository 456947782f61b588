// What the kernels of layers are given.
#pragma once

#include "call.h"

// What a 32-bit word of a product's operands holds.
enum { ONE_FLOAT = 0, TWO_SHORTS = 2, FOUR_BYTES = 4 };

// What happens to a sum while it is still in a register, in this order.
typedef struct {
    const int32_t *weight_sums;  // per channel, like `sum_scales`; both are NULL for a float GEMM
    const float *sum_scales;
    const int32_t *weight_offsets;  // per channel, or NULL
    const float *bias;              // per channel
    const FakeQuant *first_fake_quant;
    const float *residual;  // shaped like the output
    Int activation;
    float low, high;             // of ACTIVATION_CLAMP
    const float *scale, *shift;  // per channel
    const FakeQuant *last_fake_quant;
} Epilogue;

typedef enum {
    BY_POINTWISE,
    BY_TAPS,
    BY_WINOGRAD,
    BY_DEPTHWISE,
    BY_POOL,
    BY_UPSAMPLE_CONCAT,
    ALGORITHM_COUNT
} Algorithm;

enum { WINOGRAD_TILE = 4, WINOGRAD_PATCH = 6, WINOGRAD_POINTS = WINOGRAD_PATCH * WINOGRAD_PATCH };

// A layer with its addresses resolved and its algorithm chosen.
typedef struct {
    const Call *call;
    const Layer *layer;
    Window rows, columns;
    Int channels, out_channels;
    Int first_pixel;  // in the layer's whole output, if the stage is only a strip of it
    const float *weight, *transformed_weight;
    Epilogue epilogue;

    Algorithm algorithm;
    Int row_granule;          // bands start at multiples of this
    Int channel_block_count;  // the output channels can be split among threads into this many blocks
    Int weight_bytes;
    double row_cycles;  // a rough cost of one output row
} Stage;

// Rows of an image, from `first` on. If `capacity` is less than the image's height, they form a ring buffer.
typedef struct {
    float *data;
    Int first, capacity, stride;
} Rows;

ALWAYS_INLINE float *row_at(const Rows *rows, Int row) {
    Int index = row - rows->first;
    return rows->data + (index < rows->capacity ? index : index % rows->capacity) * rows->stride;
}

// Memory that will be needed soon. A GEMM leaves the memory bus idle, so its inner loop prefetches these streams one
// after the other, a few bytes in each iteration.
enum { STREAM_WEIGHTS, STREAM_INPUT, STREAM_RESIDUAL, STREAM_OUTPUT, STREAM_COUNT };

typedef struct {
    uintptr_t at, end;
} Stream;

typedef struct {
    Stream streams[STREAM_COUNT];
    double bytes_per_cycle;  // the prefetch rate for everything but the weights
} Prefetcher;

ALWAYS_INLINE Stream stream_of(const float *data, Int floats) {
    return (Stream){(uintptr_t)data, data ? (uintptr_t)data + floats * FLOAT_BYTES : 0};
}

// Some consecutive output rows of one image, which one call of a layer's kernel computes.
typedef struct {
    const Stage *stage;
    Int image;
    Range rows;
    Range channel_blocks;  // which of the stage's channel blocks to compute
    Rows x;
    float *out;  // of the band's first row; the others follow it
    Prefetcher *prefetcher;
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

// How many 32-bit words this many input channels take in the layer's GEMM.
ALWAYS_INLINE Int words_for(const Layer *layer, Int channels) {
    return layer->quantisation.per_word == FOUR_BYTES ? channels / 4
           : layer->quantisation.per_word             ? channels / 2
                                                      : channels;
}

// Where the band starts in the layer's whole output, in pixels.
ALWAYS_INLINE Int band_first_pixel(const Band *band) {
    const Stage *stage = band->stage;
    return stage->first_pixel + (band->image * stage->rows.out_size + band->rows.begin) * stage->columns.out_size;
}

// The epilogue with its pointers advanced to this element and channel of the output.
ALWAYS_INLINE Epilogue epilogue_from(const Epilogue *whole, Int element, Int channel) {
    Epilogue moved = *whole;
    if (moved.sum_scales) moved.weight_sums += channel, moved.sum_scales += channel;
    if (moved.weight_offsets) moved.weight_offsets += channel;
    if (moved.bias) moved.bias += channel;
    if (moved.residual) moved.residual += element;
    if (moved.scale) moved.scale += channel, moved.shift += channel;
    return moved;
}
