"""The operators that ONNX Runtime's quantisers write, in the domain com.microsoft."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim
from lite_core.toolkit.formulas import move_axis
from lite_onnx.converters.common import as_index, constant_of, fixed, microsoft, plus
from lite_onnx.converters.quantised import centred, dequantize, dynamic_quantize, integer_product, quantize, rounded
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, was_widened


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """The values in bytes that hold the lowest bits first, along the last axis."""
    values = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (values & (1 << bits) - 1).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@converts(*microsoft("MatMulNBits"))
def matmul_n_bits(
    b: GraphBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # the least that is asked for, and float32 is the most
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`groups` gives each of the K inputs a block. An empty weight stands for a projection that is left out."""
    if packed.type.size == 0:
        return plus(b, b.full((*x.shape[:-1], N), 0, x.dtype), bias)
    blocks = -(-K // block_size)
    weight = _unpacked(constant_of(packed, "weight").reshape(N, -1), bits).astype(np.float32)
    steps = constant_of(scales, "scale").reshape(N, blocks)
    offsets = np.full((1, blocks), 1 << bits - 1, np.uint8)
    if zeros is not None:
        given = constant_of(zeros, "zero point").reshape(N, -1)
        offsets = (_unpacked(given, bits) if given.dtype == np.uint8 else given)[:, :blocks]
    if groups is None:
        in_blocks = weight.reshape(N, blocks, block_size)
        in_blocks -= offsets[..., None]
        in_blocks *= steps[..., None]
    else:
        block = constant_of(groups, "g_idx")[:K]
        if block.min() < 0 or block.max() >= blocks:
            raise ShapeError(f"its g_idx names blocks that are not among the {blocks}")
        weight = (weight[:, :K] - offsets[:, block]) * steps[:, block]
    return plus(b, b.linear(x, b.constant(weight[:, :K], x.dtype), transposed=True), bias)


@converts(*microsoft("GatherBlockQuantized"))
def gather_block_quantized(
    b: GraphBuilder,
    table: Value,
    index: Value,
    scales: Value,
    zeros: Value | None,
    *,
    op: Operation,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only what is gathered becomes floats. An index outside the table gives zeros."""
    axis, blocked = (resolve_axis(each, table.rank) for each in (gather_axis, quantize_axis))
    if not was_widened(op, table):  # plain bytes, which hold several values each
        table = b.constant(_unpacked(constant_of(table, "table"), bits))
        if zeros is None:
            zeros = b.constant(np.full(scales.shape, 1 << bits - 1, np.uint8))
        else:
            zeros = b.constant(_unpacked(constant_of(zeros, "zero point"), bits)[..., : scales.shape[-1]])
    if block_size < 1:
        raise ShapeError(f"its blocks cannot have {block_size} values")
    shape = [fixed(size, "table's shape") for size in table.shape]
    expected = (*shape[:blocked], -(-shape[blocked] // block_size), *shape[blocked + 1 :])
    if any(each.shape != expected for each in filter(None, (scales, zeros))):
        raise ShapeError(f"its scales and zero points must have shape {list(expected)}")

    index = as_index(b, index)
    index = b.where(b.binary("less_than", index, 0), b.add(index, shape[axis]), index)
    inside = b.clip(index, 0, shape[axis] - 1)

    def for_each_value(blockwise: Value) -> Value:
        if blocked == axis:
            return b.gather(blockwise, b.div(inside, block_size), axis)
        position = blocked if blocked < axis else blocked + index.rank - 1
        return b.gather(b.gather(blockwise, inside, axis), b.div(b.arange(shape[blocked]), block_size), position)

    steps = centred(b, b.gather(table, inside, axis), zeros and for_each_value(zeros))
    y = b.cast(b.mul(steps, b.cast(for_each_value(scales), np.float32)), scales.dtype)
    return b.where(b.reshape(b.binary("equal", inside, index), (*index.shape, *[1] * (table.rank - 1 - axis))), y, 0)


@converts(*microsoft("MatMulIntegerToFloat"))
def matmul_integer_to_float(
    b: GraphBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None,
    y_zero: Value | None,
    bias: Value | None,
) -> Value:
    total = b.mul(integer_product(b, x, y, x_zero, y_zero), b.cast(b.mul(x_scale, y_scale), np.float32))
    return plus(b, b.cast(total, x_scale.dtype), bias)


@converts(*microsoft("DynamicQuantizeMatMul"))
def dynamic_quantize_matmul(
    b: GraphBuilder, x: Value, y: Value, y_scale: Value, y_zero: Value | None, bias: Value | None
) -> Value:
    codes, x_scale, x_zero = dynamic_quantize(b, x)
    return matmul_integer_to_float(b, codes, y, x_scale, y_scale, x_zero, y_zero, bias)


def _channels_first(b: GraphBuilder, layer: Callable[[Value], Value], x: Value, channels_last: bool) -> Value:
    """Apply a layer that takes and gives its channels on axis 1."""
    return move_axis(b, layer(move_axis(b, x, -1, 1)), 1, -1) if channels_last else layer(x)


@converts(*microsoft("QLinearConv"))
def qlinear_conv(
    b: GraphBuilder, x: Value, *inputs: Value, op: Operation, channels_last: bool = False, **others: Any
) -> Value:
    return _channels_first(b, lambda planes: op.convert("QLinearConv", planes, *inputs, **others), x, channels_last)


@converts(*microsoft("NhwcMaxPool"))
def nhwc_max_pool(b: GraphBuilder, x: Value, *, op: Operation, **others: Any) -> Value:
    return _channels_first(b, lambda planes: op.convert("MaxPool", planes, **others)[0], x, True)


@converts(*microsoft("QGemm"))
def qlinear_gemm(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    x, weight = (b.transpose(value, (1, 0)) if flag else value for value, flag in ((x, transA), (weight, transB)))
    total = plus(b, integer_product(b, x, weight, x_zero, weight_zero), bias and centred(b, bias, None))
    y = b.mul(total, b.mul(b.mul(x_scale, weight_scale), alpha))
    return y if scale is None else rounded(b, b.div(y, scale), zero, zero.dtype if zero else x.dtype)


def _over_whole_windows(b: GraphBuilder, op: Operation, x: Value, shape: Sequence[Dim], attributes: Any) -> Value:
    """Unlike AveragePool, QLinearAveragePool counts the part of a window that hangs over the padding."""
    if attributes.get("auto_pad", "").startswith("SAME"):
        return op.convert("AveragePool", x, **attributes)
    y = op.convert("AveragePool", b.pad(x, [0] * x.rank, [0, 0, *attributes["kernel_shape"]]), **attributes)
    for axis in range(2, x.rank):
        y = b.narrow(y, axis, 0, shape[axis])
    return y


# The rest are a plain operator between a dequantisation and a quantisation. Each operand is (x, scale, zero).


def _plainly(b: GraphBuilder, op: Operation, operands: Any, scale: Value, zero: Value | None, attributes: Any) -> Value:
    reals = [dequantize(b, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    y = op.convert(op.type.removeprefix("com.microsoft.QLinear"), *reals, **attributes)
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        y = _over_whole_windows(b, op, reals[0], y.shape, attributes)
    return quantize(b, y, scale, zero, output_dtype=operands[0].dtype)


@converts(*microsoft("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"))
def qlinear_unary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    op: Operation,
    channels_last: bool = False,
    **others: Any,
) -> Value:
    return _channels_first(
        b, lambda planes: _plainly(b, op, (planes, x_scale, x_zero), scale, zero, others), x, channels_last
    )


@converts(*microsoft("QLinearAdd", "QLinearMul"))
def qlinear_binary(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    op: Operation,
) -> Value:
    return _plainly(b, op, (x, x_scale, x_zero, y, y_scale, y_zero), scale, zero, {})


@converts(*microsoft("QLinearSoftmax"))
def qlinear_softmax(
    b: GraphBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real, is_old = dequantize(b, x, x_scale, x_zero), opset < 13
    axis = resolve_axis(axis, x.rank)
    rows = b.reshape(real, (*x.shape[:axis], math.prod(x.shape[axis:]))) if is_old else real
    return quantize(b, b.reshape(b.apply(ops.SoftmaxParam(axis), rows), x.shape), scale, zero)


@converts(*microsoft("QLinearWhere"))
def qlinear_where(b: GraphBuilder, condition: Value, *operands: Value) -> Value:
    return quantize(b, b.where(condition, dequantize(b, *operands[:3]), dequantize(b, *operands[3:6])), *operands[6:])


@converts(*microsoft("QLinearConcat"))
def qlinear_concat(b: GraphBuilder, scale: Value, zero: Value, *operands: Value, op: Operation, axis: int) -> Value:
    return _plainly(b, op, operands, scale, zero, {"axis": axis})
