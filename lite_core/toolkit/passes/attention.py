"""Passes that let attention read and write through strides, without the transposes that split and join its heads."""

from __future__ import annotations

import attrs

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import feeds_only, for_ops
from lite_core.sizes import same
from lite_core.toolkit.chain import ELEMENTWISE_OPS
from lite_core.toolkit.passes.copies import views_behind
from lite_core.toolkit.strided import Strided
from lite_core.toolkit.views import VIEW_OPS, StridedAttentionParam, view_of

_HEADS_LAST = (0, 2, 1, 3)


def move_transposes_to_attention(graph: Graph, target: str) -> None:
    """PyTorch's attention layer puts the sequence axis first, so a projection separates it from each transpose."""
    rules = _multiply_before_transposing, _join_heads_plainly, _join_heads_in_final_order, _join_heads_before_masking
    if any(node.op == "attention" for node in graph.nodes):
        rewrite(graph, *rules, target=target)


def use_strided_attention(graph: Graph, target: str) -> None:
    rewrite(graph, _read_heads_in_place, _write_heads_last, target=target)


def _reorders_rows(node: Node) -> bool:
    return node.op == "transpose" and node.param.perm[-1] == node.output.rank - 1


def _as_joined_heads(b: Rewriter, value: Value) -> Value | None:
    """If `value` is attention's result with its heads joined, spell it with the transpose that attention absorbs."""
    source, view, _ = views_behind(b, value, shared=True)[0]
    if b.producer(source, "attention") is None:
        return None
    joined = b.transpose(source, _HEADS_LAST)
    is_same = joined.producer is not None and (view.offset, view.runs) == (0, view_of(joined.producer).runs)
    return b.reshape(joined, value.shape) if is_same else None


@for_ops("transpose")
def _join_heads_plainly(b: Rewriter, node: Node) -> Value | None:
    """With a batch of one, several other permutations also join the heads."""
    return _as_joined_heads(b, node.output) if node.param.perm != _HEADS_LAST else None


@for_ops("fc")
def _multiply_before_transposing(b: Rewriter, node: Node) -> Value | None:
    transpose = b.producer(node.inputs[0])
    if transpose is None or not _reorders_rows(transpose) or not feeds_only(node.output, "attention", VIEW_OPS):
        return None
    return b.apply(transpose.param, b.apply(node.param, transpose.inputs[0], *node.inputs[1:]))


@for_ops("transpose")
def _join_heads_in_final_order(b: Rewriter, node: Node) -> Value | None:
    """Move a transpose from after the output projection to before it, if there it only joins the heads."""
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


@for_ops("transpose")
def _join_heads_before_masking(b: Rewriter, node: Node) -> Value | None:
    """Move the transpose before an elementwise op on attention's result, if the other operands do not vary by head."""
    masking = b.producer(node.inputs[0], *ELEMENTWISE_OPS) if node.param.perm == _HEADS_LAST else None
    if masking is None:
        return None
    others = [x for x in masking.inputs if not b.producer(x, "attention")]
    padded = {x: (1,) * (4 - x.rank) + x.shape for x in others}
    if len(others) != len(masking.inputs) - 1 or any(shape[1] != 1 for shape in padded.values()):
        return None
    moved = {x: b.reshape(x, [shape[axis] for axis in _HEADS_LAST]) for x, shape in padded.items()}
    return b.apply(masking.param, *(moved.get(x) or b.transpose(x, _HEADS_LAST) for x in masking.inputs))


def _has_dense_rows(view: Strided) -> bool:
    return view.strides is not None and (not view.axes[-1] or same(view.strides[-1], 1))


@for_ops("attention")
def _read_heads_in_place(b: Rewriter, node: Node) -> Value | None:
    options = [views_behind(b, value, shared=True) for value in node.inputs[:3]]
    sources, views, _ = zip(*(next(way for way in ways if _has_dense_rows(way[1])) for ways in options))
    return b.apply(attrs.evolve(StridedAttentionParam.of(node), views=views), *sources, *node.inputs[3:])


@for_ops("transpose")
def _write_heads_last(b: Rewriter, node: Node) -> Value | None:
    inner = b.producer(node.inputs[0], "strided_attention")
    if inner is None or inner.param.heads_last or node.param.perm != _HEADS_LAST:
        return None
    return b.apply(attrs.evolve(inner.param, heads_last=True), *inner.inputs)
