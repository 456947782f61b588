"""The operators of com.microsoft on weights of a few bits, with a scale and a zero point for each block."""

import math
from typing import Literal

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import static
from lite_onnx.converters.common import add_optional, as_index, constant_of, microsoft, static_size
from lite_onnx.converters.quantised import minus_zero_point
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, was_widened
from lite_onnx.tensors import PackedWeight

# bitsandbytes' two types, by MatMulBnb4's `quant_type`: a float of 4 bits, and quantiles of the normal distribution.
_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_CODEBOOKS = (
    (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES)),
    (
        *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
    ),
)


def _product(b: GraphBuilder, param: ops.QuantisedFcParam, x: Value, depth: int, *weights: np.ndarray) -> Value:
    """`weights` are the packed rows, their scales and their zero points."""
    if x.dtype.kind != "f" or x.rank == 0:
        raise ShapeError(f"it cannot multiply {x}")
    packed, scale, zero_point = weights
    rows = b.reshape(b.cast(x, np.float32), (*x.shape[:-1], depth))
    return b.cast(
        b.apply(param, rows, b.constant(packed), b.constant(scale, np.float32), b.constant(zero_point)), x.dtype
    )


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
    accuracy_level: int = 0,  # the lowest precision allowed for x: 4 is int8
    bits: Literal[2, 4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`groups` is g_idx, the block of each of the K input features. An empty weight is an omitted projection."""
    if packed.type.size == 0:
        return add_optional(b, b.full((*x.shape[:-1], N), 0, x.dtype), bias)
    if block_size < 1:
        raise ShapeError(f"its blocks cannot have {block_size} values")
    packing = ops.BlockFormat(bits, block_size)
    blocks = packing.blocks(K)
    weight, block_scales = constant_of(packed, "weight").reshape(N, -1), constant_of(scales, "scale").reshape(N, blocks)
    zero_points: np.ndarray = np.full((1, 1), 1 << bits - 1, np.uint8)
    if zero_point is not None:
        given = constant_of(zero_point, "zero point").reshape(N, -1)
        zero_points = (packing.unpacked(given) if given.dtype == np.uint8 else given.astype(np.float32))[:, :blocks]
    block = np.arange(K) // block_size if groups is None else constant_of(groups, "g_idx")[:K]
    if K and (block.min() < 0 or block.max() >= blocks):
        raise ShapeError(f"its g_idx names blocks that are not among the {blocks}")
    order = np.argsort(block, kind="stable")
    if not np.array_equal(block[order], np.arange(K) // block_size):  # blocks of unequal sizes cannot be packed
        offsets = np.broadcast_to(zero_points, block_scales.shape)[:, block]
        floats = np.subtract(packing.unpacked(weight)[:, :K], offsets, dtype=np.float32) * block_scales[:, block]
        return add_optional(b, b.linear(x, b.constant(floats, x.dtype), transposed=True), bias)
    if not np.array_equal(order, np.arange(K)):  # the features are put in the order of their blocks
        x = b.gather(b.reshape(x, (*x.shape[:-1], K)), b.constant(order), -1)
        weight = packing.packed(packing.unpacked(weight)[:, order])
    param = ops.QuantisedFcParam(packing, may_quantise_input=accuracy_level == 4)
    return add_optional(b, _product(b, param, x, K, weight, block_scales, zero_points), bias)


@converts(*microsoft("MatMulBnb4"))
def matmul_bnb4(
    b: GraphBuilder,
    x: Value,
    packed: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: bool = True,
    training_mode: bool = False,
) -> Value:
    """Blocks run on from row to row of the weight [N, K], and a byte holds its first value in its high bits."""
    if min(K, N, block_size) < 1:
        raise ShapeError(f"it cannot have {N} rows of {K} weights in blocks of {block_size}")
    stored, scales = constant_of(packed, "weight").ravel(), constant_of(absmax, "scale").ravel()
    if stored.dtype != np.uint8 or stored.size < -(-N * K // 2) or scales.size < -(-N * K // block_size):
        raise ShapeError(f"{packed} and {absmax} do not hold {N} rows of {K} weights in blocks of {block_size}")
    # Smaller blocks, each within one of the file's, end where the rows do.
    packing = ops.BlockFormat(4, math.gcd(K, block_size), _CODEBOOKS[quant_type])
    if packing.block_size < block_size:
        scales = scales[np.arange(0, N * K, packing.block_size) // block_size]
    parameters = scales[: N * packing.blocks(K)].reshape(N, -1), np.zeros((1, 1), np.uint8)
    if transB and K % 2 == 0 and x.rank:  # swapping each pair of features lets the file's bytes serve as they are
        pairs = b.reshape(x, (*x.shape[:-1], K // 2, 2))
        x = b.reshape(b.narrow(pairs, -1, 1, 2, -1), (*x.shape[:-1], K))
        return _product(b, ops.QuantisedFcParam(packing), x, K, stored[: N * K // 2].reshape(N, -1), *parameters)
    rows = packing.packed(packing.unpacked(stored << 4 | stored >> 4)[: N * K].reshape(N, K))
    if transB:
        return _product(b, ops.QuantisedFcParam(packing), x, K, rows, *parameters)
    return b.linear(x, b.constant(packing.real_values(rows, *parameters, K), x.dtype))


def _packed_rows(table: Value, bits: int, block_size: int) -> tuple[ops.BlockFormat, np.ndarray] | None:
    """A matrix as the file's own bytes, unless its rows start in the middle of a byte."""
    if not isinstance(table, PackedWeight):
        return ops.BlockFormat(bits, block_size), constant_of(table, "table")
    rows, length = map(static, table.shape)
    if length * table.bits % 8:
        return None
    half = 1 << table.bits - 1
    signed_values = (*range(half), *range(-half, 0)) if table.dtype == np.int8 else ()
    return ops.BlockFormat(table.bits, block_size, signed_values), table.stored.reshape(rows, length * table.bits // 8)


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
    if block_size < 1:
        raise ShapeError(f"its blocks cannot have {block_size} values")
    shape = [static_size(size, "table's shape") for size in table.shape]
    unpacked, holds_bytes = ops.BlockFormat(bits).unpacked, not was_widened(op, table)
    if holds_bytes:  # which hold several values each
        shape[-1] *= 8 // bits
        if zero_point is not None:
            zero_point = b.constant(unpacked(constant_of(zero_point, "zero point"))[..., : scales.shape[-1]])
    expected = (*shape[:blocked], -(-shape[blocked] // block_size), *shape[blocked + 1 :])
    if any(each.shape != expected for each in filter(None, (scales, zero_point))):
        raise ShapeError(f"its scales and zero points must have shape {list(expected)}")
    middle = b.constant(holds_bytes << bits - 1, table.dtype)

    index = as_index(b, index)
    index = b.where(b.binary("less_than", index, 0), b.add(index, shape[axis]), index)
    inside = b.clip(index, 0, shape[axis] - 1)

    def for_each_value(blockwise: Value) -> Value:
        if blocked == axis:
            return b.gather(blockwise, b.div(inside, block_size), axis)
        position = blocked if blocked < axis else blocked + index.rank - 1
        return b.gather(b.gather(blockwise, inside, axis), b.div(b.arange(shape[blocked]), block_size), position)

    if (table.rank, axis, blocked) == (2, 0, 1) and (stored := _packed_rows(table, bits, block_size)):
        rows, row_scales = (b.gather(each, inside) for each in (b.constant(stored[1]), b.cast(scales, np.float32)))
        offsets = b.gather(zero_point, inside) if zero_point else middle
        y = b.apply(ops.DequantiseBlocksParam(stored[0], shape[1]), rows, row_scales, offsets)
    else:
        values = b.constant(unpacked(constant_of(table, "table"))) if holds_bytes else table
        integers = minus_zero_point(
            b, b.gather(values, inside, axis), for_each_value(zero_point) if zero_point else middle
        )
        y = b.mul(integers, b.cast(for_each_value(scales), np.float32))
    is_inside = b.reshape(b.binary("equal", inside, index), (*index.shape, *[1] * (table.rank - 1 - axis)))
    return b.where(is_inside, b.cast(y, scales.dtype), 0)
