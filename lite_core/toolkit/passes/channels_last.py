"""A pass that runs image ops on [batch, height, width, channels].

Each image op gets a transpose on either side. Those are pushed down through the ops between layers until they
cancel. So do those around the layers on volumes, which `VolumesAsImages` has put there. Every tensor stays
row-major, and a model's own transposes merge with ours. A 1-D layer's tensors become [batch, length, channels].
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import ops
from lite_core.backend import Kernel
from lite_core.compile import layouts
from lite_core.compile.layouts import LayoutChange
from lite_core.compile.passes.cleanup import CommonSubexpressions, merge_movement
from lite_core.compile.passes.reshape_sinking import SinkReshapes
from lite_core.graph import Graph, Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.graph.rewrite import Replacement, rewrite
from lite_core.sizes import Dim
from lite_core.toolkit.moments import normalise_groups

_FROM_LAST = tuple(map(layouts.to_first, (3, 4, 5)))
_PASSED = ("reshape", "pad", "gather", "slice", "concat")


def use_channels_last(graph: Graph, target: str, *, group_moments: bool = False) -> None:
    rewrite(graph, sinker := _TransposeSinker(graph, group_moments), target=target, claimed=True)
    rewrite(graph, merge_movement, target=target)
    if sinker.met_other_ranks:  # each of whose layers came with a transpose of its own, and with reshapes to its view
        rewrite(graph, for_ops("transpose")(CommonSubexpressions()), SinkReshapes(), target=target)
        rewrite(graph, merge_movement, target=target)


class _TransposeSinker:
    """A node whose kernel is another plugin's, or states a layout, moves only if that kernel allows, and keeps it."""

    def __init__(self, graph: Graph, group_moments: bool) -> None:
        self.met_other_ranks = False
        self._group_moments = group_moments
        # Of rank 3, only these transposes sink. Any other may be there to make an op's rows contiguous.
        self._sequences = _transposes_before_layers(graph)
        self._transposer = layouts.Transposer()
        self._changes: dict[int, tuple[ops.Param, LayoutChange | None]] = {}  # many layers share one Param

    def __call__(self, b: Rewriter, node: Node) -> Replacement:
        is_on_sequence = not self._sequences.isdisjoint(node.inputs)
        if node.op == "transpose" and is_on_sequence and not node.claimed:
            return merge_movement(b, node)  # at once, or the next op would sink between the two
        if node.op in ("reshape", "layer_norm") and not node.claimed:
            return self._past_reshape(b, node) if node.op == "reshape" else self._past_group_norm(b, node)
        results = self._past_op(b, node)
        if results and is_on_sequence:
            self._sequences.update(y for y in results if y.rank == 3)
        return results

    def _past_reshape(self, b: Rewriter, node: Node) -> Value | None:
        """For a reshape of only the spatial axes. One that flattens them is passed if that lets a transpose cancel."""
        shape, x = node.output.shape, self._last_behind(b, node.inputs[0])
        if x is None or not 3 <= len(shape) <= 5 or shape[:2] != (x.shape[0], x.shape[-1]):
            return None
        flattens = sum(size != 1 for size in shape[2:]) < sum(size != 1 for size in x.shape[1:-1])
        if flattens and any(user.op != "transpose" for user in node.output.users):
            return None
        return self._as_first(b, x, shape)

    def _past_group_norm(self, b: Rewriter, node: Node) -> Value | None:
        """Readers write one as a layer norm of [batch, groups, values]."""
        rows, *weights = node.inputs
        x = self._last_behind(b, rows) if self._group_moments and rows.rank == 3 and not weights else None
        if x is None or x.dtype == np.float64 or rows.shape[0] != x.shape[0]:
            return None
        groups, channels = rows.shape[1], x.shape[-1]
        if not (isinstance(groups, int) and isinstance(channels, int) and groups and channels) or channels % groups:
            return None
        y = normalise_groups(b, x, groups, node.param.epsilon)
        if groups == channels:
            return self._as_first(b, y, rows.shape)
        return b.reshape(b.transpose(y, layouts.to_first(y.rank)), rows.shape)

    def _as_first(self, b: Rewriter, x: Value, shape: Sequence[Dim]) -> Value:
        self.met_other_ranks |= len(shape) != 4
        y = b.transpose(b.reshape(x, (shape[0], *shape[2:], shape[1])), layouts.to_first(len(shape)))
        self._sequences.update([y] if y.rank == 3 else [])
        return y

    def _last_behind(self, b: Rewriter, value: Value) -> Value | None:
        """The channels-last tensor from which a transpose, and then any reshapes, make this one."""
        while reshape := b.producer(value, "reshape", shared=True):
            value = reshape.inputs[0]
        transpose = b.producer(value, "transpose", shared=True)
        if transpose is None or transpose.param.perm not in _FROM_LAST:
            return None
        return transpose.inputs[0] if value.rank > 3 or value in self._sequences else None

    def _past_op(self, b: Rewriter, node: Node) -> list[Value] | None:
        if (change := self._change(b, node)) is None:
            return None
        kernel = node.kernel
        if kernel is None or not issubclass(kernel, Kernel) or not (node.guest or kernel.place.stated_layout):
            return self._transposer.apply(b, node, change)[1]
        if not layouts.allows(kernel, node, change):
            return None
        changed, results = self._transposer.apply(b, node, change)
        changed.kernel, changed.guest, changed.claimed = kernel, node.guest, node.claimed
        changed.is_laid_out = True
        return results

    def _change(self, b: Rewriter, node: Node) -> LayoutChange | None:
        param = node.param
        if isinstance(param, ops.SpatialParam):
            if param.channels_last or not node.inputs or node.inputs[0].rank != 4:
                return None
            if id(param) not in self._changes:
                self._changes[id(param)] = param, layouts.layout_change(node)
            return self._changes[id(param)][1]
        if getattr(param, "channels_last", None) is not None:  # a fused layer, which only a guest brings this early
            return layouts.layout_change(node) if node.guest and not param.channels_last else None
        if not (rank := max((value.rank for value in node.inputs if self._is_from_last(b, value)), default=0)):
            return None
        if rank == 3 and self._sequences.isdisjoint(node.inputs):
            return None
        self.met_other_ranks |= rank != 4
        change = layouts.layout_change(node, rank)
        return change if change and self._saves_transposes(b, [node.inputs[i] for i in change.images], rank) else None

    def _saves_transposes(self, b: Rewriter, images: Sequence[Value], rank: int) -> bool:
        """Whether sinking saves at least as many transposes as it adds."""
        saved = added = 0
        for value in images:
            if value.rank == rank and self._is_from_last(b, value):
                saved += 1
            elif not value.is_constant and (value, layouts.to_last(rank)) not in self._transposer.transposed:
                _, channels, *space = (1,) * (rank - value.rank) + value.shape
                added += channels != 1 and space != [1] * len(space)
        return saved >= max(added, 1)

    @staticmethod
    def _is_from_last(b: Rewriter, value: Value) -> bool:
        node = b.producer(value, "transpose", shared=True)
        return node is not None and node.param.perm in _FROM_LAST


def _transposes_before_layers(graph: Graph) -> set[Value]:
    """The results of the model's own transposes of rank 3 that reach a layer through ops which they can sink past."""
    reaching: set[Value] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.param, ops.SpatialParam):
            reaching.update(node.inputs[:1])
        elif (node.param.is_elementwise or node.op in _PASSED) and not reaching.isdisjoint(node.outputs):
            reaching.update(node.inputs)
    return {x for x in reaching if x.producer and x.producer.op == "transpose" and x.producer.param.perm == (0, 2, 1)}
