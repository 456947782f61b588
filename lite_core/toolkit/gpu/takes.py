"""Passes that let `take_along_axis` read its operands in place, as relative position biases need."""

from __future__ import annotations

import math

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import feeds_only, for_ops
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import same
from lite_core.toolkit.passes.copies import views_behind
from lite_core.toolkit.strided import Strided
from lite_core.types import TensorType

_MOST_STEPS = 8


@attrs.frozen(eq=False, repr=False)
class StridedTakeParam(ops.Param):
    """`take_along_axis` of two views. They agree on the other axes, and that of `x` has one stride along `axis`."""

    ops = ("strided_take",)

    axis: int
    x: Strided
    index: Strided

    def infer(self, x: TensorType, index: TensorType) -> TensorType:
        return x.with_shape(self.index.shape)

    def reference(self, x: np.ndarray, index: np.ndarray) -> np.ndarray:
        return ops.TakeAlongAxisParam(self.axis).reference(self.x.take(x), self.index.take(index))

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        x, index = (view.build(builder, value) for view, value in zip((self.x, self.index), inputs))
        return builder.apply(ops.TakeAlongAxisParam(self.axis), x, index)


def use_strided_takes(graph: Graph, target: str) -> None:
    if any(node.op == "take_along_axis" for node in graph.nodes):
        rewrite(graph, _transpose_before_taking, _reshape_before_arithmetic, target=target)
        rewrite(graph, _take_in_place, target=target)


@for_ops("matmul")
def multiply_without_repeating(b: Rewriter, node: Node) -> Value | None:
    """If the right operand is repeated along some batch axes, make those rows of the left one.

    That moves the axes of the result, so it is done only if none needs to move, or if takes will read it in place.
    """
    x, y = node.inputs
    reshape = b.producer(y, "reshape", shared=True)
    expansion = b.producer(reshape.inputs[0] if reshape else y, "expand", shared=True)
    if expansion is None or node.param.transpose_x or min(x.rank, expansion.output.rank) < 3:
        return None
    source, (*batch, _, _) = expansion.inputs[0], expansion.output.shape
    padded = (1,) * (len(batch) + 2 - source.rank) + source.shape
    if x.shape[:-2] != y.shape[:-2] or not padded[-2:] == expansion.output.shape[-2:] == y.shape[-2:]:
        return None
    kept = [axis for axis, size in enumerate(batch) if not same(padded[axis], 1) or same(size, 1)]
    order = [*kept, *(axis for axis in range(len(batch) + 2) if axis not in kept)]
    if len(kept) == len(batch) or not all(same(padded[axis], batch[axis]) for axis in kept):
        return None
    if order != sorted(order) and not feeds_only(node.output, "take_along_axis", ["reshape"]):
        return None
    moved = b.transpose(b.reshape(x, (*batch, *x.shape[-2:])), order)
    matrices, rows = math.prod(moved.shape[: len(kept)]), math.prod(moved.shape[len(kept) : -1])
    left, right = b.reshape(moved, (matrices, rows, x.shape[-1])), b.reshape(source, (matrices, *y.shape[-2:]))
    product = b.reshape(b.apply(node.param, left, right), (*moved.shape[:-1], node.output.shape[-1]))
    return b.reshape(b.transpose(product, np.argsort(order).tolist()), node.output.shape)


def _agree_beside(axis: int, x: Value, index: Value) -> bool:
    return all(i == axis or same(*sizes) for i, sizes in enumerate(zip(x.shape, index.shape)))


@for_ops("transpose")
def _transpose_before_taking(b: Rewriter, node: Node) -> Value | None:
    take = b.producer(node.inputs[0], "take_along_axis")
    if take is None or not _agree_beside(axis := take.param.axis % node.output.rank, *take.inputs):
        return None
    moved = ops.TakeAlongAxisParam(node.param.perm.index(axis))
    return b.apply(moved, *(b.apply(node.param, operand) for operand in take.inputs))


@for_ops("reshape")
def _reshape_before_arithmetic(b: Rewriter, node: Node) -> Value | None:
    """A reshape would cut the arithmetic on the results of takes off from the elementwise op that follows."""
    [source], users = node.inputs, node.output.users

    def is_of_takes(value: Value, steps: int) -> bool:
        maker = b.producer(value) if steps and value.shape == source.shape else None
        if maker is None or not maker.param.is_elementwise:
            return maker is not None and maker.op == "take_along_axis"
        return all(x.scalar is not None or is_of_takes(x, steps - 1) for x in maker.inputs)

    def reshaped(value: Value) -> Value:
        if value.scalar is not None:
            return b.reshape(value, ())
        maker = value.producer
        if maker is None or maker.op == "take_along_axis":
            return b.reshape(value, node.output.shape)
        return b.apply(maker.param, *map(reshaped, maker.inputs))

    is_between = len(users) == 1 and users[0].param.is_elementwise and not b.producer(source, "take_along_axis")
    return reshaped(source) if is_between and is_of_takes(source, _MOST_STEPS) else None


@for_ops("take_along_axis")
def _take_in_place(b: Rewriter, node: Node) -> Value | None:
    if not _agree_beside(axis := node.param.axis % node.output.rank, *node.inputs):
        return None
    of_x, of_index = (views_behind(b, operand, shared=True) for operand in node.inputs)
    (x, x_view, passed), (index, index_view, others) = next(w for w in of_x if len(w[1].axes[axis]) <= 1), of_index[0]
    if all(step.op == "reshape" for step in (*passed, *others)):
        return None
    return b.apply_as(node.output.type, StridedTakeParam(axis, x_view, index_view), x, index)
