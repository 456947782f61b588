"""Kernels that read images at real-valued positions."""

from __future__ import annotations

import math

import numpy as np

from lite_core import ops
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_core.toolkit.deformable import DeformConv
from lite_core.toolkit.images import TO_LAST
from lite_cpu.command_buffer import Record
from lite_cpu.commands import CpuCommands
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.kernels.images import refuses_window
from lite_cpu.layers.kinds import sliding_windows
from lite_cpu.sampling_params import LaidOutSamplerParam

_MOST_SAMPLES = 256
_TAPS_OF_A_BIN = 12  # roughly


class _Sampler(CpuKernel):
    def prepare(self) -> None:
        self.layout = LaidOutSamplerParam.of(self.param)

    def fields(self, commands: CpuCommands, x: View, out: View, taps: Dim | None) -> Record:
        """A planar image is transposed first, unless the `taps` that are read in all are under half its pixels."""
        is_planar = self.layout.reads_planes
        shape = [x.shape[axis] for axis in TO_LAST] if is_planar else x.shape
        if is_planar and (taps is None or 2 * taps >= math.prod(shape[:3])):
            x, is_planar = commands.transposed(x, TO_LAST), False
        images = {"data": x, "is_planar": is_planar, **dict(zip(("batch", "rows", "columns", "channels"), shape))}
        return {"x": images, "out": out, "writes_planes": self.layout.writes_planes}


class GridSample(_Sampler, op=("grid_sampler", "nhwc_grid_sampler"), place=FLOAT32):
    """Interpolates four pixels for each point, a vector of channels at a time."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        (x, grid), param = node.inputs, LaidOutSamplerParam.of(node.param).sampler
        assert isinstance(param, ops.GridSampleParam)
        is_usual = x.rank == 4 and param.mode == "linear" and grid.dtype == x.dtype and param.padding != "reflection"
        return None if is_usual else "takes bilinear samples of images, with zero or border padding"

    def record(self, commands: CpuCommands, x: View, grid: View, out: View) -> None:
        param = self.layout.sampler
        assert isinstance(param, ops.GridSampleParam)
        commands.add(
            "grid_sample",
            **self.fields(commands, x, out, 4 * math.prod(grid.shape[:3])),
            grid=grid,
            points=math.prod(grid.shape[1:3]),
            aligns_corners=param.align_corners,
            clamps=param.padding == "border",
        )


class RoiAlign(_Sampler, op=("roi_align", "nhwc_roi_align"), place=FLOAT32):
    """Weighs each pixel under a bin once, a vector of channels at a time."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param = LaidOutSamplerParam.of(node.param).sampler
        assert isinstance(param, ops.RoiAlignParam)
        if param.samples > _MOST_SAMPLES:
            return f"takes up to {_MOST_SAMPLES} samples along a bin"
        return None if node.inputs[2].dtype in (np.int32, np.int64) else "takes int32 or int64 numbers of images"

    def record(self, commands: CpuCommands, x: View, boxes: View, images: View, out: View) -> None:
        param = self.layout.sampler
        assert isinstance(param, ops.RoiAlignParam)
        taps = images.size * param.height * param.width * _TAPS_OF_A_BIN
        commands.add(
            "roi_align",
            **self.fields(commands, x, out, taps if param.kind == "avg" else None),
            boxes=boxes,
            images=images,
            count=images.size,
            index_bytes=images.dtype.itemsize,
            height=param.height,
            width=param.width,
            samples=max(param.samples, 0),
            is_aligned=param.aligned,
            takes_max=param.kind == "max",
            fault=commands.fault("a box is not finite, or names an image outside the batch"),
            scale=param.scale,
        )


class DeformableConvolution(DeformConv, place=FLOAT32):
    """`deformed_patches`, and then a 1x1 convolution, which takes the ops after it as its epilogue."""

    refuses = staticmethod(refuses_window)


class DeformedPatches(CpuKernel, op="deformed_patches", place=FLOAT32):
    """Interpolates four pixels for each tap, a vector of channels at a time."""

    def record(self, commands: CpuCommands, x: View, offsets: View, *views: View) -> None:
        (*mask, out), conv = views, self.param.layer
        commands.add(
            "deformed_patches",
            x=x,
            offsets=offsets,
            mask=mask[0] if mask else None,
            out=out,
            batch=x.shape[0],
            channels=x.shape[3],
            groups=conv.groups,
            offset_groups=conv.offset_groups,
            **sliding_windows(conv, self.param.window, x.shape, out.shape),
        )


KERNELS = (GridSample, RoiAlign, DeformableConvolution, DeformedPatches)
