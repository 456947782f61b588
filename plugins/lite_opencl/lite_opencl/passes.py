"""The backend's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend import Device
from lite_core.graph import Graph, Node
from lite_core.toolkit import pipeline
from lite_core.toolkit.algebra import merge_convolutions
from lite_core.toolkit.blend import blend_images
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.planar import read_planes
from lite_core.toolkit.siblings import merge_sibling_products
from lite_opencl.epilogues import is_on_floats
from lite_opencl.kernels.blends import count_terms

_WEIGHT_GROWTH = 4


def optimise(graph: Graph, device: Device) -> None:
    """On a GPU a launch costs microseconds whatever it does, so most of these aim at fewer."""
    merge_sibling_products(graph, "opencl")
    pipeline.lay_out(graph, "opencl")
    merge_convolutions(graph, "opencl", _WEIGHT_GROWTH)
    read_planes(graph, "opencl")
    pipeline.fuse(graph, "opencl", _takes_epilogue)
    blend_images(graph, "opencl", count_terms, ["float32"])


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    return layer.op in ("conv2d", "conv2d_transpose", "fc", "matmul") and is_on_floats(chain)
