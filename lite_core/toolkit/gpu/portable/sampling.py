"""ROI align, grid sampling and deformable convolution."""

from __future__ import annotations

import math

from lite_core.backend import CompositeKernel, View
from lite_core.graph import GraphBuilder, Node, Value
from lite_core.sizes import Dim, less, same, static
from lite_core.toolkit import deformable
from lite_core.toolkit.engines import Dims
from lite_core.toolkit.gpu.operands import always_divides, constant_factor
from lite_core.toolkit.gpu.portable.launches import THREADS, OnFloats, PortableEngines, PortableLaunch, groups_for
from lite_core.toolkit.gpu.portable.sampling_layouts import ChannelsLastParam, StridedSampleParam, to_first, to_last
from lite_core.toolkit.strided import Strided, dense_strides

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_PADDINGS = ("zeros", "border", "reflection")  # numbered as in interpolation.h
_PLANE_BYTES, _PLANE_THREADS = 32 << 10, 128
_MOST_PIXELS_FOR_A_POINT = 16  # with more, copying a plane takes longer than scattered reads of it do


class _BetweenTransposes(CompositeKernel, OnFloats):
    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> Value:
        x, *others = node.inputs
        param = ChannelsLastParam(node.param, op=f"{node.op}_nhwc")
        return builder.transpose(builder.apply(param, builder.transpose(x, to_last(x.rank)), *others), to_first(x.rank))


class RoiAlign(_BetweenTransposes, op="roi_align"):
    """`roi_align_nhwc` between transposes, which cancel with those of the layers beside it."""


class GridSample(_BetweenTransposes, op="grid_sampler"):
    """`grid_sampler_nhwc` between transposes, which cancel with those of the layers beside it or become strides."""


def _vector(*channels: Dim) -> int:
    return 4 if always_divides(4, *channels) else 1


class ChannelsLastRoiAlign(OnFloats, op="roi_align_nhwc"):
    """Each thread pools up to four channels of one bin."""

    def record(self, commands: PortableEngines, x: View, boxes: View, images: View, out: View) -> None:
        param, (batch, height, width, channels) = self.param.planar, x.shape
        vector = _vector(channels)
        numbers = {"count": out.size // vector, "batch": batch, "height": height, "width": width}
        numbers |= {"scale": param.scale, "samples": param.samples, "is_aligned": int(param.aligned)}
        commands.launch_portable(
            PortableLaunch(
                "roi_align",
                groups_for(out.size // vector),
                {"x": x, "boxes": boxes, "images": images},
                {"out": out},
                numbers,
                {"vectors": channels // vector, "rows": param.height, "columns": param.width},
                {"VECTOR": vector, "IS_MAXIMUM": param.kind == "max"},
                fault=commands.fault("a box is not finite, is far too large, or names an image outside the batch"),
            )
        )


class StridedGridSample(OnFloats, op=("grid_sampler_nhwc", "strided_grid_sampler")):
    """Each thread reads up to four channels at one point. Many small planes are read from shared memory."""

    def record(self, commands: PortableEngines, x: View, grid: View, out: View) -> None:
        param = self.param
        if not isinstance(param, StridedSampleParam):
            param = StridedSampleParam(param.planar, Strided.dense(x.shape), True)
        sampler, image, points = param.planar, param.image, math.prod(grid.shape[1:-1])
        images, *space, channels = image.shape
        batch, batch_strides = zip(*(image.axes[0] or [(1, 0)]))
        *strides, channel_stride = (axis[0][1] if axis else 0 for axis in image.axes[1:])
        numbers: dict[str, Dim | float | Dims] = {"space": space, "margin": 0.0 if sampler.align_corners else 0.5}
        divisors: dict[str, Dim | Dims] = {"batch_shape": batch}
        numbers |= {"start": image.offset, "batch_strides": batch_strides}
        numbers |= {"space_strides": strides, "channel_stride": channel_stride}
        macros = {"AXES": len(space), "TAPS": _TAPS[sampler.mode], "PADDING": _PADDINGS.index(sampler.padding)}
        macros["CORNERS"] = macros["TAPS"] ** len(space)
        macros |= {"BATCH_RANK": len(batch), "WRITES_CHANNELS_LAST": param.writes_channels_last}

        if vector := _planes_in_shared_memory(commands, param, strides, points):
            name, groups, threads = "sample_planes", images * (channels // vector), _PLANE_THREADS
            numbers |= {"jobs": groups, "points": points}
            macros |= {"AREA": static(math.prod(space)), "ADJACENT": False}
        else:
            vector = _vector(channels)
            is_adjacent = same(channel_stride, 1) and always_divides(vector, image.offset, *batch_strides, *strides)
            if same(channels, 3) and not param.writes_channels_last:
                vector, is_adjacent = 3, False  # the planes of a colour image share their taps
            name, groups, threads = "grid_sample", groups_for(out.size // vector), THREADS
            numbers["count"], divisors["points"], macros["ADJACENT"] = out.size // vector, points, is_adjacent
        divisors["vectors"] = channels // vector
        reads, macros = {"x": x, "grid": grid}, macros | {"VECTOR": vector}
        commands.launch_portable(PortableLaunch(name, groups, reads, {"out": out}, numbers, divisors, macros, threads))


def _planes_in_shared_memory(commands: PortableEngines, param: StridedSampleParam, strides: Dims, points: Dim) -> int:
    """How many planes a group of sample_planes.c takes, or 0 if that kernel does not suit every shape."""
    images, *space, channels = param.image.shape
    area = math.prod(space)
    if param.writes_channels_last or not isinstance(area, int) or not all(map(same, strides, dense_strides(space))):
        return 0
    if not area or same(less(points * _MOST_PIXELS_FOR_A_POINT, area), 1):
        return 0
    most = min(_PLANE_BYTES, commands.shared_bytes // 2) // (4 * area)
    planes = constant_factor(images) * constant_factor(channels)
    fits = (n for n in (4, 2, 1) if n <= most and always_divides(n, channels) and planes // n >= commands.units)
    return next(fits, 0)


class DeformConv(deformable.DeformConv, OnFloats):
    """`deformed_patches`, and then a 1x1 convolution."""


class DeformedPatches(OnFloats, op="deformed_patches"):
    """Each thread reads up to four channels for one tap of one window."""

    def record(self, commands: PortableEngines, x: View, offsets: View, *views: View) -> None:
        (*mask, out), layer, window = views, self.param.layer, self.param.window
        channels = x.shape[3]
        vector = _vector(channels // layer.groups, channels // layer.offset_groups)
        numbers = {"count": out.size // vector, "space": x.shape[1:3], "channels": channels}
        numbers |= {"strides": layer.strides, "dilations": layer.dilations, "pads": layer.pads_before}
        divisors: dict[str, Dim] = {"taps": math.prod(window), "window_width": window[1]}
        divisors["vectors"] = channels // layer.groups // vector
        divisors |= {"groups": layer.groups, "rows": out.shape[1], "columns": out.shape[2]}
        commands.launch_portable(
            PortableLaunch(
                "deformed_patches",
                groups_for(out.size // vector),
                {"x": x, "offsets": offsets, **dict(zip(["mask"], mask))},
                {"out": out},
                numbers | {"offset_groups": layer.offset_groups},
                divisors | {"offset_channels": channels // layer.offset_groups},
                {"VECTOR": vector, "CORNERS": 4, "HAS_MASK": bool(mask)},
            )
        )
