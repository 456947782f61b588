"""The gathers that the toolkit has no engine for."""

from __future__ import annotations

import math

from lite_core.backend import View
from lite_core.toolkit.strided import dense_strides
from lite_cpu.commands import CpuCommands
from lite_cpu.kernels.base import ANY_TYPE, CpuKernel


class TakeAlongAxis(CpuKernel, op="take_along_axis", place=ANY_TYPE):
    """Copies one element for each index, and reports an index that is out of range."""

    def record(self, commands: CpuCommands, x: View, index: View, out: View) -> None:
        strides, axis = dense_strides(x.shape), self.param.axis % len(x.shape)
        axes = zip(index.shape, (*strides[:axis], 0, *strides[axis + 1 :]), dense_strides(index.shape))
        commands.gather_runs(x, index, out, list(axes), [(x.shape[axis], strides[axis])], 1)


class GatherNd(CpuKernel, op="gather_nd", place=ANY_TYPE):
    """Copies the slice at each row of coordinates, and reports one that is out of range."""

    def record(self, commands: CpuCommands, x: View, index: View, out: View) -> None:
        strides, shared = dense_strides(x.shape), self.param.batch_dims
        end = shared + index.shape[-1]
        axes = zip(index.shape[:-1], (*strides[:shared], *[0] * len(index.shape)), dense_strides(index.shape))
        commands.gather_runs(
            x, index, out, list(axes), list(zip(x.shape, strides))[shared:end], math.prod(x.shape[end:])
        )


KERNELS = (TakeAlongAxis, GatherNd)
