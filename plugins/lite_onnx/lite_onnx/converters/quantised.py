"""Quantised operators. Their integers are held exactly in floats, so that the float kernels serve them."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import resolve_axis
from lite_onnx.arguments import Attribute
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, float_sums, is_only_cast_to_float

_ConvOperands = tuple[Value, Value, Value | None, Value | None]
"""The input, the weight, and their zero points."""


def _broadcastable(b: GraphBuilder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A per-tensor, per-axis or blocked scale or zero point, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = resolve_axis(axis, x.rank)
    if block_size:
        return b.gather(parameter, b.div(b.arange(x.shape[axis]), block_size), axis)
    if parameter.rank != 1:
        raise ShapeError(f"a scale or zero point of shape {list(parameter.shape)} needs a block size")
    return lowering.per_channel(b, b.reshape(parameter, [x.shape[axis]]), x, axis)


def round_and_saturate(b: GraphBuilder, scaled: Value, zero_point: Value | None, dtype: DTypeLike) -> Value:
    """Finish quantising `scaled`, which is x / scale: round it, add the zero point, and saturate to `dtype`."""
    if np.dtype(dtype).kind not in "iu" or np.dtype(dtype).itemsize > 2:
        raise ShapeError(f"cannot quantise to {dtype}")
    integers = b.cast(b.unary("round", scaled), np.float32)
    shifted = integers if zero_point is None else b.add(integers, b.cast(zero_point, np.float32))
    return b.cast(b.clip(shifted, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def minus_zero_point(b: GraphBuilder, x: Value, zero_point: Value | None, dtype: DTypeLike = np.float32) -> Value:
    floats = b.cast(_floats_before_cast(x), dtype)
    return (
        floats
        if zero_point is None or _is_symmetric_weight(x, zero_point)
        else b.sub(floats, b.cast(_floats_before_cast(zero_point), dtype))
    )


def _is_symmetric_weight(x: Value, zero_point: Value | None) -> bool:
    """Whether x is a constant from which there is nothing to subtract."""
    if zero_point is None or not x.is_constant:
        return x.is_constant
    fits = zero_point.rank <= x.rank and all(n in (1, m) for n, m in zip(zero_point.shape[::-1], x.shape[::-1]))
    return fits and zero_point.is_constant and not np.count_nonzero(zero_point.constant)


def _floats_before_cast(quantised: Value) -> Value:
    """If `round_and_saturate` made these integers, the same numbers before its cast, which may then never run."""
    cast = quantised.producer
    clip = cast.inputs[0].producer if cast and cast.op == "cast" and quantised.dtype.kind in "iu" else None
    if clip is None or clip.param != ops.ClipParam(np.iinfo(quantised.dtype).min, np.iinfo(quantised.dtype).max):
        return quantised
    return clip.output if _is_whole(clip.inputs[0]) else quantised


def _is_whole(x: Value, depth: int = 2) -> bool:
    node = x.producer
    if node is None or not depth:
        return x.is_constant and not (x.constant % 1).any()
    if node.op == "elementwise_add":
        return all(_is_whole(term, depth - 1) for term in node.inputs)
    return node.op == "round" or (node.op == "cast" and node.inputs[0].dtype.kind != "f")


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
    precision: np.dtype | None = None,
    saturate: bool = True,
) -> Value:
    float_type = precision or np.float32  # as in ONNX Runtime; the specification says the scale's type
    scaled = b.div(b.cast(x, float_type), b.cast(_broadcastable(b, scale, x, axis, block_size), float_type))
    dtype = zero_point.dtype if zero_point else output_dtype or np.uint8
    return round_and_saturate(b, scaled, zero_point and _broadcastable(b, zero_point, x, axis, block_size), dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
) -> Value:
    zero_point = zero_point and _broadcastable(b, zero_point, x, axis, block_size)
    scales = b.cast(_broadcastable(b, scale, x, axis, block_size), np.float32)
    if scales.is_constant and not block_size and _is_symmetric_weight(x, zero_point):
        y = b.constant(np.multiply(x.constant, scales.constant, dtype=np.float32))  # one pass over the weights, not two
    else:
        y = b.mul(minus_zero_point(b, x, zero_point), scales)
    return b.cast(y, output_dtype or scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(b: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    low = b.clip(b.reduce("min", x, range(x.rank)), None, 0)
    value_range = b.sub(b.clip(b.reduce("max", x, range(x.rank)), 0, None), low)
    is_all_zero = b.binary("equal", value_range, 0)
    scale = b.div(b.where(is_all_zero, 1, value_range), b.where(is_all_zero, b.constant(1, x.dtype), 255))
    zero_point = round_and_saturate(b, b.div(b.unary("negative", low), scale), None, np.uint8)
    return round_and_saturate(b, b.div(x, scale), zero_point, np.uint8), scale, zero_point


def _for_rows(b: GraphBuilder, parameter: Value) -> Value:
    """A scale or zero point of a product's first operand. A vector has a value for each row."""
    if parameter.rank == 1:
        return b.reshape(parameter, () if parameter.shape == (1,) else (-1, 1))
    return parameter


def integer_product(
    b: GraphBuilder,
    x: Value,
    y: Value,
    x_zero_point: Value | None,
    y_zero_point: Value | None,
    dtype: DTypeLike = np.float32,
) -> Value:
    return b.linear(
        minus_zero_point(b, x, x_zero_point and _for_rows(b, x_zero_point), dtype),
        minus_zero_point(b, y, y_zero_point, dtype),
    )


def _integer_conv(
    b: GraphBuilder, op: Operation, operands: _ConvOperands, dtype: DTypeLike, attributes: Mapping[str, Attribute]
) -> Value:
    x, weight, x_zero_point, weight_zero_point = operands
    x = minus_zero_point(b, x, x_zero_point and b.reshape(x_zero_point, ()), dtype)
    weight = minus_zero_point(b, weight, weight_zero_point and _broadcastable(b, weight_zero_point, weight, 0), dtype)
    return op.convert("Conv", x, weight, **attributes)


def _integer_sums(b: GraphBuilder, op: Operation, compute: Callable[[DTypeLike], Value]) -> Value:
    """float32 can lose the last digits of a sum. That matters only where the integers themselves are read."""
    if is_only_cast_to_float(op):
        return compute(np.float32)
    is_approximate = is_only_cast_to_float(op, after_addition=True)
    floats = compute(np.float32 if is_approximate else np.float64)
    integers = b.cast(b.unary("round", floats), np.int32)
    if is_approximate:
        float_sums(op)[integers] = floats
    return integers


def biased_sums_as_floats(b: GraphBuilder, op: Operation, x: Value) -> Value | None:
    """If x is `_integer_sums` plus a bias, the same in float32. The integers are then never computed."""
    known, node = float_sums(op), x.producer
    if node is None or node.op != "elementwise_add" or not any(term in known for term in node.inputs):
        return None
    return b.add(*(known.get(term) or b.cast(term, np.float32) for term in node.inputs))


@converts("MatMulInteger")
def matmul_integer(
    b: GraphBuilder, x: Value, y: Value, x_zero_point: Value | None, y_zero_point: Value | None, *, op: Operation
) -> Value:
    return _integer_sums(b, op, lambda dtype: integer_product(b, x, y, x_zero_point, y_zero_point, dtype))


@converts("ConvInteger")
def conv_integer(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    x_zero_point: Value | None,
    zero_point: Value | None,
    *,
    op: Operation,
    **others: Attribute,
) -> Value:
    return _integer_sums(
        b, op, lambda dtype: _integer_conv(b, op, (x, weight, x_zero_point, zero_point), dtype, others)
    )


def _requantised(
    b: GraphBuilder, total: Value, x_scale: Value, y_scale: Value, scale: Value, zero_point: Value
) -> Value:
    x_scale, y_scale, scale = (b.cast(value, np.float32) for value in (x_scale, y_scale, scale))
    return round_and_saturate(b, b.mul(total, b.div(b.mul(x_scale, y_scale), scale)), zero_point, zero_point.dtype)


@converts("QLinearMatMul")
def qlinear_matmul(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    *result: Value,
) -> Value:
    return _requantised(
        b, integer_product(b, x, y, x_zero_point, y_zero_point), _for_rows(b, x_scale), y_scale, *result
    )


@converts("QLinearConv")
def qlinear_conv(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero_point: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None,
    *,
    op: Operation,
    **others: Attribute,
) -> Value:
    total = _integer_conv(b, op, (x, weight, x_zero_point, weight_zero_point), np.float32, others)
    total = total if bias is None else b.add(total, lowering.per_channel(b, b.cast(bias, np.float32), total))
    return _requantised(b, total, x_scale, _broadcastable(b, weight_scale, total, 1), scale, zero_point)
