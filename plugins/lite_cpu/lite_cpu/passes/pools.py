"""Wide max pools as two narrow ones."""

from __future__ import annotations

import attrs

from lite_core.graph import Node, Rewriter, Value

_NEUTRAL = {"window": 1, "strides": 1, "dilations": 1, "pads_before": 0, "pads_after": 0, "overhang": 0}


def separate(b: Rewriter, node: Node) -> Value | None:
    """The maximum over a box is that over its columns' maxima, which neighbouring windows share."""
    if node.op != "pool2d" or node.param.kind != "max":
        return None
    rows, columns = node.param.window
    if rows * columns <= 2 * (rows * node.param.strides[1] + columns):
        return None
    down = {name: (getattr(node.param, name)[0], neutral) for name, neutral in _NEUTRAL.items()}
    across = {name: (neutral, getattr(node.param, name)[1]) for name, neutral in _NEUTRAL.items()}
    return b.apply(attrs.evolve(node.param, **across), b.apply(attrs.evolve(node.param, **down), node.inputs[0]))
