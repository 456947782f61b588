"""Kernels that find a tensor's range, for dynamic quantisation."""

from __future__ import annotations

import copy

from lite_core.backend import View
from lite_core.graph import Node
from lite_cpu.commands import CpuCommands
from lite_cpu.device import CpuDevice
from lite_cpu.kernels import images, integers, sequences
from lite_cpu.kernels.base import ANY_TYPE, FLOAT32, CpuKernel
from lite_cpu.params import WithRangeParam

_PRODUCERS: tuple[type[CpuKernel], ...] = (
    images.DepthFirstLayers,
    integers.IntegerLayer,
    sequences.LayerNorm,
    sequences.Attention,
    sequences.QuantisedAttention,
)
_KERNEL_OF = {op: kernel for kernel in _PRODUCERS for op in kernel.ops}


class QuantisationRange(CpuKernel, op="quantisation_range", place=FLOAT32):
    """Finds the least and the greatest value in one pass."""

    def record(self, commands: CpuCommands, x: View, scale: View, zero_point: View) -> None:
        commands.add("quantisation_range", x=x, count=x.size, extremes=commands.zeros([2]), out=(scale, zero_point))


def _without_range(node: Node) -> Node:
    producer = copy.copy(node)  # a new node would count as another user of the inputs
    producer.param, producer.op, producer.outputs = node.param.producer, node.param.producer.op, node.outputs[:1]
    return producer


class WithRange(CpuKernel, op=WithRangeParam.ops, place=ANY_TYPE):
    """Has a layer, a norm or attention note the extremes of its result while that is in cache."""

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        return _KERNEL_OF[node.param.producer.op].precision_of(_without_range(node), device)

    def prepare(self) -> None:
        self.producer = _KERNEL_OF[self.param.producer.op](_without_range(self.node), self.device)

    def record(self, commands: CpuCommands, *views: View) -> None:
        *inputs, y, scale, zero_point = views
        extremes = commands.wanted_extremes = commands.zeros([2])
        if y.size != 0:
            self.producer.record(commands, *inputs, y)
        unseen = y.size if commands.take_extremes() else 0  # not every form of every layer can note them
        commands.add("quantisation_range", x=y, count=unseen, extremes=extremes, out=(scale, zero_point))


KERNELS = (QuantisationRange, WithRange)
