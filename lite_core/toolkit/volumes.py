"""3-D convolutions and pools as channels-last 2-D ones.

A volume [batch, depth, height, width, channels] is also batch * depth images, and one image of depth rows for each
item of the batch. Both are views. So only a window that spans the depth and the plane at once needs a copy.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import attrs

from lite_core import ops
from lite_core.backend import CompositeKernel
from lite_core.compile.layouts import to_first, to_last
from lite_core.graph import GraphBuilder, Node, Value
from lite_core.ops.windows import over_depth, over_planes
from lite_core.sizes import Dim, ceil_div, maximum, same, static
from lite_core.toolkit.strided import Strided, dense_strides
from lite_core.toolkit.views import StridedCopyParam
from lite_core.types import Place

__all__ = ["VolumesAsImages"]

_OPS = ("conv3d", "conv3d_transpose", "pool3d", "adaptive_pool3d")
_DEPTH, _PLANE = slice(0, 1), slice(1, 3)


class VolumesAsImages(CompositeKernel, op=_OPS, place=Place("any", "float32"), priority=-1):
    """Channels-last 2-D ops, on views of the volume where the window allows.

    It suits a target that runs `pipeline.lay_out`, which cancels the transposes. The target's other kernels are offered
    the channels-last 3-D op first.
    """

    @classmethod
    def on(cls, target: str) -> type[VolumesAsImages]:
        members = {"__doc__": cls.__doc__, "__module__": cls.__module__}
        return type(cls.__name__, (cls,), members, place=attrs.evolve(cls.place, target=target))

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        if not all(value.type.is_static and value.type.size for value in node.inputs[1:2]):
            return "the weight is empty, or its shape is open"
        is_cut_open = node.op == "conv3d_transpose" and not isinstance(node.param.pads_before[0], int)
        return "the padding of the depth is open" if is_cut_open else None

    @classmethod
    def expand(cls, builder: GraphBuilder, node: Node) -> Value:
        param, (x, *weights) = node.param, node.inputs
        if not param.channels_last:
            y = builder.apply(attrs.evolve(param, channels_last=True), builder.transpose(x, to_last(5)), *weights)
            return builder.transpose(y, to_first(5))
        lower = {"conv3d": _convolution, "conv3d_transpose": _transposed}.get(node.op, _pool)
        return builder.reshape(lower(builder, node), node.output.shape)

    @staticmethod
    def needs_copy(node: Node) -> bool:
        """Whether the op works along the depth and within the planes, so that neither view suits it."""
        return not (_leaves(node, _DEPTH) or _leaves(node, _PLANE))


def _leaves(node: Node, axes: slice) -> bool:
    """Whether the op maps each position on these spatial axes to itself."""
    param = node.param
    if node.op == "adaptive_pool3d":
        return all(map(same, node.inputs[0].shape[1:][axes], param.sizes[axes]))
    window = param.window if node.op == "pool3d" else node.inputs[1].shape[2:]
    pads = (*param.pads_before[axes], *param.pads_after[axes], *getattr(param, "overhang", ())[axes])
    return all(size == 1 for size in (*window[axes], *param.strides[axes])) and all(same(pad, 0) for pad in pads)


def _as_planes(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _pool(b: GraphBuilder, node: Node) -> Value:
    """Maxima and averages over a box are those over its planes, and then over its depth."""
    [x], (batch, depth, height, width, channels) = node.inputs, node.output.shape
    y = x if _leaves(node, _PLANE) else b.apply(over_planes(node.param), _as_planes(b, x))
    if _leaves(node, _DEPTH):
        return y
    sizes = {"sizes": (depth, height * width)} if node.op == "adaptive_pool3d" else {}
    return b.apply(over_depth(node.param, **sizes), b.reshape(y, (batch, x.shape[1], height * width, channels)))


def _windows(source: tuple[Dim, ...], taps: Sequence[Dim], count: Dim, step: int) -> Strided:
    """[batch, slices, pixels, groups, channels] as the overlapping [batch, count, pixels, groups, taps, channels]."""
    (batch, slices, *rest), spacing = source, taps[1] - taps[0]
    item, slice_, pixel, group, _ = dense_strides(source)
    shape = (batch, count, *rest[:2], len(taps), rest[2])
    runs = zip(shape, (item, slice_ * step, pixel, group, slice_ * spacing, 1))
    # As core ops: repeat the slices, and cut them into rows that are each longer by the taps' spacing.
    repeats, row = len(taps) + 2, slices + spacing
    steps = (
        ops.ReshapeParam((batch, 1, slices, *rest)),
        ops.ExpandParam((batch, repeats, slices, *rest)),
        ops.ReshapeParam((batch, repeats * slices, *rest)),
        ops.SliceParam((0,) * 5, (1,) * 5, (batch, len(taps) * row, *rest)),
        ops.ReshapeParam((batch, len(taps), row, *rest)),
        ops.SliceParam((0, 0, taps[0], 0, 0, 0), (1, 1, step, 1, 1, 1), (batch, len(taps), count, *rest)),
        ops.TransposeParam((0, 2, 3, 4, 1, 5)),
    )
    return Strided(taps[0] * slice_, tuple((run,) for run in runs), source, steps)


def _stacked(b: GraphBuilder, x: Value, taps: Sequence[Dim], count: Dim, step: int, groups: int) -> Value:
    """Images whose channels are, for each group, those of the slices `step * i + tap` for evenly spaced taps."""
    batch, slices, height, width, channels = x.shape
    if len(taps) == 1:
        return _as_planes(b, b.narrow(x, 1, taps[0], count, step))
    view = _windows((batch, slices, height * width, groups, channels // groups), taps, count, step)
    return b.apply(StridedCopyParam(view, (batch * count, height, width, channels * len(taps))), x)


def _pad_depth(b: GraphBuilder, x: Value, before: Dim, after: Dim) -> Value:
    return b.pad(x, (0, before, 0, 0, 0), (0, after, 0, 0, 0))


def _convolution(b: GraphBuilder, node: Node) -> Value:
    param, (x, weight, *bias) = node.param, node.inputs
    outputs, inputs, taps, *window = map(static, weight.shape)
    if _leaves(node, _PLANE) and not _leaves(node, _DEPTH):
        rows = b.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3], x.shape[4]))
        return b.apply(over_depth(param), rows, b.reshape(weight, (outputs, inputs, taps, 1)), *bias)
    padded = _pad_depth(b, x, param.pads_before[0], param.pads_after[0])

    def convolve(own: range, *bias: Value) -> Value:
        starts = [tap * param.dilations[0] for tap in own]
        images = _stacked(b, padded, starts, node.output.shape[1], param.strides[0], param.groups)
        by_tap = b.transpose(b.narrow(weight, 2, own.start, len(own)), (0, 2, 1, 3, 4))
        return b.apply(over_planes(param), images, b.reshape(by_tap, (outputs, len(own) * inputs, *window)), *bias)

    if param.groups > 1 and (outputs, inputs) == (param.groups, 1):  # stacked, it would be depthwise no longer
        return functools.reduce(b.add, (convolve(range(tap, tap + 1), *(() if tap else bias)) for tap in range(taps)))
    return convolve(range(taps), *bias)


def _transposed(b: GraphBuilder, node: Node) -> Value:
    """With stride s, every s-th output slice is a 2-D transposed convolution of the slices under its own taps."""
    param, (x, weight, *bias) = node.param, node.inputs
    inputs, outputs, taps, *window = map(static, weight.shape)
    is_padded = not all(same(pad, 0) for pad in (*param.pads_before, *param.pads_after))
    if (param.strides, param.dilations, param.groups) == ((taps, *window), (1, 1, 1), 1) and not is_padded:
        return _as_blocks(b, x, weight, bias)
    (batch, depth, *plane), stride, groups = node.output.shape, param.strides[0], param.groups
    count = ceil_div(depth, stride)
    # For each phase: its taps, last first, and the slice that each of them reads for the phase's first output.
    phases: list[dict[int, int]] = [{} for _ in range(stride)]
    for tap in reversed(range(taps)):
        before, phase = divmod(tap * param.dilations[0] - param.pads_before[0], stride)
        phases[phase][tap] = -before
    starts = [start for phase in phases for start in phase.values()]
    lead = max(0, -min(starts))
    padded = _pad_depth(b, x, lead, maximum(0, max(starts) + count - x.shape[1]))
    grouped = b.reshape(weight, (groups, inputs // groups, outputs, taps, *window))

    def convolve(phase: dict[int, int]) -> Value:
        if not phase:
            return b.expand(bias[0] if bias else b.constant(0, x.dtype), (batch, count, *plane))
        own = b.transpose(b.gather(grouped, b.constant(list(phase)), 3), (0, 3, 1, 2, 4, 5))
        images = _stacked(b, padded, [lead + start for start in phase.values()], count, 1, groups)
        y = b.apply(over_planes(param), images, b.reshape(own, (len(phase) * inputs, outputs, *window)), *bias)
        return b.reshape(y, (batch, count, *plane))

    interleaved = b.reshape(b.stack(list(map(convolve, phases)), 2), (batch, count * stride, *plane))
    return b.narrow(interleaved, 1, 0, depth)


def _as_blocks(b: GraphBuilder, x: Value, weight: Value, bias: Sequence[Value]) -> Value:
    """If the window equals the stride, each voxel makes a block of its own, by a 1x1 convolution."""
    inputs, outputs, *window = weight.shape
    taps = math.prod(window)
    filters = b.reshape(b.transpose(weight, (2, 3, 4, 1, 0)), (taps * outputs, inputs, 1, 1))
    y = b.apply(ops.ConvParam(channels_last=True), _as_planes(b, x), filters, *(b.tile(v, [taps]) for v in bias))
    return b.transpose(b.reshape(y, (*y.shape[:3], *window, outputs)), (0, 3, 1, 4, 2, 5, 6))
