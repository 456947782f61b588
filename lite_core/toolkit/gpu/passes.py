"""The passes of a GPU backend, in order."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from lite_core.graph import Graph, rewrite
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim
from lite_core.toolkit import pipeline
from lite_core.toolkit.gpu.concats import extend_concats
from lite_core.toolkit.gpu.half_norms import absorb_casts_in_norm, absorb_scale_in_norm
from lite_core.toolkit.gpu.planar import read_planar_input, resize_planes
from lite_core.toolkit.gpu.portable.sampling_layouts import sample_in_place, write_samples_planar
from lite_core.toolkit.gpu.quantised_chains import absorb_scalar_casts, skip_integer_round_trip
from lite_core.toolkit.gpu.takes import multiply_without_repeating, use_strided_takes
from lite_core.toolkit.gpu.upsample_concat import fuse_upsampling
from lite_core.toolkit.passes.algebra import merge_convolutions
from lite_core.toolkit.passes.elementwise import TakesEpilogue

_WEIGHT_GROWTH = 4


def minimise_launches(
    graph: Graph,
    target: str,
    *,
    takes_epilogue: TakesEpilogue,
    count_terms: Callable[[Dim, int], Dim],
    blended_dtypes: Collection[str],
    merges_siblings: bool = True,
    reads_planar: bool = False,
    resizes_planes: bool = False,
    group_moments: bool = False,
) -> None:
    """Run the passes that cut the number of launches, since at small batches each costs microseconds whatever it does.

    Besides the ops of `pipeline`, they make `strided_take`, `strided_grid_sampler`, `blend` (a fused
    upsample-and-concat) and `channel_squeeze`. `count_terms(pixels, channels)` is how many partial sums that writes.
    Set `reads_planar` only if the kernels for `conv2d` tell a `PlanarConvParam` from a plain one, and
    `resizes_planes` if that for `resize` is quick on images of one channel. `group_moments` is as in `lay_out`.
    """
    rewrite(graph, absorb_casts_in_norm, absorb_scale_in_norm, target=target)
    if merges_siblings:
        pipeline.merge_sibling_products(graph, target)
    extend_concats(graph, target)
    rewrite(graph, multiply_without_repeating, target=target)
    pipeline.lay_out(graph, target, group_moments=group_moments)
    use_strided_takes(graph, target)
    rewrite(graph, sample_in_place, write_samples_planar, target=target)
    rewrite(graph, for_ops("conv2d")(partial(merge_convolutions, growth=_WEIGHT_GROWTH)), target=target)
    if reads_planar:
        rewrite(graph, read_planar_input, target=target)
    if resizes_planes:
        rewrite(graph, resize_planes, target=target)
    rewrite(graph, skip_integer_round_trip, target=target)
    rewrite(graph, absorb_scalar_casts, target=target)
    pipeline.fuse(graph, target, takes_epilogue)
    fuse_upsampling(graph, target, count_terms, blended_dtypes)
