"""The operators that ONNX Runtime's quantisers write, in the domain com.microsoft."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim
from lite_core.toolkit.formulas import move_axis
from lite_onnx.arguments import Attribute
from lite_onnx.converters.common import add_optional, microsoft
from lite_onnx.converters.quantised import (
    dequantised,
    dynamic_quantize,
    integer_product,
    minus_zero_point,
    quantize,
    round_and_saturate,
)
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


@converts(*microsoft("MatMulIntegerToFloat"))
def matmul_integer_to_float(
    b: GraphBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero_point: Value | None,
    y_zero_point: Value | None,
    bias: Value | None,
) -> Value:
    total = b.mul(integer_product(b, x, y, x_zero_point, y_zero_point), b.cast(b.mul(x_scale, y_scale), np.float32))
    return add_optional(b, b.cast(total, x_scale.dtype), bias)


@converts(*microsoft("DynamicQuantizeMatMul"))
def dynamic_quantize_matmul(
    b: GraphBuilder, x: Value, y: Value, y_scale: Value, y_zero_point: Value | None, bias: Value | None
) -> Value:
    quantised, x_scale, x_zero_point = dynamic_quantize(b, x)
    return matmul_integer_to_float(b, quantised, y, x_scale, y_scale, x_zero_point, y_zero_point, bias)


def _channels_first(b: GraphBuilder, layer: Callable[[Value], Value], x: Value, channels_last: bool) -> Value:
    """Apply a layer that takes and gives its channels on axis 1."""
    return move_axis(b, layer(move_axis(b, x, -1, 1)), 1, -1) if channels_last else layer(x)


@converts(*microsoft("QLinearConv"))
def qlinear_conv(
    b: GraphBuilder, x: Value, *inputs: Value, op: Operation, channels_last: bool = False, **others: Attribute
) -> Value:
    return _channels_first(b, lambda planes: op.convert("QLinearConv", planes, *inputs, **others), x, channels_last)


@converts(*microsoft("NhwcMaxPool"))
def nhwc_max_pool(b: GraphBuilder, x: Value, *, op: Operation, **others: Attribute) -> Value:
    return _channels_first(b, lambda planes: op.convert("MaxPool", planes, **others)[0], x, True)


@converts(*microsoft("QGemm"))
def qlinear_gemm(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero_point: Value,
    bias: Value | None,
    scale: Value | None,
    zero_point: Value | None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    x, weight = (b.transpose(value, (1, 0)) if flag else value for value, flag in ((x, transA), (weight, transB)))
    total = add_optional(
        b, integer_product(b, x, weight, x_zero_point, weight_zero_point), bias and minus_zero_point(b, bias, None)
    )
    y = b.mul(total, b.mul(b.mul(x_scale, weight_scale), alpha))
    return y if scale is None else quantize(b, y, scale, zero_point, output_dtype=x.dtype)


def _over_whole_windows(
    b: GraphBuilder, op: Operation, x: Value, shape: Sequence[Dim], attributes: Mapping[str, Attribute]
) -> Value:
    """Unlike AveragePool, QLinearAveragePool counts the part of a window that hangs over the padding."""
    if attributes.get("auto_pad", "").startswith("SAME"):
        return op.convert("AveragePool", x, **attributes)
    y = op.convert("AveragePool", b.pad(x, [0] * x.rank, [0, 0, *attributes["kernel_shape"]]), **attributes)
    for axis in range(2, x.rank):
        y = b.narrow(y, axis, 0, shape[axis])
    return y


# The rest dequantise their operands, apply a float operator, and quantise its result.

_Quantised = tuple[Value, Value, Value | None]
"""A tensor, its scale and its zero point."""


def _through_floats(
    b: GraphBuilder,
    op: Operation,
    operands: Sequence[_Quantised],
    scale: Value,
    zero_point: Value | None,
    attributes: Mapping[str, Attribute],
) -> Value:
    floats = [dequantised(b, *operand) for operand in operands]
    y = op.convert(op.type.removeprefix("com.microsoft.QLinear"), *floats, **attributes)
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        y = _over_whole_windows(b, op, floats[0], y.shape, attributes)
    return quantize(b, y, scale, zero_point, output_dtype=operands[0][0].dtype)


@converts(*microsoft("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"))
def qlinear_unary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    op: Operation,
    channels_last: bool = False,
    **others: Attribute,
) -> Value:
    return _channels_first(
        b,
        lambda planes: _through_floats(b, op, [(planes, x_scale, x_zero_point)], scale, zero_point, others),
        x,
        channels_last,
    )


@converts(*microsoft("QLinearAdd", "QLinearMul"))
def qlinear_binary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    y: Value,
    y_scale: Value,
    y_zero_point: Value | None,
    scale: Value,
    zero_point: Value | None,
    *,
    op: Operation,
) -> Value:
    operands = [(x, x_scale, x_zero_point), (y, y_scale, y_zero_point)]
    if op.type.endswith("Add") and (x.scalar is None) != (y.scalar is None):
        tensor, number = operands if x.scalar is None else operands[::-1]
        return _plus_number(b, tensor, number, scale, zero_point)
    return _through_floats(b, op, operands, scale, zero_point, {})


def _plus_number(
    b: GraphBuilder, tensor: _Quantised, number: _Quantised, scale: Value, zero_point: Value | None
) -> Value:
    """In ONNX Runtime's order of operations, since every sum may be a tie: GELU's `erf + 1` adds 127.5 steps."""
    (x, x_scale, x_zero_point), (y, y_scale, y_zero_point) = tensor, number
    x_ratio, y_ratio = (b.reshape(b.div(each, scale), ()) for each in (x_scale, y_scale))
    x_zero, y_zero, zero = (
        b.reshape(b.cast(each or b.constant(0, x.dtype), np.float32), ())
        for each in (x_zero_point, y_zero_point, zero_point)
    )
    offset = b.sub(zero, b.add(b.mul(x_ratio, x_zero), b.mul(y_ratio, y_zero)))
    offset = b.add(offset, b.mul(b.cast(y, np.float32), y_ratio))
    return round_and_saturate(b, b.add(dequantised(b, x, x_ratio, None), offset), b.constant(0, x.dtype))


@converts(*microsoft("QLinearSoftmax"))
def qlinear_softmax(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None,
    scale: Value,
    zero_point: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    floats, is_old = dequantised(b, x, x_scale, x_zero_point), opset < 13
    axis = resolve_axis(axis, x.rank)
    rows = b.reshape(floats, (*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else floats
    step = b.div(1, b.unary("floor", b.div(1, scale)))  # ONNX Runtime divides 1 into a whole number of steps
    return quantize(b, b.reshape(b.apply(ops.SoftmaxParam(axis), rows), x.shape), step, zero_point)


@converts(*microsoft("QLinearWhere"))
def qlinear_where(b: GraphBuilder, condition: Value, *operands: Value) -> Value:
    return quantize(b, b.where(condition, dequantised(b, *operands[:3]), dequantised(b, *operands[3:6])), *operands[6:])


@converts(*microsoft("QLinearConcat"))
def qlinear_concat(
    b: GraphBuilder, scale: Value, zero_point: Value, *operands: Value, op: Operation, axis: int
) -> Value:
    parts = list(zip(operands[::3], operands[1::3], operands[2::3], strict=True))
    return _through_floats(b, op, parts, scale, zero_point, {"axis": axis})
