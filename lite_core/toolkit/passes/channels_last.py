"""A pass that runs image ops on [batch, height, width, channels].

Each image op gets a transpose on either side. Those are pushed down through the ops between layers until they
cancel. So do those around the layers on volumes, which `VolumesAsImages` has put there. Every tensor stays
row-major, and a model's own transposes merge with ours.
"""

from __future__ import annotations

from collections.abc import Sequence

from lite_core import ops
from lite_core.backend import Kernel
from lite_core.compile import layouts
from lite_core.compile.layouts import TO_FIRST, LayoutChange
from lite_core.compile.passes.cleanup import CommonSubexpressions, merge_movement
from lite_core.compile.passes.reshape_sinking import SinkReshapes
from lite_core.graph import Graph, Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.graph.rewrite import rewrite

_FROM_LAST = (TO_FIRST, layouts.to_first(5))


def use_channels_last(graph: Graph, target: str) -> None:
    rewrite(graph, sinker := _TransposeSinker(), target=target, claimed=True)
    rewrite(graph, merge_movement, target=target)
    if sinker.met_volumes:  # each of whose layers came with a transpose of its own, and with reshapes to its view
        rewrite(graph, for_ops("transpose")(CommonSubexpressions()), SinkReshapes(), target=target)
        rewrite(graph, merge_movement, target=target)


class _TransposeSinker:
    """A node whose kernel is another plugin's, or states a layout, moves only if that kernel allows, and keeps it."""

    def __init__(self) -> None:
        self.met_volumes = False
        self._transposer = layouts.Transposer()
        self._changes: dict[int, tuple[ops.Param, LayoutChange | None]] = {}  # many layers share one Param

    def __call__(self, b: Rewriter, node: Node) -> list[Value] | None:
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
        self.met_volumes |= rank == 5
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
