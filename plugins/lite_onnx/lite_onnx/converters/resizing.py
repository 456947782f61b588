"""Resampling images."""

from typing import Any, Literal

import numpy as np

from lite_core import ShapeError, ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.ops import ResizeAxis, resolve_axis
from lite_core.sizes import Dim, less, maximum, select
from lite_core.toolkit import formulas
from lite_onnx.converters import converts
from lite_onnx.converters.real_sizes import quotients
from lite_onnx.operation import Ints

Transform = Literal[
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
"""New positions for each old one, as a numerator and a denominator."""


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
    coordinate_transformation_mode: Transform = "half_pixel",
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
    if sizes is not None:
        ratios = _same_aspect(list(zip(b.dims(sizes), old)), keep_aspect_ratio_policy)
        lengths = [(2 * n * top + bottom) // (2 * bottom) for n, (top, bottom) in zip(old, ratios)]
        lengths = list(b.dims(sizes)) if keep_aspect_ratio_policy == "stretch" else lengths
    elif ratios := _simple_fractions(given):
        lengths = [n * top // bottom for n, (top, bottom) in zip(old, ratios)]
        ratios = formulas.resize_ratios(old, ratios)
    else:
        lengths = list(b.dims(b.cast(b.mul(b.cast(b.sizes(old), given.dtype), given), np.int64)))
    is_regular = not (antialias or (exclude_outside and mode == "cubic") or transform == "tf_crop_and_resize")
    if ratios and is_regular and (x.dtype.kind == "f" or (mode == "nearest" and x.dtype.itemsize <= 2)):
        changed = {
            axis: _resize_axis(n, length, ratio, transform, nearest_mode if mode == "nearest" else "floor")
            for axis, n, length, ratio in zip(chosen, old, lengths, ratios)
            if ratio[0] != ratio[1]
        }
        real = x if x.dtype.kind == "f" else b.cast(x, np.float32)
        y = lowering.resize(b, real, mode, changed, cubic_coefficient=cubic_coeff_a) if changed else real
        return b.cast(y, x.dtype)
    from lite_onnx.resample import ResampleParam

    if sizes is not None:
        scales = b.div(*(b.cast(b.sizes(part), np.float64) for part in zip(*ratios)))
    whole = b.constant(np.repeat([0.0, 1.0], len(chosen)))
    settings = mode, transform, nearest_mode, cubic_coeff_a, antialias, exclude_outside, extrapolation_value
    region = roi if roi and transform == "tf_crop_and_resize" else whole
    return b.apply(ResampleParam(tuple(chosen), tuple(lengths), *settings), x, scales or given, region)


def _same_aspect(ratios: list[_Scale], policy: str) -> list[_Scale]:
    if policy == "stretch":
        return ratios
    top, bottom = ratios[0]
    for other_top, other_bottom in ratios[1:]:
        cross = (other_top * bottom, top * other_bottom)
        is_better = less(*cross) if policy == "not_larger" else less(*reversed(cross))
        top, bottom = select(is_better, other_top, top), select(is_better, other_bottom, bottom)
    return [(top, bottom)] * len(ratios)


def _simple_fractions(scales: Value) -> list[_Scale]:
    """The scales as the ratios of small integers or of sizes that they were rounded from. Empty if there are none."""
    if not scales.is_constant:
        node = scales.producer
        if node is None or node.op != "concat":
            return quotients(scales)
        parts = [_simple_fractions(part) if part.is_constant else quotients(part) for part in node.inputs]
        return [scale for part in parts for scale in part] if all(parts) else []
    if not (np.isfinite(scales.constant) & (scales.constant > 0)).all():
        raise ShapeError(f"its scales {scales.constant.tolist()} must be positive")
    fractions = [formulas.nearest_fraction(scale, 256) for scale in scales.constant.tolist()]
    is_exact = np.array_equal(np.array([top / bottom for top, bottom in fractions], scales.dtype), scales.constant)
    return list(fractions) if is_exact else []


def _resize_axis(old: Dim, new: Dim, scale: _Scale, transform: str, rounding: str) -> ResizeAxis:
    top, bottom = scale
    if isinstance(whole := top // bottom, int) and whole * bottom == top:  # backends have kernels for whole factors
        top, bottom = whole, 1
    step, start, denominator = 2 * bottom, bottom - top, 2 * top
    match transform:
        case "asymmetric":
            start = 0
        case "tf_half_pixel_for_nn":
            start = bottom
        case "pytorch_half_pixel":
            start = select(less(1, new), start, 0)
        case "half_pixel_symmetric":
            start += old * top - new * bottom
        case "align_corners":
            step, start, denominator = 2 * (old - 1), 0, 2 * maximum(new - 1, 1)
    half = denominator // 2
    shifts: dict[str, Any] = {"round_prefer_floor": half - 1, "round_prefer_ceil": half, "ceil": denominator - 1}
    shift = select(less(top, bottom), shifts["ceil"], 0) if rounding == "by_direction" else shifts.get(rounding, 0)
    return ResizeAxis(new, step, start + shift, denominator)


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
