"""Wide max pools as two narrow ones."""

from __future__ import annotations

import attrs

from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops


@for_ops("pool2d")
def separate(b: Rewriter, node: Node) -> Value | None:
    """Max pooling is separable: pool down the columns, then across. Neighbouring windows share the first part."""
    if node.param.kind != "max":
        return None
    rows, columns = node.param.window
    if rows * columns <= 2 * (rows * node.param.strides[1] + columns):
        return None
    down = {name: (getattr(node.param, name)[0], neutral) for name, neutral in node.param.NEUTRAL.items()}
    across = {name: (neutral, getattr(node.param, name)[1]) for name, neutral in node.param.NEUTRAL.items()}
    return b.apply(attrs.evolve(node.param, **across), b.apply(attrs.evolve(node.param, **down), node.inputs[0]))
