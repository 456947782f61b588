"""A pass that runs image ops on [batch, height, width, channels].

Each image op gets a transpose on either side. Those are pushed down through the ops between layers until they
cancel. So every tensor stays row-major, and a model's own transposes merge with ours.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from lite_core import ops
from lite_core.compile.passes.cleanup import merge_movement
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.sizes import Dim
from lite_core.toolkit.chain import ELEMENTWISE_OPS
from lite_core.toolkit.images import TO_LAST

_TO_FIRST = (0, 3, 1, 2)
_TRANSPOSE_TO_FIRST = ops.TransposeParam(_TO_FIRST)


def use_channels_last(graph: Graph, target: str) -> None:
    rewrite(graph, _TransposeSinker(), target=target)
    rewrite(graph, merge_movement, target=target)


def _reordered(values: Sequence[Dim]) -> list[Dim]:
    return [values[axis] for axis in TO_LAST]


def _in_channels_last(b: Rewriter, node: Node, param: ops.Param, inputs: Sequence[Value]) -> Value:
    """The node's result, by way of `param` on channels-last inputs."""
    image = node.output.type
    y = b.apply_as(image.with_shape(_reordered(image.shape)), param, *inputs)
    return b.apply_as(image, _TRANSPOSE_TO_FIRST, y)


class _TransposeSinker:
    def __init__(self) -> None:
        self._transposed: dict[Value, Value] = {}
        self._params: dict[int, tuple[ops.Param, ops.Param]] = {}  # before and after, since many layers share one

    def __call__(self, b: Rewriter, node: Node) -> Value | None:
        param = node.param
        if not node.inputs or len(node.outputs) != 1:
            return None
        if isinstance(param, ops.SpatialParam):
            if param.channels_last or node.inputs[0].rank != 4:
                return None
            if id(param) not in self._params:
                self._params[id(param)] = param, attrs.evolve(param, channels_last=True)
            inputs = [self._last(b, node.inputs[0]), *node.inputs[1:]]
            return _in_channels_last(b, node, self._params[id(param)][1], inputs)
        if node.op == "gather" and node.inputs[1].rank == 1 and (source := self._source(b, node.inputs[0])):
            y = b.apply(attrs.evolve(param, axis=_TO_FIRST[param.axis % 4]), source, node.inputs[1])
            return b.transpose(y, _TO_FIRST)
        moved = self._in_new_axes(param)
        if moved is None or not self._saves_transposes(b, node):
            return None
        inputs = [self._last(b, value) for value in node.inputs]
        if node.output.rank == 4:
            return _in_channels_last(b, node, moved, inputs)
        y = b.apply(moved, *inputs)
        gone = {axis % 4 for axis in getattr(param, "axes", None) or [param.axis]}
        kept = [axis for axis in TO_LAST if axis not in gone]
        return b.transpose(y, [kept.index(axis) for axis in sorted(kept)])

    @staticmethod
    def _in_new_axes(param: ops.Param) -> ops.Param | None:
        if param.op in ELEMENTWISE_OPS:
            return param
        if isinstance(param, ops.ConcatParam | ops.SoftmaxParam | ops.ArgReduceParam):
            return attrs.evolve(param, axis=_TO_FIRST[param.axis % 4])
        if isinstance(param, ops.ReduceParam) and param.axes:
            return attrs.evolve(param, axes=sorted(_TO_FIRST[axis % 4] for axis in param.axes))
        if isinstance(param, ops.SliceParam) and len(param.shape) == 4:
            return ops.SliceParam(*map(_reordered, (param.starts, param.steps, param.shape)))
        if isinstance(param, ops.ExpandParam) and len(param.shape) == 4:
            return ops.ExpandParam(_reordered(param.shape))
        if isinstance(param, ops.PadParam) and len(param.before) == 4:
            return ops.PadParam(_reordered(param.before), _reordered(param.after), param.value)
        return None

    def _saves_transposes(self, b: Rewriter, node: Node) -> bool:
        """Whether sinking saves at least as many transposes as it adds."""
        if any(value.rank > 4 for value in node.inputs):
            return False
        saved = added = 0
        for value in node.inputs:
            if self._source(b, value) is not None:
                saved += 1
            elif not value.is_constant and value not in self._transposed:
                _, channels, *space = (1,) * (4 - value.rank) + value.shape
                added += channels != 1 and space != [1, 1]
        return saved >= max(added, 1)

    @staticmethod
    def _source(b: Rewriter, value: Value) -> Value | None:
        node = b.producer(value, "transpose", shared=True)
        return node.inputs[0] if node and node.param.perm == _TO_FIRST else None

    def _last(self, b: Rewriter, value: Value) -> Value:
        if value.scalar is not None:
            return value
        if (source := self._source(b, value)) is not None:
            return source
        if value not in self._transposed:
            self._transposed[value] = b.transpose(b.reshape(value, (1,) * (4 - value.rank) + value.shape), TO_LAST)
        return self._transposed[value]
