"""Portable passes: rewrites that help on every target, run before placement."""

from lite_core.compile.passes import affine, attention, cleanup, hoisting, patterns, widening
from lite_core.graph import Graph
from lite_core.graph.rewrite import prune, rewrite


def simplify(model_graph: Graph, keeps_float16: widening.KeepsFloat16, *, optimize: bool = True) -> None:
    """Without `optimize`, do only what kernels and the model's precision rely on."""
    widening.widen(model_graph, keeps_float16)
    for graph in reversed(list(model_graph.walk())):
        prune(graph)
        rewrite(graph, cleanup.align_operands)
        if optimize:
            rewrite(graph, *cleanup.RULES, cleanup.Repeats())
            patterns.recognise(graph)
            rewrite(graph, cleanup.merge_movement, hoisting.BeforeReshapes())
            affine.fold(graph)
            rewrite(graph, *cleanup.RULES, cleanup.square_root, attention.recognise)
            rewrite(graph, cleanup.Repeats())  # those made reshapes and masks that layers can share
