"""The target's kernels."""

from lite_core.toolkit.kernels import standard_kernels
from lite_opencl.kernels.base import refuses_types
from lite_opencl.kernels.blends import Blend, Squeeze
from lite_opencl.kernels.images import AdaptivePool, Pool, Resize
from lite_opencl.kernels.layers import Convolution, Depthwise, Linear, Matmul, TransposedConvolution
from lite_opencl.kernels.sequences import Attention, LayerNorm, Recurrent

KERNELS = [
    *standard_kernels("opencl", refuses_types),
    *(Convolution, Depthwise, TransposedConvolution, Linear, Matmul),
    *(Pool, AdaptivePool, Resize, Squeeze, Blend),
    *(LayerNorm, Attention, Recurrent),
]
