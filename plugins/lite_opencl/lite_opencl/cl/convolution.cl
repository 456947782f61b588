// What both convolution kernels share. A plain product is a convolution of one long line with a window of one.
// The weights are [group][tap][depth rounded up to 4][columns rounded up to 4].

#include "epilogue.cl"

typedef struct {
    Offset x, weight, bias, first, second, out;
    int rows, columns, depth, groups;  // the columns and the depth are those of one group
    int image_stride, pixel_stride, channel_stride;
    int in_height, in_width, out_height, out_width;
    int window[2], strides[2], dilations[2], pads[2];
    int vectors;  // neighbouring items of the direct kernel that lie along the columns
    Activation activation;
    Operand first_layout, second_layout;
} Arguments;

// The x, y and image of a row.
static inline int3 locate(int row, int2 grid) {
    const uint line = (uint)row / grid.x, image = line / grid.y;
    return (int3)(row - line * grid.x, line - image * grid.y, image);
}

#define ADD_PRODUCTS(sum, value, w) sum = value.w * w[3] + (value.z * w[2] + (value.y * w[1] + (value.x * w[0] + sum)))
