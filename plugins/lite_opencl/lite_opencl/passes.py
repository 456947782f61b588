"""The backend's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend import Device
from lite_core.graph import Graph, Node
from lite_core.toolkit import pipeline
from lite_core.toolkit.algebra import simplify_layers
from lite_core.toolkit.chain import Chain
from lite_opencl.epilogues import is_on_floats


def optimise(graph: Graph, device: Device) -> None:
    pipeline.lay_out(graph, "opencl")
    simplify_layers(graph, "opencl")
    pipeline.fuse(graph, "opencl", _takes_epilogue)


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    return layer.op in ("conv2d", "conv2d_transpose", "fc", "matmul") and is_on_floats(chain)
