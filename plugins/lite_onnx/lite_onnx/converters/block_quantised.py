"""The operators of com.microsoft on weights of a few bits, with a scale and a zero point for each block."""

from typing import Literal

import numpy as np

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_onnx.converters.common import add_optional, as_index, constant_of, microsoft, static_size
from lite_onnx.converters.quantised import minus_zero_point
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, was_widened


def _unpacked_bits(packed: np.ndarray, bits: int) -> np.ndarray:
    """The values in bytes that hold the lowest bits first, along the last axis."""
    values = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return (values & (1 << bits) - 1).reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@converts(*microsoft("MatMulNBits"))
def matmul_n_bits(
    b: GraphBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    zero_point: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # the lowest precision allowed, so float32 always meets it
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`groups` is g_idx, the block of each of the K input features. An empty weight is an omitted projection."""
    if packed.type.size == 0:
        return add_optional(b, b.full((*x.shape[:-1], N), 0, x.dtype), bias)
    blocks = -(-K // block_size)
    weight = _unpacked_bits(constant_of(packed, "weight").reshape(N, -1), bits).astype(np.float32)
    block_scales = constant_of(scales, "scale").reshape(N, blocks)
    zero_points = np.full((1, blocks), 1 << bits - 1, np.uint8)
    if zero_point is not None:
        given = constant_of(zero_point, "zero point").reshape(N, -1)
        zero_points = (_unpacked_bits(given, bits) if given.dtype == np.uint8 else given)[:, :blocks]
    if groups is None:
        in_blocks = weight.reshape(N, blocks, block_size)
        in_blocks -= zero_points[..., None]
        in_blocks *= block_scales[..., None]
    else:
        block = constant_of(groups, "g_idx")[:K]
        if block.min() < 0 or block.max() >= blocks:
            raise ShapeError(f"its g_idx names blocks that are not among the {blocks}")
        weight = (weight[:, :K] - zero_points[:, block]) * block_scales[:, block]
    return add_optional(b, b.linear(x, b.constant(weight[:, :K], x.dtype), transposed=True), bias)


@converts(*microsoft("GatherBlockQuantized"))
def gather_block_quantized(
    b: GraphBuilder,
    table: Value,
    index: Value,
    scales: Value,
    zero_point: Value | None,
    *,
    op: Operation,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the gathered rows are dequantised. An index outside the table gives zeros."""
    axis, blocked = (resolve_axis(each, table.rank) for each in (gather_axis, quantize_axis))
    if not was_widened(op, table):  # plain bytes, which hold several values each
        table = b.constant(_unpacked_bits(constant_of(table, "table"), bits))
        if zero_point is None:
            zero_point = b.constant(np.full(scales.shape, 1 << bits - 1, np.uint8))
        else:
            zero_point = b.constant(
                _unpacked_bits(constant_of(zero_point, "zero point"), bits)[..., : scales.shape[-1]]
            )
    if block_size < 1:
        raise ShapeError(f"its blocks cannot have {block_size} values")
    shape = [static_size(size, "table's shape") for size in table.shape]
    expected = (*shape[:blocked], -(-shape[blocked] // block_size), *shape[blocked + 1 :])
    if any(each.shape != expected for each in filter(None, (scales, zero_point))):
        raise ShapeError(f"its scales and zero points must have shape {list(expected)}")

    index = as_index(b, index)
    index = b.where(b.binary("less_than", index, 0), b.add(index, shape[axis]), index)
    inside = b.clip(index, 0, shape[axis] - 1)

    def for_each_value(blockwise: Value) -> Value:
        if blocked == axis:
            return b.gather(blockwise, b.div(inside, block_size), axis)
        position = blocked if blocked < axis else blocked + index.rank - 1
        return b.gather(b.gather(blockwise, inside, axis), b.div(b.arange(shape[blocked]), block_size), position)

    integers = minus_zero_point(b, b.gather(table, inside, axis), zero_point and for_each_value(zero_point))
    y = b.cast(b.mul(integers, b.cast(for_each_value(scales), np.float32)), scales.dtype)
    return b.where(b.reshape(b.binary("equal", inside, index), (*index.shape, *[1] * (table.rank - 1 - axis))), y, 0)
