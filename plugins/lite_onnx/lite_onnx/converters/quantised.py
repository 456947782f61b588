"""Quantised operators. An integer product is a float one of dequantised operands, which a backend may fuse."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import resolve_axis
from lite_onnx.arguments import Attribute
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, float_sums, is_only_cast_to_float, stored_bits

_ConvOperands = tuple[Value, Value, Value | None, Value | None]
"""The input, the weight, and their zero points."""


def _per_axis(b: GraphBuilder, parameter: Value, x: Value, axis: int) -> Value:
    """A per-tensor or per-axis scale or zero point, shaped to broadcast against x."""
    if parameter.type.size == 1:
        return b.reshape(parameter, ())
    axis = resolve_axis(axis, x.rank)
    if parameter.rank != 1:
        raise ShapeError(f"a scale or zero point of shape {list(parameter.shape)} needs a block size")
    return lowering.per_channel(b, b.reshape(parameter, [x.shape[axis]]), x, axis)


def _per_element(b: GraphBuilder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    if not block_size or parameter.type.size == 1:
        return _per_axis(b, parameter, x, axis)
    return b.gather(parameter, b.div(b.arange(x.shape[resolve_axis(axis, x.rank)]), block_size), axis)


def round_and_saturate(b: GraphBuilder, scaled: Value, zero_point: Value) -> Value:
    """Finish quantising `scaled`, which is x / scale."""
    return b.apply(ops.QuantiseParam(), b.cast(scaled, np.float32), b.constant(1, np.float32), zero_point)


def minus_zero_point(b: GraphBuilder, x: Value, zero_point: Value | None, dtype: DTypeLike = np.float32) -> Value:
    if dtype == np.float32 and x.dtype.kind in "iu" and (zero_point is None or zero_point.dtype == x.dtype):
        return lowering.dequantise(b, x, b.constant(1, np.float32), zero_point or b.constant(0, x.dtype))
    return b.cast(x, dtype) if zero_point is None else b.sub(b.cast(x, dtype), b.cast(zero_point, dtype))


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
    zero_point = zero_point or b.constant(0, output_dtype or np.uint8)
    scale, zero_point = (_per_element(b, each, x, axis, block_size) for each in (scale, zero_point))
    x, scale = b.cast(x, float_type), b.cast(scale, float_type)
    if float_type != np.float32:
        return round_and_saturate(b, b.div(x, scale), zero_point)
    return b.apply(ops.QuantiseParam(), x, scale, zero_point)


def dequantised(b: GraphBuilder, x: Value, scale: Value, zero_point: Value | None) -> Value:
    scale, zero_point = (_per_axis(b, each, x, 1) for each in (scale, zero_point or b.constant(0, x.dtype)))
    return lowering.dequantise(b, x, scale, zero_point, scale.dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: GraphBuilder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    op: Operation,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: np.dtype | None = None,
) -> Value:
    dtype = output_dtype or scale.dtype
    parameters = [scale, zero_point or b.constant(0, x.dtype)]
    scale, zero_point = (
        each if block_size and each.rank == x.rank else _per_axis(b, each, x, axis) for each in parameters
    )
    return lowering.dequantise(b, x, scale, zero_point, dtype, block_size=block_size, bits=stored_bits(op, x))


@converts("DynamicQuantizeLinear")
def dynamic_quantize(b: GraphBuilder, x: Value) -> tuple[Value, Value, Value]:
    floats = b.cast(x, np.float32)
    scale, zero_point = b.apply_all(ops.QuantisationRangeParam(), floats)
    return b.apply(ops.QuantiseParam(), floats, scale, zero_point), b.cast(scale, x.dtype), zero_point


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
    weight = minus_zero_point(b, weight, weight_zero_point and _per_axis(b, weight_zero_point, weight, 0), dtype)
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
    return round_and_saturate(b, b.mul(total, b.div(b.mul(x_scale, y_scale), scale)), zero_point)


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
    return _requantised(b, total, x_scale, _per_axis(b, weight_scale, total, 1), scale, zero_point)
