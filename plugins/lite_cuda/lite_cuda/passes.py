"""The target's rewrites. With small batches a kernel costs microseconds whatever it does, so they aim at fewer."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.graph import Graph, Node
from lite_core.sizes import Dim
from lite_core.toolkit import half, pipeline
from lite_core.toolkit.algebra import merge_convolutions
from lite_core.toolkit.blend import blend_images
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.planar import read_planes
from lite_core.toolkit.schedule import sort_by_depth
from lite_core.toolkit.siblings import merge_sibling_products
from lite_cuda.device import CudaDevice
from lite_cuda.kernels.slabs import Slabs

_WEIGHT_GROWTH = 4


def optimise(graph: Graph, device: CudaDevice) -> None:
    if not device.keep_float32:  # a merged product would answer to one name only
        merge_sibling_products(graph, "cuda")
    pipeline.lay_out(graph, "cuda")
    merge_convolutions(graph, "cuda", _WEIGHT_GROWTH)
    read_planes(graph, "cuda")
    pipeline.fuse(graph, "cuda", _takes_epilogue)
    blend_images(graph, "cuda", _count_terms, ("float16", "float32"))
    sort_by_depth(graph, "cuda")
    if device.precision == "float16":
        half.store_as_half(graph, "cuda", device.keep_float32)


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    return chain.dtype == layer.output.dtype


def _count_terms(pixels: Dim, channels: int) -> Dim:
    slabs = Slabs.across(channels)
    return slabs.summing_shares(pixels) * slabs.count
