"""Running an op on padded tensors, in which each late axis has the length of its bound.

The real elements come first on each axis, and the rest may hold anything. An op is taken only if its shape checks hold
for every count, since a count that nothing else needs is never read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from lite_core import ops
from lite_core.compile.passes.counts.bounds import Counts
from lite_core.graph import Node, Rewriter, Value
from lite_core.ops import resolve_axis
from lite_core.ops.reduction import value_range
from lite_core.sizes import Dim, Size, same
from lite_core.sizes.evaluate import sizes_in
from lite_core.types import TensorType

_ALONG_AN_AXIS = (ops.SoftmaxParam, ops.ArgReduceParam, ops.CumsumParam, ops.TopKParam)
_KEEP_THEIR_VALUES = ("reshape", "transpose", "slice", "gather")
_LONGEST_SEARCH = 16

Results = Sequence[Value] | None


def is_local(node: Node, counts: Counts) -> bool:
    """Whether the leading positions of the result's late axes depend only on those of the operands."""
    param, shapes = node.param, [value.shape for value in node.inputs]
    if param.is_elementwise or node.op == "expand":
        pairs = (pair for shape in shapes for pair in zip(reversed(shape), reversed(node.output.shape)))
        return all(same(have, 1) or same(have, want) or not counts.is_late(have, want) for have, want in pairs)
    match param:
        case ops.TransposeParam() | ops.RangeParam():
            return True
        case ops.ReshapeParam():
            return _keeps_leading_rows(shapes[0], node.output.shape, counts)
        case ops.SliceParam():
            axes = zip(param.starts, param.steps, param.shape, shapes[0])
            late = (axis for axis in axes if counts.is_late(*axis))
            return all((start, step) == (0, 1) and counts.is_at_most(n, size) for start, step, n, size in late)
        case ops.ConcatParam():
            return not counts.is_late(*(shape[param.axis] for shape in shapes)) and _others_agree(node, counts)
        case ops.GatherParam():
            return not counts.is_late(shapes[0][param.axis])
        case ops.ReduceParam():
            return not counts.is_late(*(shapes[0][axis] for axis in param.axes))
    return isinstance(param, _ALONG_AN_AXIS) and not counts.is_late(shapes[0][param.axis], *sizes_in(param))


def _keeps_leading_rows(before: Sequence[Dim], after: Sequence[Dim], counts: Counts) -> bool:
    late = [[axis for axis, size in enumerate(shape) if counts.is_late(size)] for shape in (before, after)]
    if len(late[0]) != 1 or len(late[1]) != 1:
        return False
    [old], [new] = late
    return same(math.prod(before[:old]), math.prod(after[:new])) and same(math.prod(before), math.prod(after))


def _others_agree(concat: Node, counts: Counts) -> bool:
    axis = resolve_axis(concat.param.axis, concat.output.rank)
    columns = (sizes for i, sizes in enumerate(zip(*(part.shape for part in concat.inputs))) if i != axis)
    return all(len(set(sizes)) == 1 or not counts.is_late(*sizes) for sizes in columns)


def _index_limit(index: Value) -> Dim | None:
    """The length of the axis whose positions these are, if an op found them. Their padding is within its bound too."""
    for _ in range(_LONGEST_SEARCH):
        if (node := index.producer) is None:
            break
        if node.op in ("bounded_nonzero", "greedy_nms") and index is node.outputs[0]:
            return node.inputs[node.op == "greedy_nms"].shape[-1]
        if node.op == "top_k" and index is node.outputs[1]:
            return node.inputs[0].shape[node.param.axis]
        if node.op not in _KEEP_THEIR_VALUES:
            break
        index = node.inputs[0]
    return None


class Padder:
    """Each rule takes a node and its padded operands, and gives its padded results, or None if it cannot."""

    def __init__(self, b: Rewriter, counts: Counts) -> None:
        self.b, self.counts = b, counts
        self._packings: dict[tuple[Dim, ...], Value] = {}
        self._rules: dict[type[ops.Param], Callable[..., Results]] = {
            ops.GatherParam: self._gather,
            ops.GatherNdParam: self._gather_nd,
            ops.ConcatParam: self._concat,
            ops.ReduceParam: self._reduce,
            ops.TopKParam: self._top_k,
            ops.BoundedNonzeroParam: self._nonzero,
            ops.GreedyNmsParam: self._nms,
        }

    def apply(self, node: Node, operands: Sequence[Value]) -> Results:
        if node.op != "gather" and is_local(node, self.counts):
            return self._local(node, *operands)
        rule = self._rules.get(type(node.param))
        return rule(node, *operands) if rule else None

    def _at_bounds(self, node: Node, *operands: Value) -> Sequence[Value]:
        fields = attrs.asdict(node.param, recurse=False)
        bounds = {name: self.counts.bound(value) for name, value in fields.items() if isinstance(value, Size)}
        shape = {"shape": self.counts.shape(fields["shape"])} if node.op in ("reshape", "slice", "expand") else {}
        types = [TensorType(value.dtype, self.counts.shape(value.shape)) for value in node.outputs]
        param = attrs.evolve(node.param, **bounds, **shape) if bounds or shape else node.param
        return self.b.apply_all_as(types, param, *operands)

    def _local(self, node: Node, *operands: Value) -> Results:
        shape = self.counts.shape(node.output.shape)
        if node.op == "reshape" and not same(math.prod(shape), operands[0].type.size):
            return None
        if node.op == "slice":
            if shape == operands[0].shape and set(node.param.steps) == {1}:
                return operands
            axes = zip(shape, operands[0].shape, node.inputs[0].shape, node.output.shape)
            if not all(self.counts.is_at_most(n, size) for n, size, *real in axes if self.counts.is_late(*real)):
                return None
        return self._at_bounds(node, *operands)

    def _filled(self, original: Value, x: Value, axes: Sequence[int], filler: float) -> Value:
        """The padded `x`, with `filler` beyond the ends of those of the axes that are late."""
        for axis in (resolve_axis(axis, x.rank) for axis in axes):
            if self.counts.is_late(size := original.shape[axis]):
                x = self.b.where(self.counts.mask(self.b, size, x.rank - 1 - axis), x, filler)
        return x

    def _has_row_for(self, index: Value, size: Dim) -> bool:
        """Whether position 0 of an axis exists unless the index is empty."""
        return any(self.counts.is_at_most(n, size) for n in (1, *index.shape))

    def _gather(self, node: Node, x: Value, index: Value) -> Results:
        size, limit = node.inputs[0].shape[node.param.axis], _index_limit(node.inputs[1])
        if self.counts.is_late(*node.inputs[1].shape) and not self._has_row_for(index, x.shape[node.param.axis]):
            return None
        if limit is None or not self.counts.is_at_most(self.counts.bound(limit), x.shape[node.param.axis]):
            limit, index = None, self._filled(node.inputs[1], index, range(index.rank), 0)
        # Only the real length can tell whether other indices are in range, and where negative ones start.
        if self.counts.is_late(size) and (limit is None or not self.counts.is_at_most(limit, size)):
            return None
        return self._at_bounds(node, x, index)

    def _gather_nd(self, node: Node, x: Value, index: Value) -> Results:
        if node.param.batch_dims or self.counts.is_late(*node.inputs[0].shape):
            return None
        if not all(self.counts.is_at_most(1, size) for size in x.shape):
            return None
        return self._at_bounds(node, x, self._filled(node.inputs[1], index, range(index.rank), 0))

    def _concat(self, node: Node, *parts: Value) -> Results:
        """Join the padded parts, and then move the real rows to the front."""
        b, axis = self.b, node.param.axis
        if not _others_agree(node, self.counts):
            return None
        sizes, total = tuple(part.shape[axis] for part in node.inputs), node.output.shape[axis]
        if sizes not in self._packings:
            is_real = b.concat([self.counts.mask(b, size) for size in sizes], 0)
            self._packings[sizes], count = b.apply_all(ops.BoundedNonzeroParam(self.counts.bound(total)), is_real)
            assert isinstance(total, Size)
            self.counts.remember(total, count)
        return [b.gather(b.concat(parts, axis), self._packings[sizes], axis)]

    def _reduce(self, node: Node, x: Value) -> Results:
        if node.op == "reduce_mean":
            return None
        neutral = {"reduce_sum": 0, "reduce_prod": 1}.get(node.op)
        filler = value_range(x.dtype)[node.op == "reduce_min"] if neutral is None else neutral
        return self._at_bounds(node, self._filled(node.inputs[0], x, node.param.axes, filler))

    def _top_k(self, node: Node, x: Value) -> Results:
        """Ties keep their order, so padding comes after every real value. NaN is the largest."""
        k, axis, is_at_most = node.param.k, node.param.axis, self.counts.is_at_most
        if not (is_at_most(k, node.inputs[0].shape[axis]) and is_at_most(self.counts.bound(k), x.shape[axis])):
            return None
        lowest, highest = value_range(x.dtype)
        filler = lowest if node.param.largest else np.nan if x.dtype.kind == "f" else highest
        return self._at_bounds(node, self._filled(node.inputs[0], x, [axis], filler))

    def _nonzero(self, node: Node, x: Value) -> Results:
        if not self._ignores_padding(node.param.bound, node.inputs[0].shape[-1]):
            return None
        return self._at_bounds(node, self._filled(node.inputs[0], x, [-1], False))

    def _nms(self, node: Node, boxes: Value, scores: Value, threshold: Value) -> Results:
        real_boxes, real_scores = (value.shape for value in node.inputs[:2])
        if not same(real_boxes[2], real_scores[2]) or self.counts.is_late(
            *real_boxes[:2], real_boxes[3], *real_scores[:2]
        ):
            return None
        if not all(self._ignores_padding(size, real_scores[2]) for size in (node.param.bound, node.param.candidates)):
            return None
        return self._at_bounds(node, boxes, self._filled(node.inputs[1], scores, [2], np.nan), threshold)

    def _ignores_padding(self, limit: Dim, size: Dim) -> bool:
        """Whether a limit on what is kept of an axis means the same at its bound: only the axis makes it late."""
        parts = limit.args if isinstance(limit, Size) and limit.kind == "min" and limit is not size else [limit]
        return all(same(part, size) or not self.counts.is_late(part) for part in parts)
