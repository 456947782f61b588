"""Embeddings from a table of a few bits."""

from __future__ import annotations

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_cpu.layers.strips import refuses_format
from lite_cpu.params import GatherPackedRowsParam


@for_ops("dequantise_blocks")
def gather_packed_rows(b: Rewriter, node: Node) -> Value:
    return _with_gather(b, node) or node.param.expand(b, *node.inputs)


def _with_gather(b: Rewriter, node: Node) -> Value | None:
    """One op picks the rows, their scales and their zero points, and dequantises them."""
    if (gather := b.producer(node.inputs[0], "gather")) is None or gather.param.axis != 0:
        return None
    index = gather.inputs[1]

    def table_of(rows: Value) -> Value | None:
        picks = b.producer(rows, "gather", shared=True)
        is_alike = picks is not None and picks.param == gather.param and picks.inputs[1] is index
        return picks.inputs[0] if picks and is_alike and picks.inputs[0].is_constant else None

    values, scale, zero_point = map(table_of, node.inputs)
    if node.inputs[2].is_constant and node.inputs[2].type.size == 1:
        zero_point = node.inputs[2]
    if not (values and scale and zero_point) or values.rank != 2 or scale.shape[0] != values.shape[0]:
        return None
    if zero_point.shape != scale.shape and zero_point is not node.inputs[2]:
        return None
    if refuses_format(node.param.format, node.param.length, values):
        return None
    return b.apply(GatherPackedRowsParam(node.param, gather.param.wraps), index, values, scale, zero_point)
