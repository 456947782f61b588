"""Passes that replace copies by strides."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.sizes import Dim, same
from lite_core.toolkit.strided import Strided
from lite_core.types import TensorType

__all__ = ["VIEW_OPS", "StridedAttentionParam"]

VIEW_OPS = ("reshape", "transpose", "slice", "expand")


@attrs.frozen(eq=False, repr=False)
class StridedCopyParam(ops.Param):
    """Copy a view out, under `shape`."""

    ops = ("strided_copy",)

    view: Strided
    shape: tuple[Dim, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def reference(self, x: Any) -> np.ndarray:
        return self.view.take(x).reshape(self.shape)  # type: ignore[arg-type]


@attrs.frozen(eq=False, repr=False)
class StridedAttentionParam(ops.Param):
    """`attention` that reads q, k and v in place. Each view has plain `strides`, and its last axis is dense.

    The result is [batch, heads, queries, depth], or [batch, queries, heads, depth] with `heads_last`.
    """

    ops = ("strided_attention",)

    scale: float
    views: tuple[Strided, ...]
    heads_last: bool = False
    nan_to_zero: bool = False

    @classmethod
    def of(cls, node: Node) -> StridedAttentionParam:
        """This form of an `attention` or `strided_attention` node, so that one kernel serves both."""
        if isinstance(node.param, cls):
            return node.param
        views = tuple(Strided.dense(value.shape) for value in node.inputs[:3])
        return cls(node.param.scale, views, nan_to_zero=node.param.nan_to_zero)

    def infer(self, q: TensorType, *others: TensorType) -> TensorType:
        (batch, heads, queries, _), depth = self.views[0].shape, self.views[2].shape[3]
        return q.with_shape((batch, queries, heads, depth) if self.heads_last else (batch, heads, queries, depth))

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        attention = ops.AttentionParam(self.scale, self.nan_to_zero)
        y = attention.reference(*map(Strided.take, self.views, inputs), *inputs[3:])
        return y.swapaxes(1, 2) if self.heads_last else y


def view_of(node: Node) -> Strided:
    """What a transpose, slice, expand or strided copy reads of its input."""
    view = node.param.view if node.op == "strided_copy" else Strided.dense(node.inputs[0].shape).after(node)
    assert view is not None
    return view


def views_behind(b: Rewriter, value: Value, *, shared: bool) -> list[tuple[Value, Strided, list[Node]]]:
    """Each way to read `value` from an earlier one, and the nodes that it passes over. The furthest is first."""
    found = [(value, Strided.dense(value.shape), [])]  # type: ignore[var-annotated]
    passed: list[Node] = []
    while len(passed) < 8 and (node := b.producer(value, *VIEW_OPS, shared=shared)):
        value, passed = node.inputs[0], [node, *passed]
        view: Strided | None = Strided.dense(value.shape)
        for step in passed:
            view = view and view.after(step)
        if view is not None:
            found.append((value, view, passed))
    return found[::-1]


def attend_in_place(graph: Graph, target: str) -> None:
    """Let attention read its operands, and write its result, without the copies that split and join heads."""
    rewrite(graph, _read_heads_in_place, _write_heads_last, target=target)


def merge_copies(graph: Graph, target: str) -> None:
    """Make each run of transposes, slices and expands one copy."""
    rewrite(graph, _merge_copies, target=target)


def _has_dense_rows(view: Strided) -> bool:
    return view.strides is not None and (not view.axes[-1] or same(view.strides[-1], 1))


def _read_heads_in_place(b: Rewriter, node: Node) -> Value | None:
    if node.op != "attention":
        return None
    options = [views_behind(b, value, shared=True) for value in node.inputs[:3]]
    sources, views, _ = zip(*(next(way for way in ways if _has_dense_rows(way[1])) for ways in options))
    return b.apply(attrs.evolve(StridedAttentionParam.of(node), views=views), *sources, *node.inputs[3:])


def _write_heads_last(b: Rewriter, node: Node) -> Value | None:
    if node.op != "transpose" or node.param.perm != (0, 2, 1, 3):
        return None
    inner = b.producer(node.inputs[0], "strided_attention")
    if inner is None or inner.param.heads_last:
        return None
    return b.apply(attrs.evolve(inner.param, heads_last=True), *inner.inputs)


def _merge_copies(b: Rewriter, node: Node) -> Value | None:
    if node.op not in VIEW_OPS or node.op == "reshape" or _feeds_another_copy(b, node.output):
        return None
    for source, before, passed in views_behind(b, node.inputs[0], shared=False):
        if (view := before.after(node)) is None:
            continue
        if same(view.offset, 0) and view.runs == Strided.dense([source.type.size]).runs:
            return b.reshape(source, node.output.shape)
        if any(step.op != "reshape" for step in passed):
            return b.apply(StridedCopyParam(view, node.output.shape), source)
    return None


def _feeds_another_copy(b: Rewriter, value: Value) -> bool:
    while len(value.users) == 1 and b.owns(user := value.users[0]) and user.op in VIEW_OPS:
        if user.op != "reshape":
            return True
        value = user.output
    return False
