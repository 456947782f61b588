"""Portable passes: rewrites that help on every target, run before placement."""

from lite_core.graph import Graph, prune, rewrite
from lite_core.passes import affine, cleanup, patterns


def simplify(model_graph: Graph, *, optimize: bool = True) -> None:
    """Without `optimize`, do only what kernels rely on."""
    for graph in reversed(list(model_graph.walk())):
        prune(graph)
        rewrite(graph, cleanup.align_operands)
        if optimize:
            rewrite(graph, *cleanup.RULES, cleanup.Repeats())
            rewrite(graph, *patterns.RULES)
            affine.fold(graph)
            rewrite(graph, *cleanup.RULES, patterns.attention)
