"""Max pooling that also gives the indices of its maxima, and its inverse."""

import math

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_core.toolkit import patches
from lite_core.toolkit.formulas import counting
from lite_paddle.converters.common import channels_first, in_layout, uniform
from lite_paddle.converters.registry import converts
from lite_paddle.converters.windows import has_empty_windows, pooled, window_geometry
from lite_paddle.operation import Operation


@converts(
    "max_pool2d_with_index max_pool3d_with_index",
    pir="max_pool2d_with_index max_pool3d_with_index(X)",
    outputs="Out Mask",
)
def max_pool_with_index(b: GraphBuilder, op: Operation) -> tuple[Value, Value | None]:
    x = op.input()
    y = pooled(b, op, x, "max")
    if not op.is_read("Mask"):
        return y, None
    if op.flag("adaptive") or op.flag("global_pooling"):
        return y, b.cast(_adaptive_indices(b, x, y.shape[2:]), np.int32)
    geometry = window_geometry(op, x)
    indices = patches.max_pool_indices(b, x, **geometry)
    if has_empty_windows(op, geometry):
        indices = b.where(b.binary("equal", indices, math.prod(x.shape[2:])), -1, indices)
    return y, b.cast(indices, np.int32)


def _adaptive_indices(b: GraphBuilder, x: Value, cells: tuple[Dim, ...]) -> Value:
    spans = []
    for size, count in zip(x.shape[2:], cells):
        scaled = b.mul(b.arange(count), size)
        first, last = (b.binary("elementwise_floordiv", edge, count) for edge in (scaled, b.add(scaled, size - 1)))
        spans.append((first, last, sizes.ceil_div(size, count) + 1))
    return _maxima_of_cells(b, x, spans)[1]


def _maxima_of_cells(b: GraphBuilder, x: Value, spans: list[tuple[Value, Value, Dim]]) -> tuple[Value, Value]:
    """Each cell's maximum, and where it first lies in its plane.

    A span gives the first and last position of the cells along one axis, and a bound on their width. Narrower cells
    repeat their last position.
    """
    space, cells, axes = x.shape[2:], tuple(first.shape[0] for first, _, _ in spans), len(spans)
    positions = b.constant(0, np.int64)
    for axis, (size, (*ends, width)) in enumerate(zip(space, spans)):
        first, last = (b.unsqueeze(end, range(1, axes - axis)) for end in ends)
        taps = counting(b, width, np.int64, 2 * axes - 1 - axis)
        positions = b.add(b.mul(positions, size), b.clip(b.add(first, taps), None, last))
    positions = b.reshape(positions, (math.prod(positions.shape[:axes]), math.prod(cells)))
    values = b.gather(b.reshape(x, (x.shape[0] * x.shape[1], math.prod(space))), positions, 1)
    best = b.apply(ops.TakeAlongAxisParam(0), positions, b.apply(ops.ArgReduceParam(1), values))
    return b.reshape(b.reduce("max", values, [1]), x.shape[:2] + cells), b.reshape(best, x.shape[:2] + cells)


@converts(pir="fractional_max_pool2d fractional_max_pool3d(X)", outputs="Out Mask")
def fractional_max_pool(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    x, cells = op.input(), op.integers("output_size")
    if not 0 <= (given := op.number("random_u", 0)) < 1:
        op.refuse("random_u", given)
    shift = b.constant(given, np.float32) if given else uniform(b, (), np.float32, 0, 1)
    axes = zip(x.shape[2:], cells, op.integers("kernel_size", []) or [0] * len(cells), strict=True)
    y, indices = _maxima_of_cells(b, x, [_fractional_span(b, shift, *axis) for axis in axes])
    return y, b.cast(indices, np.int32)


def _fractional_span(b: GraphBuilder, shift: Value, size: Dim, count: int, window: int) -> tuple[Value, Value, Dim]:
    """Cells start at uneven steps. Without a window, each reaches to the next."""
    step = b.div(b.operand(size - window, np.float32), count - bool(window))
    if not window:
        base = size // count
        bounds = b.sub(b.div(base + 2, step), 1), b.sub(b.div(size + 1 - base, step), count - 1)
        shift = b.mul(shift, b.binary("elementwise_min", *bounds))
    edges = b.cast(b.mul(b.add(counting(b, count + 1, np.float32), shift), step), np.int64)
    edges = b.sub(edges, b.narrow(edges, 0, 0, 1))
    first = b.narrow(edges, 0, 0, count)
    last = b.sub(b.add(first, window) if window else b.narrow(edges, 0, 1, count), 1)
    return first, b.clip(last, None, size - 1), window or size // count + 2


@converts("unpool unpool3d", pir="unpool unpool3d(X Indices output_size)")
def max_unpool(b: GraphBuilder, op: Operation) -> Value:
    x, indices = (channels_first(b, op, op.input(name)) for name in ("X", "Indices"))
    axes = x.rank - 2
    space = op.sizes("output_size", [])[-axes:]
    if not space or any(isinstance(size, int) and size <= 0 for size in space):
        geometry = op.integers("ksize"), op.integers("strides", [1] * axes), op.integers("paddings padding", [0] * axes)
        space = [(n - 1) * s - 2 * p + k for n, k, s, p in zip(x.shape[2:], *geometry, strict=True)]
    planes = x.shape[0] * x.shape[1]
    rows = [b.reshape(value, (planes, math.prod(x.shape[2:]))) for value in (indices, x)]
    y = b.apply(ops.PutAlongAxisParam(1), b.full((planes, math.prod(space)), 0, x.dtype), *rows)
    return in_layout(b, op, b.reshape(y, (*x.shape[:2], *space)))
