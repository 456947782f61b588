"""Interpolation on a regular grid."""

import numpy as np

from lite_core import ModelError, ops, sizes
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.sizes import Dim
from lite_core.toolkit import formulas
from lite_paddle.converters.common import is_channels_last
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_NAMES = [f"{mode}_interp" for mode in _MODES]
# Up to this factor, Paddle's float32 arithmetic finds the exact source of every pixel.
_LARGEST_EXACT_FACTOR = 32
# Scales that depend on data are held in fixed point, in multiples of one over this.
_SCALE_UNIT = 1 << 40


def _scales(b: GraphBuilder, op: Operation) -> list[tuple[Dim, int]]:
    """The exact value of each scale, as a numerator and a power of two."""
    given = op.optional("Scale")
    if given is None or given.is_constant:
        return [scale.as_integer_ratio() for scale in op.numbers("Scale scale", []) if scale > 0]
    return [
        (numerator, _SCALE_UNIT)
        for numerator in b.dims(b.cast(b.mul(b.cast(given, np.float64), _SCALE_UNIT), np.int64))
    ]


def _targets(b: GraphBuilder, op: Operation, mode: str, space: tuple[Dim, ...]) -> list[tuple[Dim, Dim, Dim]]:
    """For each axis: its new size, and the distance in the input between two output pixels, as a fraction."""
    scales = [] if op.has("SizeTensor OutSize") else _scales(b, op)
    if not scales:
        fixed = [op.integer(name, -1) for name in ("out_d", "out_h", "out_w")][-len(space) :]
        wanted = op.sizes("SizeTensor OutSize", fixed)
        if len(wanted) != len(space):
            raise ModelError(f"cannot resize {list(space)} to {wanted}")
        return [(size, *_reduced(n, size)) for n, size in zip(space, wanted)]
    scales = scales * len(space) if len(scales) == 1 else scales
    digits = 24 if op.predates(3, 3) else 53  # the scale became a double
    wanted = [formulas.scaled_size(n, *scale, digits) for n, scale in zip(space, scales, strict=True)]
    if op.is_pir or op.type.endswith("_v2"):
        ratios = formulas.resize_ratios(space, [_ratio(mode, *scale) for scale in scales], wanted)
        return [(size, denominator, numerator) for size, (numerator, denominator) in zip(wanted, ratios)]
    return [(size, *_reduced(n, size)) for n, size in zip(space, wanted)]


def _ratio(mode: str, numerator: Dim, denominator: int) -> tuple[Dim, Dim]:
    """A scale as the core's op takes it. The nearest pixel depends on how its reciprocal rounds to a float32."""
    if not isinstance(numerator, int):
        return _SCALE_UNIT, sizes.as_float((denominator * _SCALE_UNIT << 32) // numerator) // (1 << 32)
    simple = formulas.simple_fraction(numerator / denominator)
    step = np.float32(denominator / numerator)
    return simple if mode != "nearest" or step == np.float32(simple[1] / simple[0]) else step.as_integer_ratio()[::-1]


def _reduced(source: Dim, size: Dim) -> tuple[Dim, Dim]:
    """source / size, as 1 / k where that holds for every input."""
    factor = size // source
    return (1, factor) if isinstance(factor, int) and factor * source == size else (source, size)


def _axis(op: Operation, mode: str, source: Dim, size: Dim, step: Dim, divisor: Dim) -> ops.ResizeAxis:
    if op.flag("align_corners", True):
        gaps = sizes.maximum(size - 1, 1)
        return ops.ResizeAxis(size, 2 * (source - 1), gaps if mode == "nearest" else 0, 2 * gaps)
    if mode == "nearest" or (mode == "linear" and op.choice("align_mode", (0, 1), 1) == 1):
        return ops.ResizeAxis(size, step, 0, divisor)
    start = step - divisor
    keeps_its_step = not op.predates(3, 3) and op.type.startswith(("linear", "trilinear"))
    if (step != 1 or divisor == 1) and not keeps_its_step:
        start = sizes.select(sizes.equal(size, 1), -divisor, start)  # for an output of one pixel, Paddle's step is 0
    return ops.ResizeAxis(size, 2 * step, start, 2 * divisor)


@converts(
    " ".join(name + suffix for name in _NAMES for suffix in ("", "_v2")),
    pir=f"{' '.join(_NAMES)}(X OutSize SizeTensor Scale)",
)
def interpolate(b: GraphBuilder, op: Operation) -> Value:
    x, mode = op.input(), _MODES[op.type.partition("_")[0]]
    first = 1 if is_channels_last(op) else 2
    space = x.shape[first : first + x.rank - 2]
    targets = _targets(b, op, mode, space)
    wanted = tuple(size for size, _, _ in targets)
    if wanted == space:
        return x
    for size in wanted:
        b.require(sizes.less(0, size), "cannot resize {} to {}", space, wanted)
    axes = {first + i: _axis(op, mode, source, *target) for i, (source, target) in enumerate(zip(space, targets))}
    is_exact = all(0 < (axis.factor or 0) <= _LARGEST_EXACT_FACTOR for axis in axes.values())
    floats = x if x.dtype.kind == "f" else b.cast(x, np.float32 if x.dtype.itemsize < 4 else np.float64)
    return b.cast(lowering.resize(b, floats, mode, axes, rounded_ratio=mode == "nearest" and not is_exact), x.dtype)
