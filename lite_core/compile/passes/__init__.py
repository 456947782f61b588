"""Portable passes: rewrites that help on every target, run before placement."""

from collections.abc import Callable

from lite_core.compile.growing.buffers import AppendsInPlace
from lite_core.compile.growing.loops import append_in_loops
from lite_core.compile.passes import (
    affine,
    attention,
    cleanup,
    counts,
    decoders,
    patterns,
    quantisation,
    quantised_weights,
    reshape_sinking,
    unread_rows,
    upcasting,
)
from lite_core.graph import Graph, Node
from lite_core.graph.rewrite import prune, rewrite


def simplify(
    model_graph: Graph,
    keeps_float16: upcasting.KeepsFloat16,
    appends_in_place: AppendsInPlace = lambda dtype: False,
    *,
    optimize: bool = True,
    has_kernel: Callable[[Node], bool] = lambda node: True,
    reads_wait: bool = False,
) -> None:
    """Without `optimize`, do only what kernels and the model's precision rely on."""
    for graph in model_graph.walk() if optimize else ():
        rewrite(graph, quantised_weights.keep_weights_quantised)  # before anything reads their real values
    upcasting.upcast_float16(model_graph, keeps_float16)
    for graph in reversed(list(model_graph.walk())):
        prune(graph)
        rewrite(graph, cleanup.align_operands)
        if optimize:
            append_in_loops(graph, appends_in_place)
            rewrite(graph, *cleanup.RULES, cleanup.CommonSubexpressions())
            rewrite(graph, *quantisation.RULES)
            patterns.recognise(graph)
            rewrite(graph, cleanup.merge_movement, reshape_sinking.SinkReshapes())
            affine.fold(graph)
            rewrite(graph, *cleanup.RULES, cleanup.square_root, attention.recognise)
            if rewrite(graph, decoders.share_repeated_heads, decoders.swap_halves):
                rewrite(graph, cleanup.merge_movement)
            if rewrite(graph, quantisation.quantise_first):
                affine.fold(graph)
                rewrite(graph, cleanup.merge_movement)
            rewrite(graph, cleanup.CommonSubexpressions())  # attention adds reshapes and masks that layers can share
            if unread_rows.skip(graph):
                rewrite(graph, cleanup.merge_movement)
            counts.simplify(graph, has_kernel, reads_wait=reads_wait)
