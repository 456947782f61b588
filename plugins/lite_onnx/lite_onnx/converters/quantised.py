"""Quantised operators. Their integers are held exactly in floats, so that the float kernels serve them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import resolve_axis
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, is_only_cast_to_float


def _spread(b: GraphBuilder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, which is for the whole tensor, an axis or blocks, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = resolve_axis(axis, x.rank)
    if block_size:
        return b.gather(parameter, b.div(b.arange(x.shape[axis]), block_size), axis)
    if parameter.rank != 1:
        raise ShapeError(f"a scale or zero point of shape {list(parameter.shape)} needs a block size")
    return lowering.per_channel(b, b.reshape(parameter, [x.shape[axis]]), x, axis)


def rounded(b: GraphBuilder, steps: Value, zero: Value | None, dtype: Any) -> Value:
    """A number of steps from the zero point, as the nearest value of an integer type."""
    if np.dtype(dtype).kind not in "iu" or np.dtype(dtype).itemsize > 2:
        raise ShapeError(f"cannot quantise to {dtype}")
    whole = b.cast(b.unary("round", steps), np.float32)
    shifted = whole if zero is None else b.add(whole, b.cast(zero, np.float32))
    return b.cast(b.clip(shifted, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def centred(b: GraphBuilder, x: Value, zero: Value | None, dtype: Any = np.float32) -> Value:
    real = b.cast(_before_cast(x), dtype)
    return real if zero is None else b.sub(real, b.cast(_before_cast(zero), dtype))


def _before_cast(codes: Value) -> Value:
    """The floats that `rounded` made these integers from, if it did. The integers are then often never stored."""
    cast = codes.producer
    clip = cast.inputs[0].producer if cast and cast.op == "cast" and codes.dtype.kind in "iu" else None
    if clip is None or clip.param != ops.ClipParam(np.iinfo(codes.dtype).min, np.iinfo(codes.dtype).max):
        return codes
    return clip.output if _is_whole(clip.inputs[0]) else codes


def _is_whole(x: Value, steps: int = 2) -> bool:
    node = x.producer
    if node is None or not steps:
        return x.is_constant and not (x.constant % 1).any()
    if node.op == "elementwise_add":
        return all(_is_whole(term, steps - 1) for term in node.inputs)
    return node.op == "round" or (node.op == "cast" and node.inputs[0].dtype.kind != "f")


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
    precision: np.dtype | None = None,
    saturate: bool = True,
) -> Value:
    real = precision or np.float32  # as in ONNX Runtime, where the specification has the scale's type
    steps = b.div(b.cast(x, real), b.cast(_spread(b, scale, x, axis, block_size), real))
    dtype = zero.dtype if zero else output_dtype or np.uint8
    return rounded(b, steps, zero and _spread(b, zero, x, axis, block_size), dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
) -> Value:
    steps = centred(b, x, zero and _spread(b, zero, x, axis, block_size))
    y = b.mul(steps, b.cast(_spread(b, scale, x, axis, block_size), np.float32))
    return b.cast(y, output_dtype or scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(b: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    low = b.clip(b.reduce("min", x, range(x.rank)), None, 0)
    span = b.sub(b.clip(b.reduce("max", x, range(x.rank)), 0, None), low)
    is_flat = b.binary("equal", span, 0)
    scale = b.div(b.where(is_flat, 1, span), b.where(is_flat, b.constant(1, x.dtype), 255))
    zero = rounded(b, b.div(b.unary("negative", low), scale), None, np.uint8)
    return rounded(b, b.div(x, scale), zero, np.uint8), scale, zero


def _for_rows(b: GraphBuilder, parameter: Value | None) -> Value | None:
    """A vector beside a product's first operand has a value for each row."""
    if parameter is not None and parameter.rank == 1:
        return b.reshape(parameter, () if parameter.shape == (1,) else (-1, 1))
    return parameter


def integer_product(
    b: GraphBuilder, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None, dtype: Any = np.float32
) -> Value:
    return b.linear(centred(b, x, _for_rows(b, x_zero), dtype), centred(b, y, y_zero, dtype))


def _integer_conv(b: GraphBuilder, op: Operation, operands: Any, dtype: Any, attributes: Any) -> Value:
    x, weight, x_zero, weight_zero = operands
    x = centred(b, x, x_zero and b.reshape(x_zero, ()), dtype)
    weight = centred(b, weight, weight_zero and _spread(b, weight_zero, weight, 0), dtype)
    return op.convert("Conv", x, weight, **attributes)


def _integer_sums(b: GraphBuilder, op: Operation, compute: Callable[[Any], Value]) -> Value:
    """float32 can lose the last digits of a sum. That matters only where the integers themselves are read."""
    if is_only_cast_to_float(op):
        return compute(np.float32)
    is_approximate = is_only_cast_to_float(op, after_addition=True)
    return b.cast(b.unary("round", compute(np.float32 if is_approximate else np.float64)), np.int32)


@converts("MatMulInteger")
def matmul_integer(
    b: GraphBuilder, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None, *, op: Operation
) -> Value:
    return _integer_sums(b, op, lambda dtype: integer_product(b, x, y, x_zero, y_zero, dtype))


@converts("ConvInteger")
def conv_integer(
    b: GraphBuilder, x: Value, weight: Value, x_zero: Value | None, zero: Value | None, *, op: Operation, **others: Any
) -> Value:
    return _integer_sums(b, op, lambda dtype: _integer_conv(b, op, (x, weight, x_zero, zero), dtype, others))


def _rescaled(b: GraphBuilder, total: Value, x_scale: Any, y_scale: Value, scale: Value, zero: Value) -> Value:
    x_scale, y_scale, scale = (b.cast(value, np.float32) for value in (x_scale, y_scale, scale))
    return rounded(b, b.mul(total, b.div(b.mul(x_scale, y_scale), scale)), zero, zero.dtype)


@converts("QLinearMatMul")
def qlinear_matmul(
    b: GraphBuilder, x: Value, x_scale: Value, x_zero: Value, y: Value, y_scale: Value, y_zero: Value, *result: Value
) -> Value:
    return _rescaled(b, integer_product(b, x, y, x_zero, y_zero), _for_rows(b, x_scale), y_scale, *result)


@converts("QLinearConv")
def qlinear_conv(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    *,
    op: Operation,
    **others: Any,
) -> Value:
    total = _integer_conv(b, op, (x, weight, x_zero, weight_zero), np.float32, others)
    total = total if bias is None else b.add(total, lowering.per_channel(b, b.cast(bias, np.float32), total))
    return _rescaled(b, total, x_scale, _spread(b, weight_scale, total, 1), scale, zero)
