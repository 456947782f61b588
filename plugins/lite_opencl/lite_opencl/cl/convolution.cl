// What both convolution kernels share. A matrix product runs as a 1 x 1 convolution of one long line of pixels. The
// weights are [group][tap][depth rounded up to 4][columns rounded up to 4].

#include "epilogue.cl"

typedef struct {
    Offset x, weight, bias, first, second, out;
    int rows, columns, depth, groups;  // the columns and the depth are those of one group
    int image_stride, pixel_stride, channel_stride;
    int in_height, in_width, out_height, out_width;
    int window[2], strides[2], dilations[2], pads[2];
    int vectors;  // in the direct kernel, how many neighbouring work-items take four columns each of the same rows
    Activation activation;
    Operand first_layout, second_layout;
} Arguments;

// The x, y and sample of the output pixel that a row stands for.
static inline int3 locate(int row, int2 grid) {
    const uint line = (uint)row / grid.x, image = line / grid.y;
    return (int3)(row - line * grid.x, line - image * grid.y, image);
}

#define ADD_PRODUCTS(sum, value, w) sum = value.w * w[3] + (value.z * w[2] + (value.y * w[1] + (value.x * w[0] + sum)))
