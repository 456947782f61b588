"""The target's rewrites of its share of a graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import TargetError, ops
from lite_core.graph import Graph, Node
from lite_core.toolkit.chain import ELEMENTWISE_OPS, Chain, check_snippets
from lite_core.toolkit.gpu import bring_independent_nodes_together, minimise_launches, store_as_half
from lite_opencl.device import OpenCLDevice
from lite_opencl.epilogues import is_on_floats
from lite_opencl.kernels.upsample_concat import count_terms

_OPS_WITH_EPSILON = {*ELEMENTWISE_OPS, *ops.LayerNormParam.ops} - {"elementwise_mul"}
_TRIAL = "kernel void snippet(global float *x)"
_SMALLEST_NORMAL = 2.0**-126


def optimise(graph: Graph, device: OpenCLDevice) -> None:
    if not device.keeps_denormals:
        _refuse_denormal_constants(graph, device)
    check_snippets(graph, "opencl", lambda snippet: device.function(snippet.trial("static inline", _TRIAL), "snippet"))
    minimise_launches(
        graph,
        "opencl",
        takes_epilogue=_takes_epilogue,
        count_terms=count_terms,
        reads_planar=True,
        group_moments=True,
        blended_dtypes=("float16", "float32"),
        merges_siblings=not device.keep_float32,
    )
    bring_independent_nodes_together(graph, "opencl")
    if device.precision == "float16":
        # Every tile would widen the weights again, which made ResNet-50 a tenth slower on an H200.
        store_as_half(graph, "opencl", np.finfo(np.float16), device.keep_float32, rounds_weights=False)


def _refuse_denormal_constants(graph: Graph, device: OpenCLDevice) -> None:
    """On a device that flushes denormals, `log(x + 1e-38)` would give the infinity that the constant prevents."""
    for node in graph.nodes:
        if node.target != "opencl" or node.op not in _OPS_WITH_EPSILON:
            continue
        settings = [getattr(node.param, name, None) for name in ("low", "high", "epsilon")]
        for constant in (*settings, *(value.scalar for value in node.inputs)):
            if constant and abs(constant) < _SMALLEST_NORMAL:
                raise TargetError(
                    f"{node.label} uses the denormal constant {constant:.3g}, which {device.name} reads as zero. "
                    'Use another target, such as "cpu".'
                )


def _takes_epilogue(layer: Node, chain: Chain, kinds: Sequence[str]) -> bool:
    is_product = layer.op in ("conv2d", "conv2d_transpose", "fc", "matmul")
    return is_product and is_on_floats(chain) and chain.dtype == layer.output.dtype
