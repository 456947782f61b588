"""Giving layers and embeddings their weights as the integers that the file holds."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.graph.quantised import QuantisedArray, QuantisedConstant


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
