"""Resampling images."""

from typing import Literal

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import ResizeAxis, resolve_axis
from lite_core.sizes import Dim, as_float, equal, less, maximum, select
from lite_core.toolkit import formulas
from lite_onnx.arguments import Ints
from lite_onnx.converters.float_sizes import exact_values, quotients
from lite_onnx.converters.registry import converts
from lite_onnx.resample import TIE_TOLERANCE, ResampleParam

CoordinateTransform = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
# "by_direction" is what the versions before 11 did: floor when enlarging, and ceil when shrinking.
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "by_direction"]

_Scale = tuple[Dim, Dim]
"""The new size over the old one, as a numerator and a denominator."""

_SCALE_UNIT = 1 << 40
"""Scales are held in fixed point, in multiples of 1 / `_SCALE_UNIT`."""


@converts("Resize")
def resize(
    b: GraphBuilder,
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: CoordinateTransform = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    transform = coordinate_transformation_mode
    chosen = [resolve_axis(axis, x.rank) for axis in axes or range(x.rank)]
    roi, scales, sizes = (value if value and value.type.size != 0 else None for value in (roi, scales, sizes))
    given = sizes or scales
    if given is None or (scales and sizes) or given.shape != (len(chosen),) or len(set(chosen)) != len(chosen):
        raise ShapeError(f"it takes either scales or sizes, one for each of axes {chosen}")
    old = [x.shape[axis] for axis in chosen]
    rounding = nearest_mode if mode == "nearest" else None
    if sizes is not None:
        lengths = list(b.dims(sizes))
        ratios: list[_Scale] = list(zip(lengths, old))
        if keep_aspect_ratio_policy != "stretch":
            numerator, denominator = _common_scale(ratios, keep_aspect_ratio_policy)
            ratios = [(numerator, denominator)] * len(old)
            lengths = [
                (as_float(n * _in_float32(numerator, denominator)) + _SCALE_UNIT // 2) // _SCALE_UNIT for n in old
            ]
    elif known := _known_scales(given):
        lengths = [formulas.scaled_size(n, *value) for n, (value, _) in zip(old, known)]
        ratios = formulas.resize_ratios(old, [_reduced(ratio) for _, ratio in known], lengths)
    else:
        ratios, lengths = [], list(b.dims(b.cast(b.mul(b.cast(b.sizes(old), given.dtype), given), np.int64)))
    fits_core_op = not (antialias or (exclude_outside and mode == "cubic") or transform == "tf_crop_and_resize")
    changed = {
        axis: (n, new, ratio) for axis, n, new, ratio in zip(chosen, old, lengths, ratios) if ratio[0] != ratio[1]
    }
    in_floats = mode == "nearest" and not all(_is_exact(ratio, transform) for _, _, ratio in changed.values())
    fits_core_op = fits_core_op and not (in_floats and transform == "half_pixel_symmetric")
    if ratios and fits_core_op and (x.dtype.kind == "f" or (mode == "nearest" and x.dtype.itemsize <= 2)):
        make = _float32_axis if in_floats else _exact_axis
        rules = {axis: make(n, length, ratio, transform, rounding) for axis, (n, length, ratio) in changed.items()}
        floats = x if x.dtype.kind == "f" else b.cast(x, np.float32)
        fields = {"cubic_coefficient": cubic_coeff_a, "rounded_position": in_floats}
        return b.cast(lowering.resize(b, floats, mode, rules, **fields), x.dtype) if changed else x
    if sizes is not None:
        scales = b.div(*(b.cast(b.sizes(part), np.float64) for part in zip(*ratios)))
    whole = b.constant(np.repeat([0.0, 1.0], len(chosen)))
    settings = mode, transform, nearest_mode, cubic_coeff_a, antialias, exclude_outside, extrapolation_value
    region = roi if roi and transform == "tf_crop_and_resize" else whole
    return b.apply(ResampleParam(tuple(chosen), tuple(lengths), *settings), x, scales or given, region)


def _common_scale(ratios: list[_Scale], policy: str) -> _Scale:
    numerator, denominator = ratios[0]
    for other_numerator, other_denominator in ratios[1:]:
        cross = (other_numerator * denominator, numerator * other_denominator)
        is_better = less(*cross) if policy == "not_larger" else less(*reversed(cross))
        numerator = select(is_better, other_numerator, numerator)
        denominator = select(is_better, other_denominator, denominator)
    return numerator, denominator


def _in_float32(numerator: Dim, denominator: Dim) -> Dim:
    """The float32 nearest to a scale, times `_SCALE_UNIT`. The spare bits keep the division from making a tie."""
    return as_float(numerator * (_SCALE_UNIT << 32) // denominator) // (1 << 32) if denominator != 0 else _SCALE_UNIT


def _known_scales(scales: Value) -> list[tuple[tuple[Dim, int], _Scale]]:
    """Each scale's exact value, and the simpler ratio that it was rounded from. Empty if they depend on data."""
    if scales.is_constant:
        numbers = scales.constant.tolist()
        if not all(0 < number < np.inf for number in numbers):
            raise ShapeError(f"its scales {numbers} must be positive")
        if not all(2**-16 <= number <= 2**16 for number in numbers):
            return []
        return [(number.as_integer_ratio(), formulas.simple_fraction(number)) for number in numbers]
    if scales.producer is not None and scales.producer.op == "concat":
        parts = [_known_scales(part) for part in scales.producer.inputs]
        return [scale for part in parts for scale in part] if all(parts) else []
    return list(zip(exact_values(scales), quotients(scales)))


def _reduced(scale: _Scale) -> _Scale:
    """As k / 1 or 1 / k where that holds for every input. Backends have kernels for whole factors."""
    numerator, denominator = scale
    if denominator != 0 and isinstance(whole := numerator // denominator, int) and whole * denominator == numerator:
        return whole, 1
    if numerator != 0 and isinstance(whole := denominator // numerator, int) and whole * numerator == denominator:
        return 1, whole
    return scale


def _is_exact(scale: _Scale, transform: str) -> bool:
    """Whether float32 finds the same nearest pixels as exact arithmetic does."""
    numerator, denominator = _reduced(scale)
    if not (isinstance(numerator, int) and isinstance(denominator, int)):
        return False
    is_simple = denominator.bit_count() == 1 and numerator <= 64
    return is_simple and transform != "align_corners" and (denominator == 1 or transform != "half_pixel_symmetric")


def _exact_axis(old: Dim, new: Dim, scale: _Scale, transform: str, rounding: str | None) -> ResizeAxis:
    numerator, denominator = _reduced(scale)
    step, start, unit = 2 * denominator, denominator - numerator, 2 * numerator
    match transform:
        case "asymmetric":
            start = 0
        case "tf_half_pixel_for_nn":
            start = select(equal(numerator, denominator), 0, denominator)
        case "pytorch_half_pixel":
            start = select(less(1, new), start, 0)
        case "half_pixel_symmetric":
            start += old * numerator - new * denominator
        case "align_corners":
            step, start, unit = 2 * (old - 1), 0, 2 * maximum(new - 1, 1)
    return ResizeAxis(new, step, start + _rounding_shift(rounding, scale, unit), unit)


def _float32_axis(old: Dim, new: Dim, scale: _Scale, transform: str, rounding: str | None) -> ResizeAxis:
    """The nearest pixels as ONNX Runtime finds them in float32, which can be one off the exact ones."""
    unit = ResizeAxis.SHIFT_UNIT
    shift = _rounding_shift(rounding, scale, unit, int(TIE_TOLERANCE * unit))
    if transform == "align_corners":
        return ResizeAxis(new, old - 1, 0, maximum(new - 1, 1), shift)
    is_centred: Dim = int(transform != "asymmetric")
    if transform == "pytorch_half_pixel":
        is_centred = less(1, new)
    if transform == "tf_half_pixel_for_nn":
        is_centred = 1 - equal(*scale)
    else:
        shift -= is_centred * (unit // 2)
    return ResizeAxis(new, _SCALE_UNIT, is_centred * (_SCALE_UNIT // 2), _in_float32(*scale), shift)


def _rounding_shift(rounding: str | None, scale: _Scale, unit: Dim, tolerance: int = 0) -> Dim:
    """What to add to a position, counted in 1 / `unit` pixels, so that its floor is the nearest pixel."""
    match rounding:
        case "round_prefer_floor":
            return unit // 2 - 1 - tolerance
        case "round_prefer_ceil":
            return unit // 2 + tolerance
        case "ceil":
            return unit - 1
        case "by_direction":
            return select(less(*scale), unit - 1, 0)
    return 0


@converts("GridSample")
def grid_sample(
    b: GraphBuilder,
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    return b.apply(ops.GridSampleParam(mode, padding_mode, align_corners), x, grid)


@converts("AffineGrid")
def affine_grid(b: GraphBuilder, theta: Value, size: Value, *, align_corners: bool = False) -> Value:
    return formulas.affine_grid(b, theta, b.dims(size)[2:], align_corners=align_corners)
