"""Operators that move elements without looking at them, and those that give shapes."""

import math
from typing import Literal

import numpy as np

from lite_core import ShapeError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import broadcast_shapes, ceil_div, equal, less, maximum, minimum, select
from lite_core.toolkit import formulas
from lite_onnx.arguments import Ints, Item
from lite_onnx.converters.common import per_axis, require_none, resolve_axes, scalar, without_axes
from lite_onnx.converters.random import dropped_out
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation

BlockOrder = Literal["DCR", "CRD"]


@converts("Identity")
def identity(b: GraphBuilder, x: Item) -> Item:
    return x


@converts("Shape")
def shape_of(b: GraphBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.sizes(x.shape[start:end])


@converts("Size")
def size_of(b: GraphBuilder, x: Value) -> Value:
    return b.sizes([x.type.size], shape=())


@converts("Reshape")
def reshape(b: GraphBuilder, x: Value, shape: Value, *, allowzero: bool = False) -> Value:
    return formulas.coded_reshape(b, x, b.dims(shape), zero_copies=not allowzero)


@converts("Flatten")
def flatten(b: GraphBuilder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else resolve_axis(axis, x.rank)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converts("Squeeze")
def squeeze(b: GraphBuilder, x: Value, axes: Value | None) -> Value:
    if axes is None:
        return b.reshape(x, [size for size in x.shape if not b.specialise(equal(size, 1), 0, 1)])
    dropped = resolve_axes(b, b.dims(axes), x.rank)
    for size, is_dropped in zip(x.shape, per_axis(dropped, [1] * len(dropped), [0] * x.rank)):
        b.require(select(is_dropped, equal(size, 1), 1), "axes {} of {} are not all 1", tuple(dropped), x.shape)
    return b.reshape(x, without_axes(x.shape, dropped))


@converts("Unsqueeze")
def unsqueeze(b: GraphBuilder, x: Value, axes: Value) -> Value:
    given = b.dims(axes)
    rank = x.rank + len(given)
    if rank > 32:
        raise ShapeError(f"a tensor has at most 32 axes, not {rank}")
    old_axes = without_axes(tuple(range(rank)), resolve_axes(b, given, rank))
    return b.reshape(x, per_axis(old_axes, x.shape, [1] * rank))


@converts("Transpose")
def transpose(b: GraphBuilder, x: Value, *, perm: Ints | None = None) -> Value:
    return b.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(b: GraphBuilder, x: Value, shape: Value) -> Value:
    sizes = b.dims(shape)
    result = broadcast_shapes(x.shape, sizes)
    for asked, given in zip(reversed(sizes), reversed(result)):
        b.require(maximum(equal(asked, given), equal(asked, 1)), "cannot expand {} to {}", x.shape, sizes)
    return b.expand(x, result)


@converts("Tile")
def tile(b: GraphBuilder, x: Value, repeats: Value) -> Value:
    return b.tile(x, b.dims(repeats))


@converts("Concat")
def concat(b: GraphBuilder, *parts: Value, axis: int) -> Value:
    return b.concat(parts, axis)


@converts("Split")
def split(
    b: GraphBuilder, x: Value, sizes: Value | None, *, op: Operation, axis: int = 0, num_outputs: int | None = None
) -> tuple[Value, ...]:
    count, length = op.output_count, x.shape[resolve_axis(axis, x.rank)]
    if sizes is None:
        each = ceil_div(length, count)
        counts = [*[each] * (count - 1), length - each * (count - 1)]
    else:
        counts = list(b.dims(sizes))
    if len(counts) != count or num_outputs not in (None, count):
        raise ShapeError(f"it has {count} outputs for {num_outputs or len(counts)} parts")
    return tuple(b.split(x, axis, counts))


def _is_one_position(starts: Value, ends: Value) -> bool:
    """Whether the bounds are those of x[i : i + 1], for an i that only the data tells."""

    def source(value: Value) -> Value:
        while value.producer is not None and value.producer.op == "reshape":
            value = value.producer.inputs[0]
        return value

    node = source(ends).producer
    if starts.type.size != 1 or starts.sizes is not None or node is None or node.op != "elementwise_add":
        return False
    return any(source(i) is source(starts) and one.scalar == 1 for i, one in (node.inputs, node.inputs[::-1]))


def _slice_at(b: GraphBuilder, x: Value, axis: int, position: Value) -> Value:
    """x[i : i + 1] as a gather. Its only new size is its length, which repeats, so a loop's steps share one binding."""
    size, i = x.shape[axis], b.cast(position, np.int64)
    is_inside = b.binary("logical_and", b.binary("greater_equal", i, -size), b.binary("less_than", i, size))
    [count] = b.dims(b.binary("logical_and", is_inside, b.binary("not_equal", i, -1)))  # x[-1:0] is empty
    return b.gather(x, b.expand(i, [minimum(maximum(count, 0), 1)]), axis)


@converts("Slice")
def slice_(b: GraphBuilder, x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None) -> Value:
    only_axis, only_step = 0 if axes is None else axes.scalar, 1 if steps is None else steps.scalar
    if b.graph.is_body and only_axis is not None and only_step == 1 and _is_one_position(starts, ends):
        return _slice_at(b, x, resolve_axis(only_axis, x.rank), scalar(b, starts))
    firsts = b.dims(starts)
    chosen = resolve_axes(b, range(len(firsts)) if axes is None else b.dims(axes), x.rank)
    bounds = (
        per_axis(chosen, firsts, [0] * x.rank),
        per_axis(chosen, b.dims(ends), x.shape),
        per_axis(chosen, [1] * len(chosen) if steps is None else b.dims(steps), [1] * x.rank),
    )
    for axis, (start, end, step) in enumerate(zip(*bounds)):
        # Going backwards, Python takes nothing from a start before the axis, and ONNX takes the first element.
        start = select(less(step, 0), maximum(start, -x.shape[axis]), start)
        x = x if (start, end, step) == (0, x.shape[axis], 1) else b.slice(x, axis, start, end, step)
    return x


@converts("Pad")
def pad(
    b: GraphBuilder,
    x: Value,
    pads: Value,
    value: Value | None,
    axes: Value | None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Value:
    amounts = b.dims(pads)
    chosen = resolve_axes(b, range(x.rank) if axes is None else b.dims(axes), x.rank)
    before, after = (per_axis(chosen, side, [0] * x.rank) for side in (amounts[: len(chosen)], amounts[len(chosen) :]))
    fill = None if value is None or value.type.size == 0 or mode != "constant" else scalar(b, value)
    if fill is None or fill.is_constant:
        return formulas.crop_and_pad(b, x, before, after, mode, 0 if fill is None else fill.scalar)
    is_inside = formulas.crop_and_pad(b, b.full(x.shape, True, np.bool_), before, after, mode, False)
    return b.where(is_inside, formulas.crop_and_pad(b, x, before, after, mode, 0), fill)


@converts("CenterCropPad")
def center_crop_pad(b: GraphBuilder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    sizes = per_axis(resolve_axes(b, range(x.rank) if axes is None else axes, x.rank), b.dims(shape), x.shape)
    growth = [new - old for new, old in zip(sizes, x.shape)]
    before = [select(less(amount, 0), -(-amount // 2), amount // 2) for amount in growth]
    return formulas.crop_and_pad(b, x, before, [total - first for total, first in zip(growth, before)], "constant", 0)


@converts("DepthToSpace")
def depth_to_space(b: GraphBuilder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    return formulas.depth_to_space(b, x, blocksize, channels_first=mode == "CRD")


@converts("SpaceToDepth")
def space_to_depth(b: GraphBuilder, x: Value, *, blocksize: int, mode: BlockOrder = "DCR") -> Value:
    return formulas.space_to_depth(b, x, blocksize, channels_first=mode == "CRD")


@converts("Dropout")
def dropout(
    b: GraphBuilder, x: Value, ratio: Value | None, training: Value | None, *, op: Operation, seed: int | None = None
) -> tuple[Value, ...]:
    count, ratio = 1 + op.wants(1), ratio or b.constant(0.5, np.float32)

    def passing() -> list[Value]:
        return [x, *([b.full(x.shape, True, np.bool_)] if op.wants(1) else [])]

    def dropping() -> tuple[Value, ...]:
        is_fraction = b.binary("logical_and", b.binary("greater_equal", ratio, 0), b.binary("less_than", ratio, 1))
        require_none(b, b.unary("logical_not", is_fraction), "its ratio must be at least 0 and less than 1")
        return dropped_out(b, op, x, ratio, seed)[:count]

    if training is None or training.scalar is False or ratio.scalar == 0:
        return tuple(passing())
    return b.branch(scalar(b, training), dropping, passing)
