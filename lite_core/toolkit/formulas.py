"""Operators that several formats have, written in core ops. Converters settle names and defaults, and call these."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ops
from lite_core.graph import GraphBuilder, Operand, Value, lowering
from lite_core.sizes import Dim, as_float, equal, less, maximum, minimum, select
from lite_core.toolkit.host_ops import AccumulateParam, UniqueParam

__all__ = [
    "affine_grid",
    "coded_reshape",
    "counting",
    "crop_and_pad",
    "depth_to_space",
    "diagonal_numbers",
    "elu",
    "flat",
    "flipped",
    "hard_sigmoid",
    "log_sum_exp",
    "moments",
    "move_axis",
    "nearest_fraction",
    "nonzero",
    "power_pool",
    "repeat",
    "resize_ratios",
    "scaled_size",
    "scan",
    "simple_fraction",
    "softsign",
    "space_to_depth",
    "square",
    "swish",
    "triangle",
    "unique",
    "vector_norm",
]

# Movement


def flat(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, [x.type.size])


def flipped(b: GraphBuilder, x: Value, axis: int) -> Value:
    return b.slice(x, axis, None, None, -1)


def move_axis(b: GraphBuilder, x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(ops.resolve_axis(destination, x.rank), order.pop(ops.resolve_axis(source, x.rank)))
    return b.transpose(x, order)


def repeat(b: GraphBuilder, x: Value, axis: int, count: Dim) -> Value:
    """Each position of an axis `count` times in a row."""
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    return b.reshape(
        b.expand(b.unsqueeze(x, [axis + 1]), (*outer, size, count, *inner)), (*outer, size * count, *inner)
    )


def coded_reshape(b: GraphBuilder, x: Value, shape: Iterable[Dim], *, zero_copies: bool) -> Value:
    """Reshape as ONNX does: a -1 is inferred, and with `zero_copies` a 0 keeps the input's size on that axis."""
    sizes = list(shape)
    for axis, size in enumerate(sizes[: x.rank] if zero_copies else ()):
        # A size that was computed from shapes is taken as it is. Only a literal or data can have the special 0.
        if isinstance(size, int) or less(size, 0) != 0:
            sizes[axis] = select(equal(size, 0), x.shape[axis], size)
    is_rest = [equal(size, -1) for size in sizes]
    if all(isinstance(flag, int) for flag in is_rest):
        return b.reshape(x, sizes)
    others = math.prod(select(flag, 1, size) for flag, size in zip(is_rest, sizes))
    b.require(less(sum(is_rest), 1 + less(0, others)), "cannot reshape {} to {}", x.shape, tuple(sizes))
    return b.reshape(x, [select(flag, x.type.size // maximum(others, 1), size) for flag, size in zip(is_rest, sizes)])


def crop_and_pad(
    b: GraphBuilder, x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str, fill: float
) -> Value:
    """Negative amounts crop. In constant mode the crop follows the padding, and in the others it comes first."""

    def cropped(y: Value) -> Value:
        for axis, size in enumerate(y.shape):
            cut = maximum(-before[axis], 0)
            y = b.narrow(y, axis, cut, size - cut + minimum(after[axis], 0))
        return y

    front, back = ([maximum(amount, 0) for amount in side] for side in (before, after))
    return cropped(b.pad(x, front, back, value=fill)) if mode == "constant" else b.pad(cropped(x), front, back, mode)


def depth_to_space(b: GraphBuilder, x: Value, block: int, *, channels_first: bool = True) -> Value:
    """Spread channels over squares of pixels. `channels_first` is ONNX's mode CRD, and otherwise it is DCR."""
    (n, c, h, w), k = x.shape, block
    if channels_first:
        squares = b.transpose(b.reshape(x, (n, c // k**2, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    else:
        squares = b.transpose(b.reshape(x, (n, k, k, c // k**2, h, w)), (0, 3, 4, 1, 5, 2))
    return b.reshape(squares, (n, c // k**2, h * k, w * k))


def space_to_depth(b: GraphBuilder, x: Value, block: int, *, channels_first: bool = True) -> Value:
    """The inverse of `depth_to_space`."""
    (n, c, h, w), k = x.shape, block
    order = (0, 1, 3, 5, 2, 4) if channels_first else (0, 3, 5, 1, 2, 4)
    return b.reshape(b.transpose(b.reshape(x, (n, c, h // k, k, w // k, k)), order), (n, c * k * k, h // k, w // k))


# Positions


def counting(b: GraphBuilder, count: Dim, dtype: DTypeLike = np.int64, axes_after: int = 0) -> Value:
    """0, 1, ..., count - 1, shaped to broadcast over `axes_after` later axes."""
    return b.reshape(b.cast(b.arange(count), dtype), (count, *[1] * axes_after))


def diagonal_numbers(b: GraphBuilder, rows: Dim, columns: Dim) -> Value:
    """Column minus row, for each element of a matrix."""
    return b.sub(b.arange(columns), counting(b, rows, axes_after=1))


def triangle(b: GraphBuilder, x: Value, diagonal: Operand, *, upper: bool) -> Value:
    """The matrices with zeros on one side of a diagonal, which is kept."""
    b.require(x.rank >= 2, "{} holds no matrices", x.shape)
    numbers = diagonal_numbers(b, x.shape[-2], x.shape[-1])
    return b.where(b.binary("greater_equal" if upper else "less_equal", numbers, diagonal), x, 0)


def affine_grid(b: GraphBuilder, theta: Value, space: Sequence[Dim], *, align_corners: bool) -> Value:
    """[batch, *space, axes]: each pixel's coordinates, from -1 to 1 and last axis first, transformed by its matrix."""
    if theta.dtype == np.float16:  # float16 cannot hold the pixel indices of a large image
        return b.cast(affine_grid(b, b.cast(theta, np.float32), space, align_corners=align_corners), np.float16)
    coordinates = []
    for axes_after, size in enumerate(reversed(space)):
        centred = b.cast(b.sub(b.mul(counting(b, size, axes_after=axes_after), 2), size - 1), theta.dtype)
        coordinates.append(b.expand(b.div(centred, maximum(size - 1, 1) if align_corners else size), space))
    points = b.stack([*coordinates, b.full(space, 1, theta.dtype)], -1)
    moved = b.matmul(b.reshape(points, (math.prod(space), len(space) + 1)), theta, transpose_y=True)
    return b.reshape(moved, (theta.shape[0], *space, len(space)))


def nearest_fraction(number: float, largest_denominator: int) -> tuple[int, int]:
    """As a numerator and a denominator. Files give the ratio of a resize as a float, and the core's op is exact."""
    return Fraction(number).limit_denominator(largest_denominator).as_integer_ratio()


def simple_fraction(scale: float) -> tuple[int, int]:
    """The simplest fraction that is this number as a float32."""
    for largest_denominator in (10, 100, 1000, 10_000):
        top, bottom = nearest_fraction(scale, largest_denominator)
        if np.float32(top / bottom) == np.float32(scale):
            return top, bottom
    return float(np.float32(scale)).as_integer_ratio()


def scaled_size(size: Dim, top: Dim, bottom: int, digits: int = 24) -> Dim:
    """int(size * scale) in floats with a significand of `digits` bits, for the scale that is exactly top / bottom.

    The product is rounded before it is truncated: in float32, 20 * 1.05 gives 21, but 60 * 1.05 gives 62.
    """
    is_whole = isinstance(top, int) and top % bottom == 0
    return size * (top // bottom) if is_whole else as_float(size * top, digits) // bottom


def resize_ratios(
    space: Sequence[Dim], scales: Sequence[tuple[Dim, Dim]], sizes: Sequence[Dim] = ()
) -> list[tuple[Dim, Dim]]:
    """The scales, as numerators and denominators, or 1 where they leave every size of the image unchanged.

    That happens to a small image at a scale just above 1, and Paddle and ONNX Runtime then copy the image. `sizes` are
    the new sizes, where those are not the exact products.
    """
    if any(isinstance(top, int) and isinstance(bottom, int) and top // (bottom or 1) != 1 for top, bottom in scales):
        return list(scales)
    sizes = sizes or [size * top // bottom for size, (top, bottom) in zip(space, scales)]
    stays = math.prod(map(equal, space, sizes))
    return [(select(stays, bottom, top), bottom) for top, bottom in scales]


# Activations


def elu(b: GraphBuilder, x: Value, alpha: float, *, is_smooth: bool = False) -> Value:
    """With `is_smooth` it is CELU, whose slope does not jump at zero."""
    below = b.mul(b.unary("expm1", b.div(x, alpha) if is_smooth else x), alpha)
    return b.where(b.binary("less_than", x, 0), below, x)


def hard_sigmoid(b: GraphBuilder, x: Value, slope: float, offset: float) -> Value:
    return b.clip(b.add(b.mul(x, slope), offset), 0, 1)


def softsign(b: GraphBuilder, x: Value) -> Value:
    return b.div(x, b.add(b.unary("abs", x), 1))


def swish(b: GraphBuilder, x: Value, sharpness: float) -> Value:
    return b.unary("silu", x) if sharpness == 1 else b.mul(x, b.unary("sigmoid", b.mul(x, sharpness)))


# Reductions and scans


def square(b: GraphBuilder, x: Value) -> Value:
    return b.mul(x, x)


def moments(b: GraphBuilder, x: Value, axes: Iterable[int]) -> tuple[Value, Value]:
    """The mean and the variance, with the axes kept."""
    axes = list(axes)
    mean = b.reduce("mean", x, axes, keep_dims=True)
    return mean, b.reduce("mean", square(b, b.sub(x, mean)), axes, keep_dims=True)


def log_sum_exp(b: GraphBuilder, x: Value, axes: Sequence[int], *, keep_dims: bool) -> Value:
    largest = b.reduce("max", x, axes, keep_dims=True)
    shift = b.where(b.binary("less_than", b.unary("abs", largest), math.inf), largest, 0)
    total = b.reduce("sum", b.unary("exp", b.sub(x, shift)), axes, keep_dims=keep_dims)
    return b.add(b.unary("log", total), b.reshape(shift, total.shape))


def vector_norm(b: GraphBuilder, x: Value, order: float, axes: Iterable[int], *, keep_dims: bool = True) -> Value:
    if order == 2:
        return b.unary("sqrt", b.reduce("sum", square(b, x), axes, keep_dims=keep_dims))
    sizes = b.cast(b.binary("not_equal", x, 0), x.dtype) if order == 0 else b.unary("abs", x)
    if order in (0, 1) or math.isinf(order):
        return b.reduce({math.inf: "max", -math.inf: "min"}.get(order, "sum"), sizes, axes, keep_dims=keep_dims)
    total = b.reduce("sum", b.binary("elementwise_pow", sizes, order), axes, keep_dims=keep_dims)
    return b.binary("elementwise_pow", total, 1 / order)


def power_pool(b: GraphBuilder, x: Value, order: float, window: Sequence[int], **geometry: Any) -> Value:
    """The root of each window's sum of powers. `geometry` is as in `lowering.pool`."""
    # A window that hangs over the edge counts fewer elements, so pad in full for the averages to give sums.
    geometry["pads_after"] = [pad + more for pad, more in zip(geometry["pads_after"], geometry.pop("overhang"))]
    means = lowering.pool(b, b.binary("elementwise_pow", x, order), "avg", window, exclusive=False, **geometry)
    return b.binary("elementwise_pow", b.mul(means, math.prod(window)), 1 / order)


def scan(b: GraphBuilder, op: str, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
    """`op` is cumsum, cumprod or logcumsumexp. With `exclusive`, no element counts towards its own result."""
    axis = ops.resolve_axis(axis, x.rank)
    x = flipped(b, x, axis) if reverse else x
    if exclusive:
        before, neutral = [int(i == axis) for i in range(x.rank)], {"cumsum": 0, "cumprod": 1}.get(op, -math.inf)
        x = b.narrow(b.pad(x, before, [0] * x.rank, value=neutral), axis, 0, x.shape[axis])
    x = b.apply(ops.CumsumParam(axis) if op == "cumsum" else AccumulateParam(axis, op=op), x)
    return flipped(b, x, axis) if reverse else x


def nonzero(b: GraphBuilder, x: Value) -> Value:
    """The coordinates of the elements that are not zero, one row each. All that one mask selects has one length."""
    return b.once(("nonzero", x), lambda: b.apply(ops.NonzeroParam(), x))


def unique(b: GraphBuilder, x: Value, axis: int | None, *, is_sorted: bool) -> tuple[Value, ...]:
    """See `UniqueParam`. Without an axis, the distinct elements."""
    x, axis = (flat(b, x), 0) if axis is None else (x, ops.resolve_axis(axis, x.rank))
    return b.apply_all(UniqueParam(axis, is_sorted), x)
