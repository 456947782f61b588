"""Giving layers their weights as integers, and putting each `dequantise` next to the layer that reads it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value, numerics
from lite_core.graph.matching import for_ops, operand_orders
from lite_core.graph.quantised import QuantisedArray, QuantisedConstant

_QUANTISED_LAYERS = ("quantised_conv2d", "quantised_fc")
_MOVEMENT = ("reshape", "transpose", "slice", "expand", "gather")
_MOST_OPS_BACK = 8


@for_ops("conv2d", "fc", "gather")
def keep_weights_quantised(b: Rewriter, node: Node) -> Value | None:
    weight = node.inputs[0 if node.op == "gather" else 1]
    if not isinstance(weight, QuantisedConstant):
        return None
    if node.op == "gather":
        y = _gathered_rows(b, weight.quantised, node)
    else:
        x, _, *bias = (value if value is weight else b.cast(value, np.float32) for value in node.inputs)
        y = _fc(b, x, weight.quantised, bias) if node.op == "fc" else _conv(b, x, weight.quantised, bias, node.param)
    return y and b.cast(y, node.output.dtype)


def _conv(b: Rewriter, x: Value, weight: QuantisedArray, bias: list[Value], param: ops.ConvParam) -> Value | None:
    channels = len(weight.integers)
    if weight.scale.size != len(weight.scale) or len(weight.scale) not in (1, channels):
        return None
    vectors = (np.broadcast_to(array.ravel(), channels).copy() for array in (weight.scale, weight.zero_point))
    return b.apply(ops.QuantisedConvParam.like(param), x, *map(b.constant, (weight.integers, *vectors)), *bias)


def _fc(b: Rewriter, x: Value, weight: QuantisedArray, bias: list[Value]) -> Value | None:
    if not isinstance(x.shape[-1], int) or (rows := _as_rows(weight.transposed((1, 0)))) is None:
        return None
    packing, arrays = rows
    return b.apply(ops.QuantisedFcParam(packing), x, *map(b.constant, arrays), *bias)


def _gathered_rows(b: Rewriter, table: QuantisedArray, node: Node) -> Value | None:
    """An embedding's rows are dequantised after they are picked."""
    if table.integers.ndim != 2 or node.param.axis != 0:
        return None
    index = node.inputs[1]

    def picked(array: np.ndarray) -> Value:
        return b.apply(node.param, b.constant(array), index)

    if len(table.scale) == 1 and table.scale.shape[1] in (1, table.integers.shape[1]):
        scale, zero_point = b.constant(table.scale[0]), b.constant(table.zero_point[0])
        return b.apply(ops.DequantiseParam(), picked(table.integers), scale, zero_point)
    if (rows := _as_rows(table)) is None:
        return None
    return b.apply(ops.DequantiseBlocksParam(rows[0], table.integers.shape[1]), *map(picked, rows[1]))


def _as_rows(matrix: QuantisedArray) -> tuple[ops.BlockFormat, list[np.ndarray]] | None:
    """The packed rows with their scales and zero points, unless the scales vary in blocks of rows or by element."""
    (rows, length), (row_scales, blocks) = matrix.integers.shape, matrix.scale.shape
    if row_scales not in (1, rows) or 1 < blocks == length:
        return None
    packing = ops.BlockFormat(matrix.bits, matrix.block_size if blocks > 1 else 0)
    integers = matrix.integers
    scale, zero_point = (np.broadcast_to(array, (rows, blocks)).copy() for array in (matrix.scale, matrix.zero_point))
    if matrix.bits < 8:
        offset = 1 << matrix.bits - 1 if integers.dtype == np.int8 else 0
        integers, zero_point = packing.packed((integers + offset).view(np.uint8)), (zero_point + offset).view(np.uint8)
    return packing, [integers, scale, zero_point]


def _behind_movement(b: Rewriter, x: Value) -> tuple[Node, list[Node]] | None:
    """The per-tensor `dequantise` whose elements x holds, and the ops that moved them, the last first."""
    moves: list[Node] = []
    while len(moves) < _MOST_OPS_BACK and (move := b.producer(x, *_MOVEMENT)):
        moves.append(move)
        x = move.inputs[0]
    node = b.producer(x, "dequantise", shared=True)
    is_per_tensor = node is not None and node.inputs[0].shape == x.shape and _has_one_scale(node)
    return (node, moves) if node and is_per_tensor else None


def _has_one_scale(node: Node) -> bool:
    return all(value.type.size == 1 for value in node.inputs[1:])


def _moved_integers(b: Rewriter, dequantise: Node, moves: list[Node]) -> Value:
    q = dequantise.inputs[0]
    for move in reversed(moves):
        q = b.apply(move.param, q, *move.inputs[1:])
    return q


@for_ops("quantise")
def _drop_round_trip(b: Rewriter, node: Node) -> Value | None:
    """To quantise what was dequantised with the same parameters gives the same integers."""
    if node.param.limits or node.param.multiplies or (found := _behind_movement(b, node.inputs[0])) is None:
        return None
    scale, zero_point = (value.scalar for value in node.inputs[1:])
    source = found[0].inputs
    if not scale or zero_point is None or (source[1].scalar, source[2].scalar) != (scale, zero_point):
        return None
    is_same = source[0].dtype == node.output.dtype and node.inputs[0].shape == node.output.shape
    return _moved_integers(b, *found) if is_same and numerics.is_in_range(scale, np.float32) else None


@for_ops(*_QUANTISED_LAYERS)
def _dequantise_last(b: Rewriter, node: Node) -> Value | None:
    if (found := _behind_movement(b, node.inputs[0])) is None or not found[1]:
        return None
    scalars = (b.reshape(value, ()) for value in found[0].inputs[1:])
    return b.apply(node.param, b.apply(ops.DequantiseParam(), _moved_integers(b, *found), *scalars), *node.inputs[1:])


def _factors(b: Rewriter, x: Value, ops_back: int = 3) -> Iterator[Value]:
    if ops_back and (node := b.producer(x, "elementwise_mul", shared=True)):
        for operand in node.inputs:
            yield from _factors(b, operand, ops_back - 1)
    else:
        yield x


@for_ops("elementwise_mul")
def _scale_before_product(b: Rewriter, node: Node) -> Value | None:
    """Dynamic quantisation multiplies a product's sums by its operands' scales. Those belong in their `dequantise`."""
    for sums, multiplier in operand_orders(node):
        product = b.producer(sums, "matmul", *_QUANTISED_LAYERS)
        has_bias = product is not None and len(product.inputs) > 4
        if product is None or has_bias or sums.type != node.output.type:
            continue
        factors, operands = list(_factors(b, multiplier)), list(product.inputs)
        for position, operand in enumerate(operands[:2]):
            if (scale := _dynamic_scale(b, operand)) in factors and operand.producer:
                factors.remove(scale)
                q, _, zero_point = operand.producer.inputs
                operands[position] = b.apply(ops.DequantiseParam(), q, scale, zero_point)
        if operands != product.inputs and b.sensitivity.may_round(sums, node.output):
            y = b.apply(product.param, *operands)
            for factor in factors:
                y = b.mul(y, factor)
            return y
    return None


def _dynamic_scale(b: Rewriter, x: Value) -> Value | None:
    """If x is dynamically quantised integers less their zero point, the scale that they still lack."""
    node = b.producer(x, "dequantise", shared=True)
    found = node and node.inputs[1].scalar == 1 and b.producer(node.inputs[2], "quantisation_range", shared=True)
    return found.outputs[0] if found else None


RULES = (_drop_round_trip, _dequantise_last, _scale_before_product)
