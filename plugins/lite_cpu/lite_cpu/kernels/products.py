"""Matrix products."""

from __future__ import annotations

import math

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_core.toolkit.strided import broadcast_strides
from lite_cpu.commands import CpuCommands
from lite_cpu.device import CpuDevice
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.kernels.images import DepthFirstLayers


class Linear(DepthFirstLayers, op=("fc", "fused_fc"), place=FLOAT32):
    """A matrix product with weights that are packed at load."""


class Matmul(CpuKernel, op="matmul", place=FLOAT32):
    """Packs the right operand a panel at a time, on the thread that uses it."""

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        *_, rows, columns = node.output.shape
        depth = node.inputs[0].shape[-2 if node.param.transpose_x else -1]
        return device.rounding.precision_of_product(node, rows, depth, columns)

    def record(self, commands: CpuCommands, x: View, y: View, out: View) -> None:
        *batch, rows, columns = out.shape
        strides = (
            [stride * math.prod(view.shape[-2:]) for stride in broadcast_strides(view.shape[:-2], batch)]
            for view in (x, y)
        )
        commands.add(
            "matmul",
            x=x,
            y=y,
            out=out,
            batch=list(zip(batch, *strides)),
            rows=rows,
            depth=x.shape[-2 if self.param.transpose_x else -1],
            columns=columns,
            transposes_x=self.param.transpose_x,
            transposes_y=self.param.transpose_y,
            bfloat16_parts=self.bfloat16_parts(),
        )


class GatheredMatmul(CpuKernel, op="gathered_matmul", place=FLOAT32):
    """Multiplies a few rows at a time by only the columns between their least and their greatest index."""

    def record(self, commands: CpuCommands, x: View, y: View, index: View, out: View) -> None:
        (batch, heads, rows, count), depth = out.shape, x.shape[3]
        columns = y.shape[2 if self.param.transpose_y else 3]

        def matrices(view: View, row_stride: Dim) -> tuple[View | Dim, ...]:
            return view, *broadcast_strides(view.shape, (batch, heads, *view.shape[2:]))[:2], row_stride

        commands.add(
            "gathered_product",
            x=matrices(x, depth),
            y=matrices(y, 1 if self.param.transpose_y else columns),
            y_column_stride=depth if self.param.transpose_y else 1,
            index=matrices(index, count),
            index_bytes=index.dtype.itemsize,
            out=out,
            batch=batch,
            heads=heads,
            rows=rows,
            depth=depth,
            columns=columns,
            count=count,
        )


KERNELS = (Linear, Matmul, GatheredMatmul)
