"""The operators that ONNX Runtime's optimiser and some exporters write, in the domain com.microsoft."""

from typing import Literal

import numpy as np

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.toolkit import formulas
from lite_onnx.arguments import Attribute, Floats
from lite_onnx.converters.common import add_optional, microsoft, upcast
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


@converts(*microsoft("Gelu", "BiasGelu", "FastGelu"))
def gelu(b: GraphBuilder, x: Value, bias: Value | None, *, op: Operation) -> Value:
    return b.unary("gelu_tanh" if op.type.endswith("FastGelu") else "gelu", add_optional(b, x, bias))


@converts(*microsoft("QuickGelu"))
def quick_gelu(b: GraphBuilder, x: Value, *, op: Operation, alpha: float = 1.702) -> Value:
    return op.convert("Swish", x, alpha=alpha)


def _skip_norm(
    b: GraphBuilder, op: Operation, total: Value, scale: Value, shift: Value | None, epsilon: float, *, rms: bool
) -> tuple[Value | None, ...]:
    """The result, the mean, one over the deviation, and the sum that was normalised."""
    y = lowering.layer_norm(b, total, -1, scale, shift, epsilon, rms=rms)
    if not (op.wants(1) or op.wants(2)):
        return y, None, None, total
    wide = b.cast(total, np.float32)
    mean, variance = formulas.moments(b, wide, [-1])
    if rms:
        mean, variance = b.full(mean.shape, 0, np.float32), b.reduce("mean", b.mul(wide, wide), [-1], keep_dims=True)
    return y, mean, b.unary("rsqrt", b.add(variance, epsilon)), total


@converts(*microsoft("SkipLayerNormalization"))
def skip_layer_norm(
    b: GraphBuilder,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None,
    bias: Value | None,
    *,
    op: Operation,
    epsilon: float = 1e-12,
) -> tuple[Value | None, ...]:
    return _skip_norm(b, op, b.add(add_optional(b, x, bias), skip), scale, shift, epsilon, rms=False)


@converts(*microsoft("SkipSimplifiedLayerNormalization"))
def skip_rms_norm(
    b: GraphBuilder, x: Value, skip: Value, scale: Value, bias: Value | None, *, op: Operation, epsilon: float = 1e-12
) -> tuple[Value | None, ...]:
    return _skip_norm(b, op, b.add(add_optional(b, x, bias), skip), scale, None, epsilon, rms=True)


@converts(*microsoft("FusedMatMul", "TransposeMatMul"))
def fused_matmul(
    b: GraphBuilder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    """With `transBatchA` or `transBatchB`, that operand's rows are on its first axis, in front of the batch."""
    dtype = x.dtype
    if (transBatchA or transBatchB) and not x.rank == y.rank >= 3:
        raise ShapeError(f"a batch transpose needs operands of one rank, at least 3, not {x.rank} and {y.rank}")
    x, y = (formulas.move_axis(b, z, 0, -2) if flag else z for z, flag in ((x, transBatchA), (y, transBatchB)))
    if dtype == np.float16 and abs(alpha) < 1:  # the product may overflow float16 before alpha scales it down
        x, y = upcast(b, x), upcast(b, y)
    return b.cast(b.mul(b.matmul(x, y, transpose_x=transA, transpose_y=transB), alpha), dtype)


@converts(*microsoft("ConvTransposeWithDynamicPads"))
def conv_transpose_with_dynamic_pads(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    pads: Value | None,
    bias: Value | None,
    *,
    op: Operation,
    **others: Attribute,
) -> Value:
    if others.get("auto_pad") == "VALID":  # the input's pads override it
        del others["auto_pad"]
    return op.convert("ConvTranspose", x, weight, bias, **others, pads=b.dims(pads) if pads else ())


_ACTIVATION_SETTINGS = {
    "Celu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "ThresholdedRelu": ("alpha",),
}
Activation = Literal[
    "",
    "Celu",
    "Clip",
    "Elu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "ParametricSoftplus",
    "Relu",
    "ScaledTanh",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]


def _activated(b: GraphBuilder, op: Operation, x: Value, activation: str, settings: Floats) -> Value:
    if activation == "Clip":
        return b.clip(x, *settings)
    named = dict(zip(_ACTIVATION_SETTINGS.get(activation, ()), settings))
    return op.convert(activation, x, **named) if activation else x


@converts(*microsoft("FusedConv"))
def fused_conv(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    op: Operation,
    activation: Activation = "",
    activation_params: Floats = (),
    **others: Attribute,
) -> Value:
    y = add_optional(b, op.convert("Conv", x, weight, bias, **others), residual)
    return _activated(b, op, y, activation, activation_params)


@converts(*microsoft("FusedGemm"))
def fused_gemm(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    op: Operation,
    activation: Activation = "",
    activation_alpha: float = 0.0,
    activation_beta: float = 0.0,
    activation_gamma: float = 0.0,
    **others: Attribute,
) -> Value:
    settings = activation_alpha, activation_gamma if activation == "Selu" else activation_beta
    return _activated(b, op, op.convert("Gemm", x, weight, bias, **others), activation, settings)


# Forerunners of standard operators, which exporters wrote for opsets that lacked those.


@converts(*microsoft("GatherND", "Trilu"))
def as_standard(b: GraphBuilder, x: Value, other: Value | None, *, op: Operation, **others: Attribute) -> Value:
    return op.convert(op.type.removeprefix("com.microsoft."), x, other, **others)


@converts(*microsoft("GridSample"))
def grid_sample(
    b: GraphBuilder, x: Value, grid: Value, *, op: Operation, mode: str = "bilinear", **others: Attribute
) -> Value:
    return op.convert("GridSample", x, grid, mode=mode.removeprefix("bi"), **others)


@converts(*microsoft("Pad"))
def pad(b: GraphBuilder, x: Value, pads: Value, value: Value | None, *, op: Operation, mode: str = "constant") -> Value:
    return op.convert("Pad", x, formulas.flat(b, pads), value, mode=mode)


@converts(*microsoft("Range"))
def range_(b: GraphBuilder, start: Value, limit: Value, delta: Value | None, *, op: Operation) -> Value:
    return op.convert("Range", start, limit, delta or b.constant(1, start.dtype))


@converts(*microsoft("ExpandDims"))
def expand_dims(b: GraphBuilder, x: Value, axis: Value, *, op: Operation) -> Value:
    return op.convert("Unsqueeze", x, axis)
