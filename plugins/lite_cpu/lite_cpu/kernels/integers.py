"""Kernels that read or write quantised values."""

from __future__ import annotations

from lite_core.graph import Node
from lite_cpu.integer_forms import is_per_tensor, refuses_integers
from lite_cpu.integer_params import FusedIntegerParam, IntegerLayerParam
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.kernels.images import DepthFirstLayers, refuses_window


class Quantiser(CpuKernel, op=("quantise", "dequantise"), place=FLOAT32):
    """Records nothing itself: a pass makes it part of a layer on integers, or of a chain."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if is_per_tensor(node) else "takes bytes with one scale and one zero point"


class QuantisedLayer(CpuKernel, op=("quantised_conv2d", "quantised_fc"), place=FLOAT32, alias="integers", priority=-1):
    """Records nothing itself: a pass joins it with the `dequantise` before it, as a layer on integers."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return refuses_integers(node) or (refuses_window(node) if node.op == "quantised_conv2d" else None)


class IntegerLayer(DepthFirstLayers, op=(*IntegerLayerParam.ops, *FusedIntegerParam.ops)):
    """A byte GEMM, a depthwise kernel or a pool on bytes, and the steps that quantise its result."""


KERNELS = (Quantiser, QuantisedLayer, IntegerLayer)
