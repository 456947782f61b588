// The layers that read or write bytes. Each file may use those above it, and the primitives of one instruction set.
#include "../kernels/functions.h"
#include "../kernels/rows.h"
#include "../kernels/extremes.h"
#include "../kernels/scores.h"
#include "../kernels/epilogue.h"
#include "requantise.h"
#include "epilogue.h"
#include "convolution.h"
#include "winograd.h"
#include "depthwise.h"
#include "pooling.h"
#include "elementwise.h"
#include "attention.h"

// clang-format off
#define INTEGER_KERNELS {.attention = u8_attention, .layers = { \
    [BY_POINTWISE] = u8_pointwise,          \
    [BY_TAPS] = u8_convolution,             \
    [BY_WINOGRAD] = u8_winograd,            \
    [BY_DEPTHWISE] = u8_depthwise,          \
    [BY_POOL] = u8_pool,                    \
    [BY_ELEMENTWISE] = u8_elementwise,      \
}}
