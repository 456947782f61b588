"""The gathers that the toolkit has no engine for, and the scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, static
from lite_core.toolkit.engines import Dims
from lite_core.toolkit.strided import dense_strides
from lite_cpu.command_buffer import enum_value
from lite_cpu.commands import CpuCommands, indexed_axis, places_in
from lite_cpu.kernels.base import ANY_TYPE, CpuKernel

_Places = tuple[Dims, Dims, Sequence[Dims], Dim]
"""The last four arguments of `places_in`."""


def _along_axis(x: View, index: View, axis: int) -> _Places:
    strides, axis = dense_strides(x.shape), axis % len(x.shape)
    return index.shape, (*strides[:axis], 0, *strides[axis + 1 :]), [(x.shape[axis], strides[axis])], 1


def _at_coordinates(x: View, index: View, shared: int = 0) -> _Places:
    strides, end = dense_strides(x.shape), shared + static(index.shape[-1])
    own = (*strides[:shared], *[0] * (len(index.shape) - 1 - shared))
    return index.shape[:-1], own, [*zip(x.shape, strides)][shared:end], math.prod(x.shape[end:])


class TakeAlongAxis(CpuKernel, op="take_along_axis", place=ANY_TYPE):
    """Copies one element for each index, and reports an index that is out of range."""

    def record(self, commands: CpuCommands, x: View, index: View, out: View) -> None:
        commands.gather_places(x, index, out, *_along_axis(x, index, self.param.axis))


class GatherNd(CpuKernel, op="gather_nd", place=ANY_TYPE):
    """Copies the slice at each row of coordinates, and reports one that is out of range."""

    def record(self, commands: CpuCommands, x: View, index: View, out: View) -> None:
        commands.gather_places(x, index, out, *_at_coordinates(x, index, self.param.batch_dims))


class GatherPair(CpuKernel, op="gather_pair", place=ANY_TYPE):
    """Gathers rows and columns in one pass, as when an image is padded by reflection."""

    def record(self, commands: CpuCommands, x: View, rows: View, columns: View, out: View) -> None:
        axis = self.param.rows.axis
        commands.add(
            "gather_slices",
            x=x,
            out=out,
            outer=math.prod(x.shape[:axis]),
            run_bytes=math.prod(x.shape[axis + 2 :]) * x.dtype.itemsize,
            rows=indexed_axis(rows, x.shape[axis], self.param.rows.wraps),
            columns=indexed_axis(columns, x.shape[axis + 1], self.param.columns.wraps),
        )


class Scatter(CpuKernel, op=("put_along_axis", "scatter_nd"), place=ANY_TYPE):
    """Copies the tensor and applies the updates in order. Threads split the places, so that they never meet."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        combines_halves = node.param.reduction != "none" and node.output.dtype == np.float16
        return "combines float16 only as float32" if combines_halves else None

    def record(self, commands: CpuCommands, x: View, index: View, updates: View, out: View) -> None:
        is_along_axis, reduction = self.param.op == "put_along_axis", self.param.reduction
        places = _along_axis(x, index, self.param.axis) if is_along_axis else _at_coordinates(x, index)
        op = enum_value("op", "store" if reduction == "none" else reduction)
        commands.strided_copy([x.size], x, [1], out)
        commands.add("scatter", updates=updates, out=out, op=op, out_count=x.size, places=places_in(x, index, *places))


KERNELS = (TakeAlongAxis, GatherNd, GatherPair, Scatter)
