"""A pass that brings transposes up to attention, which reads and writes through them for nothing.

PyTorch's own attention layer puts the sequence first, so that a product stands in their way on either side.
"""

from __future__ import annotations

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import feeds_only
from lite_core.toolkit.chain import ELEMENTWISE_OPS
from lite_core.toolkit.views import VIEW_OPS, view_of, views_behind

_HEADS_LAST = (0, 2, 1, 3)


def transpose_at_attention(graph: Graph, target: str) -> None:
    rules = _multiply_before_transposing, _join_heads_plainly, _join_heads_in_final_order, _join_heads_before_masking
    if any(node.op == "attention" for node in graph.nodes):
        rewrite(graph, *rules, target=target)


def _reorders_rows(node: Node) -> bool:
    return node.op == "transpose" and node.param.perm[-1] == node.output.rank - 1


def _as_joined_heads(b: Rewriter, value: Value) -> Value | None:
    """The same value by way of the one transpose that attention can do itself, if it is that."""
    source, view, _ = views_behind(b, value, shared=True)[0]
    if b.producer(source, "attention") is None:
        return None
    joined = b.transpose(source, _HEADS_LAST)
    is_same = joined.producer is not None and (view.offset, view.runs) == (0, view_of(joined.producer).runs)
    return b.reshape(joined, value.shape) if is_same else None


def _join_heads_plainly(b: Rewriter, node: Node) -> Value | None:
    """With a batch of one, other transposes do the same."""
    return _as_joined_heads(b, node.output) if node.op == "transpose" and node.param.perm != _HEADS_LAST else None


def _multiply_before_transposing(b: Rewriter, node: Node) -> Value | None:
    transpose = b.producer(node.inputs[0]) if node.op == "fc" else None
    if transpose is None or not _reorders_rows(transpose) or not feeds_only(node.output, "attention", VIEW_OPS):
        return None
    return b.apply(transpose.param, b.apply(node.param, transpose.inputs[0], *node.inputs[1:]))


def _join_heads_in_final_order(b: Rewriter, node: Node) -> Value | None:
    """The rows of a product of attention's result are transposed to the order that joining the heads gives."""
    if not _reorders_rows(node):
        return None
    reshape = b.producer(node.inputs[0], "reshape")
    product = b.producer(reshape.inputs[0] if reshape else node.inputs[0], "fc")
    if product is None or product.output.shape[-1] != node.output.shape[-1]:
        return None
    x, *weights = product.inputs
    rows = b.apply(node.param, b.reshape(x, (*node.inputs[0].shape[:-1], x.shape[-1])))
    joined = _as_joined_heads(b, rows)
    return joined and b.apply(product.param, joined, *weights)


def _join_heads_before_masking(b: Rewriter, node: Node) -> Value | None:
    """An elementwise op on attention's result, whose other operands are the same for all heads."""
    joins_heads = node.op == "transpose" and node.param.perm == _HEADS_LAST
    masking = b.producer(node.inputs[0], *ELEMENTWISE_OPS) if joins_heads else None
    if masking is None:
        return None
    others = [x for x in masking.inputs if not b.producer(x, "attention")]
    padded = {x: (1,) * (4 - x.rank) + x.shape for x in others}
    if len(others) != len(masking.inputs) - 1 or any(shape[1] != 1 for shape in padded.values()):
        return None
    moved = {x: b.reshape(x, [shape[axis] for axis in _HEADS_LAST]) for x, shape in padded.items()}
    return b.apply(masking.param, *(moved.get(x) or b.transpose(x, _HEADS_LAST) for x in masking.inputs))
