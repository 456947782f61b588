"""The usual backend passes, in order: `lay_out`, optionally `simplify_layers`, then `fuse`."""

from __future__ import annotations

from lite_core.graph import Graph
from lite_core.toolkit.fusion import TakesChain, TakesEpilogue, fuse_chains, fuse_epilogues
from lite_core.toolkit.passes.algebra import simplify_layers
from lite_core.toolkit.passes.channels_last import use_channels_last
from lite_core.toolkit.passes.heads import transpose_at_attention
from lite_core.toolkit.passes.squeeze_excite import fuse_channel_gates
from lite_core.toolkit.views import attend_in_place, merge_copies

__all__ = ["fuse", "fuse_chains", "lay_out", "simplify_layers"]


def lay_out(graph: Graph, target: str) -> None:
    """Afterwards, image ops are channels-last, and attention is `strided_attention`."""
    transpose_at_attention(graph, target)
    use_channels_last(graph, target)
    attend_in_place(graph, target)


def fuse(graph: Graph, target: str, takes_epilogue: TakesEpilogue, takes_chain: TakesChain = lambda _: True) -> None:
    """Makes `elementwise_chain`, `fused_*`, `channel_gate` and `strided_copy` nodes."""
    fuse_chains(graph, target, takes_chain)
    fuse_epilogues(graph, target, takes_epilogue)
    fuse_channel_gates(graph, target)
    merge_copies(graph, target)
