"""Operators that reshape, join, split, repeat and reorder."""

import math

from lite_core import ShapeError, ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import flat
from lite_paddle.converters.common import channels_first, equal_parts, in_layout, is_channels_last, pick
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


@converts("reshape reshape2", pir="reshape legacy_reshape(X shape)")
def reshape(b: GraphBuilder, op: Operation) -> Value:
    return formulas.coded_reshape(b, op.input(), op.sizes("ShapeTensor Shape shape"), zero_copies=True)


@converts("flatten_contiguous_range", pir="flatten(X)")
def flatten_range(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    if not x.rank:
        return b.reshape(x, [1])
    first, last = (ops.resolve_axis(op.integer(name, 1), x.rank) for name in ("start_axis", "stop_axis"))
    return b.reshape(x, (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@converts("flatten flatten2")
def flatten_to_matrix(b: GraphBuilder, op: Operation) -> Value:
    x, axis = op.input(), op.integer("axis", 1)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("squeeze squeeze2", pir="squeeze(X axes)")
def squeeze(b: GraphBuilder, op: Operation) -> Value:
    """Paddle leaves alone an axis that is not of size one, even if it is named."""
    x = op.input()
    named = {ops.resolve_axis(axis, x.rank) for axis in op.integers("axes", [])} if x.rank else set()
    likely = (1, 0) if named else (0, 1)
    candidates = sorted(named) or range(x.rank)
    return b.squeeze(x, [axis for axis in candidates if b.specialise(sizes.equal(x.shape[axis], 1), *likely)])


@converts("unsqueeze unsqueeze2", pir="unsqueeze(X axes)")
def unsqueeze(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    shape = list(x.shape)
    for axis in op.integers("AxesTensorList AxesTensor axes"):
        shape.insert(ops.resolve_axis(axis, len(shape) + 1), 1)
    return b.reshape(x, shape)


@converts("transpose transpose2", pir="transpose(X)")
def transpose(b: GraphBuilder, op: Operation) -> Value:
    return b.transpose(op.input(), op.integers("axis perm"))


@converts("concat", pir="concat(X AxisTensor)")
def concat(b: GraphBuilder, op: Operation) -> Value:
    parts = op.inputs()
    filled = [part for part in parts if part.shape != (0,)] or parts[:1]
    return b.concat([part if part.rank else b.reshape(part, [1]) for part in filled], op.integer("AxisTensor axis", 0))


@converts("stack", pir="stack(X)")
def stack(b: GraphBuilder, op: Operation) -> Value:
    parts = op.inputs()
    if len({part.rank for part in parts}) > 1:  # lists of sizes mix [] and [1]
        parts = [b.reshape(part, ()) for part in parts]
    return b.stack(parts, op.integer("axis", 0))


@converts("split", pir="split(X SectionsTensorList AxisTensor)")
@converts(pir="split_with_num(X AxisTensor)")
def split(b: GraphBuilder, op: Operation) -> list[Value]:
    x = op.input()
    axis = ops.resolve_axis(op.integer("AxisTensor axis", 0), x.rank)
    counts = op.sizes("SectionsTensorList sections", [])
    if not counts:
        return equal_parts(b, x, axis, op.output_count)
    rest = x.shape[axis] - sum(sizes.select(sizes.equal(count, -1), 0, count) for count in counts)
    return b.split(x, axis, [sizes.select(sizes.equal(count, -1), rest, count) for count in counts])


@converts("unstack unbind", pir="unstack unbind(X)")
def unstack(b: GraphBuilder, op: Operation) -> list[Value]:
    x, axis, count = op.input(), op.integer("axis", 0), op.output_count
    b.require(sizes.equal(x.shape[axis], count), "an axis of {} does not make {} parts", x.shape[axis], count)
    return [pick(b, x, axis, position) for position in range(count)]


@converts("expand_v2", pir="expand(X Shape)")
def expand(b: GraphBuilder, op: Operation) -> Value:
    x, asked = op.input(), op.sizes("Shape expand_shapes_tensor shape")
    if len(asked) < x.rank:
        raise ShapeError(f"cannot expand {list(x.shape)} to {asked}")
    own = (1,) * (len(asked) - x.rank) + x.shape
    return b.expand(x, [sizes.select(sizes.less(size, 0), kept, size) for size, kept in zip(asked, own)])


@converts("expand_as_v2", pir="expand_as(X Y)")
def expand_as(b: GraphBuilder, op: Operation) -> Value:
    return b.expand(op.input(), op.input("Y").shape if op.has("Y") else op.sizes("target_shape"))


@converts("tile expand", pir="tile(X RepeatTimes)")
def tile(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    repeats = op.sizes("RepeatTimes ExpandTimes repeat_times_tensor expand_times_tensor repeat_times expand_times")
    missing = len(repeats) - x.rank
    return b.tile(b.reshape(x, (1,) * missing + x.shape), [1] * -missing + repeats)


@converts("expand_as")
def tile_as(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.tile(x, [wanted // size for size, wanted in zip(x.shape, op.input("target_tensor").shape, strict=True)])


@converts("broadcast_tensors", pir="broadcast_tensors(X)")
def broadcast_tensors(b: GraphBuilder, op: Operation) -> list[Value]:
    parts = op.inputs()
    shape = sizes.broadcast_shapes(*(part.shape for part in parts))
    return [b.expand(part, shape) for part in parts]


@converts("meshgrid", pir="meshgrid(X)")
def meshgrid(b: GraphBuilder, op: Operation) -> list[Value]:
    lines = op.inputs()
    shape = [line.type.size for line in lines]
    return [b.expand(b.reshape(line, (shape[i], *[1] * (len(lines) - i - 1))), shape) for i, line in enumerate(lines)]


@converts("flip reverse", pir="flip reverse(X axis)")
def flip(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    for axis in op.integers("axis dims"):
        x = formulas.flipped(b, x, axis)
    return x


@converts("roll", pir="roll(X ShiftsTensor)")
def roll(b: GraphBuilder, op: Operation) -> Value:
    x, axes = op.input(), op.integers("axis dims", [])
    y = x if axes else flat(b, x)
    for axis, shift in zip(axes or [0], op.sizes("ShiftsTensor shifts"), strict=True):
        size = y.shape[axis]
        moved = shift % sizes.maximum(size, 1)
        y = b.concat([b.narrow(y, axis, size - moved, moved), b.narrow(y, axis, 0, size - moved)], axis)
    return b.reshape(y, x.shape)


def _padded(b: GraphBuilder, x: Value, before: list[Dim], after: list[Dim], mode: str, fill: float) -> Value:
    """A negative constant amount crops. Computed amounts must not be negative, or every pad would need a slice too."""
    if mode == "constant" and any(isinstance(amount, int) and amount < 0 for amount in (*before, *after)):
        return formulas.crop_and_pad(b, x, before, after, mode, fill)
    return b.pad(x, before, after, mode, fill)


@converts("pad", pir="pad(X pad_value)")
def pad(b: GraphBuilder, op: Operation) -> Value:
    amounts = op.sizes("paddings")
    return _padded(b, op.input(), amounts[::2], amounts[1::2], "constant", op.number("pad_value", 0))


@converts("pad2d pad3d", pir="pad3d(X Paddings)")
def pad_image(b: GraphBuilder, op: Operation) -> Value:
    modes = {"constant": "constant", "reflect": "reflect", "edge": "edge", "replicate": "edge", "circular": "wrap"}
    x, amounts = op.input(), op.sizes("Paddings paddings")
    step = -1 if op.type == "pad3d" else 1  # pad3d lists the last axis first
    is_last = is_channels_last(op)
    before, after = (
        [0, *side[::step], 0] if is_last else [0, 0, *side[::step]] for side in (amounts[::2], amounts[1::2])
    )
    return _padded(b, x, before, after, op.choice("mode", modes, "constant"), op.number("value pad_value", 0))


@converts("pad_constant_like")
def pad_like(b: GraphBuilder, op: Operation) -> Value:
    y = op.input("Y")
    after = [wanted - size for wanted, size in zip(op.input().shape, y.shape, strict=True)]
    return b.pad(y, [0] * y.rank, after, value=op.number("pad_value", 0))


@converts("pixel_shuffle", pir="pixel_shuffle(X)")
def pixel_shuffle(b: GraphBuilder, op: Operation) -> Value:
    x = channels_first(b, op, op.input())
    return in_layout(b, op, formulas.depth_to_space(b, x, op.integer("upscale_factor", 1)))


@converts("pixel_unshuffle", pir="pixel_unshuffle(X)")
def pixel_unshuffle(b: GraphBuilder, op: Operation) -> Value:
    x = channels_first(b, op, op.input())
    return in_layout(b, op, formulas.space_to_depth(b, x, op.integer("downscale_factor", 1)))


@converts("shuffle_channel channel_shuffle", pir="shuffle_channel channel_shuffle(X)")
def shuffle_channels(b: GraphBuilder, op: Operation) -> Value:
    x, groups = channels_first(b, op, op.input()), op.integer("group groups", 1)
    n, c, h, w = x.shape
    shuffled = b.transpose(b.reshape(x, (n, groups, c // groups, h, w)), (0, 2, 1, 3, 4))
    return in_layout(b, op, b.reshape(shuffled, x.shape))


@converts("temporal_shift", pir="temporal_shift(X)")
def temporal_shift(b: GraphBuilder, op: Operation) -> Value:
    x, frames, ratio = channels_first(b, op, op.input()), op.integer("seg_num"), op.number("shift_ratio", 0.25)
    channels = x.shape[1]
    if not isinstance(channels, int):
        raise ShapeError(f"the number of channels of {list(x.shape)} must be fixed")
    clips = b.pad(b.reshape(x, (x.shape[0] // frames, frames, *x.shape[1:])), (0, 1, 0, 0, 0), (0, 1, 0, 0, 0))
    first, second = int(channels * ratio), int(channels * 2 * ratio)
    groups = b.split(clips, 2, [first, second - first, channels - second])
    shifted = [b.narrow(group, 1, start, frames) for group, start in zip(groups, (0, 2, 1))]
    return in_layout(b, op, b.reshape(b.concat(shifted, 2), x.shape))
