"""The usual backend passes, in order: `lay_out`, optionally `simplify_layers`, then `fuse`."""

from __future__ import annotations

from lite_core.graph import Graph, rewrite
from lite_core.toolkit.passes.algebra import simplify_layers
from lite_core.toolkit.passes.attention import move_transposes_to_attention, use_strided_attention
from lite_core.toolkit.passes.channels_last import use_channels_last
from lite_core.toolkit.passes.copies import merge_copies
from lite_core.toolkit.passes.elementwise import TakesChain, TakesEpilogue, fuse_chains, fuse_epilogues
from lite_core.toolkit.passes.rotary import fuse_rotation
from lite_core.toolkit.passes.siblings import merge_sibling_products
from lite_core.toolkit.passes.squeeze_excite import fuse_channel_scale

__all__ = ["fuse", "fuse_chains", "lay_out", "merge_sibling_products", "simplify_layers"]


def lay_out(graph: Graph, target: str, *, group_moments: bool = False) -> None:
    """Afterwards, image ops are channels-last, and attention is `strided_attention`.

    With `group_moments`, so are the group and instance norms between them, which become that op and elementwise ones.
    """
    move_transposes_to_attention(graph, target)
    use_channels_last(graph, target, group_moments=group_moments)
    use_strided_attention(graph, target)


def fuse(graph: Graph, target: str, takes_epilogue: TakesEpilogue, takes_chain: TakesChain = lambda _: True) -> None:
    """Makes `elementwise_chain`, `fused_*`, `channel_gate`, `strided_chain` and `strided_copy` nodes."""
    fuse_chains(graph, target, takes_chain)
    fuse_epilogues(graph, target, takes_epilogue)
    rewrite(graph, fuse_channel_scale, target=target)
    rewrite(graph, fuse_rotation, target=target)
    rewrite(graph, merge_copies, target=target)
