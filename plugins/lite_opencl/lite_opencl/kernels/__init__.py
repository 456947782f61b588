"""The target's kernels."""

from lite_core import Place, ops
from lite_core.toolkit.kernels import standard_kernels
from lite_core.toolkit.widening import LAYER_OPS, Widening
from lite_opencl.kernels.base import refuses_types
from lite_opencl.kernels.blends import Blend, Squeeze
from lite_opencl.kernels.images import AdaptivePool, Pool, Resize
from lite_opencl.kernels.layers import Convolution, Depthwise, Linear, Matmul, TransposedConvolution
from lite_opencl.kernels.sequences import Attention, LayerNorm, Recurrent

_REDUCTIONS = (*ops.ReduceParam.ops, *ops.ArgReduceParam.ops, "cumsum")


class InFloat32(Widening, op=(*LAYER_OPS, *_REDUCTIONS), place=Place("opencl", "float16")):
    """Widens the operands, and rounds the results."""


KERNELS = [
    *standard_kernels("opencl", refuses_types),
    *(Convolution, Depthwise, TransposedConvolution, Linear, Matmul),
    *(Pool, AdaptivePool, Resize, Squeeze, Blend),
    *(LayerNorm, Attention, Recurrent, InFloat32),
]
