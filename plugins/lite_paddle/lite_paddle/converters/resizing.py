"""Interpolation on a regular grid."""

import numpy as np

from lite_core import ModelError, ops, sizes
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim
from lite_core.toolkit import formulas
from lite_paddle.converters import converts
from lite_paddle.converters.common import is_channels_last
from lite_paddle.operation import Operation

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_NAMES = [f"{mode}_interp" for mode in _MODES]
# Up to this factor, Paddle's float32 arithmetic finds the exact source of every pixel.
_LARGEST_EXACT_FACTOR = 32


def _as_fraction(scale: float) -> tuple[int, int]:
    """The simplest fraction that is this float32."""
    for largest_denominator in (10, 100, 1000, 10_000, 1 << 16):
        top, bottom = formulas.nearest_fraction(scale, largest_denominator)
        if np.float32(top / bottom) == np.float32(scale):
            break
    return top, bottom


def _targets(op: Operation, space: tuple[Dim, ...]) -> list[tuple[Dim, Dim, Dim]]:
    """For each axis: its new size, and the source distance between two results as a fraction."""
    is_sized = op.has("SizeTensor OutSize")
    scales = [] if is_sized else [scale for scale in op.numbers("Scale scale", []) if scale > 0]
    if not scales:
        fixed = [op.integer(name, -1) for name in ("out_d", "out_h", "out_w")][-len(space) :]
        wanted = op.sizes("SizeTensor OutSize", fixed)
        if len(wanted) != len(space):
            raise ModelError(f"cannot resize {list(space)} to {wanted}")
        return [(size, *_reduced(n, size)) for n, size in zip(space, wanted)]
    fractions = list(map(_as_fraction, scales * len(space) if len(scales) == 1 else scales))
    wanted = [n * top // bottom for n, (top, bottom) in zip(space, fractions, strict=True)]
    if op.is_pir or op.type.endswith("_v2"):
        return [(size, bottom, top) for size, (top, bottom) in zip(wanted, formulas.resize_ratios(space, fractions))]
    return [(size, *_reduced(n, size)) for n, size in zip(space, wanted)]


def _reduced(source: Dim, size: Dim) -> tuple[Dim, Dim]:
    """source / size, as 1 / k where that holds for every input."""
    factor = size // source
    return (1, factor) if isinstance(factor, int) and factor * source == size else (source, size)


def _axis(op: Operation, mode: str, source: Dim, size: Dim, step: Dim, denominator: Dim) -> ops.ResizeAxis:
    if op.flag("align_corners", True):
        gaps = sizes.maximum(size - 1, 1)
        return ops.ResizeAxis(size, 2 * (source - 1), gaps if mode == "nearest" else 0, 2 * gaps)
    if mode == "nearest" or (mode == "linear" and op.choice("align_mode", (0, 1), 1) == 1):
        return ops.ResizeAxis(size, step, 0, denominator)
    start = step - denominator
    if step != 1 or denominator == 1:
        start = sizes.select(sizes.equal(size, 1), -denominator, start)  # Paddle gives a lone result a step of zero
    return ops.ResizeAxis(size, 2 * step, start, 2 * denominator)


@converts(
    " ".join(name + suffix for name in _NAMES for suffix in ("", "_v2")),
    pir=f"{' '.join(_NAMES)}(X OutSize SizeTensor Scale)",
)
def interpolate(b: GraphBuilder, op: Operation) -> Value:
    x, mode = op.input(), _MODES[op.type.partition("_")[0]]
    first = 1 if is_channels_last(op) else 2
    space = x.shape[first : first + x.rank - 2]
    targets = _targets(op, space)
    if tuple(size for size, _, _ in targets) == space:
        return x
    axes = {first + i: _axis(op, mode, source, *target) for i, (source, target) in enumerate(zip(space, targets))}
    is_exact = all(0 < (axis.factor or 0) <= _LARGEST_EXACT_FACTOR for axis in axes.values())
    floats = x if x.dtype.kind == "f" else b.cast(x, np.float32 if x.dtype.itemsize < 4 else np.float64)
    return b.cast(lowering.resize(b, floats, mode, axes, rounded_ratio=mode == "nearest" and not is_exact), x.dtype)
