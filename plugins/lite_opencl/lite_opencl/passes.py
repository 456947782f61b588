"""The target's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.backend import Device
from lite_core.graph import Graph, Node
from lite_core.toolkit.chain import Chain
from lite_core.toolkit.gpu import minimise_launches
from lite_opencl.epilogues import is_on_floats
from lite_opencl.kernels.blends import count_terms


def optimise(graph: Graph, device: Device) -> None:
    minimise_launches(
        graph, "opencl", takes_epilogue=_takes_epilogue, count_terms=count_terms, blended_dtypes=["float32"]
    )


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    return layer.op in ("conv2d", "conv2d_transpose", "fc", "matmul") and is_on_floats(chain)
