"""The strides, dilations and padding of a sliding window, from ONNX's attributes."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from lite_core import ShapeError
from lite_core.graph import lowering
from lite_core.sizes import Dim
from lite_onnx.arguments import Ints

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Geometry(TypedDict):
    """Keyword arguments for the core's lowerings."""

    strides: list[int]
    dilations: list[int]
    pads_before: list[Dim]
    pads_after: list[Dim]


def one_per_axis(values: Ints, axes: int, role: str, default: int = 1) -> list[int]:
    if values and len(values) != axes:
        raise ShapeError(f"its {role} {list(values)} must have {axes} values")
    return list(values or [default] * axes)


def split_padding(totals: Sequence[Dim], auto_pad: str) -> tuple[list[Dim], list[Dim]]:
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if auto_pad == "SAME_UPPER" else (large, small)


def window_geometry(
    space: Sequence[Dim], window: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> Geometry:
    axes = len(space)
    if len(window) != axes:
        raise ShapeError(f"a window of {list(window)} does not fit an image of {list(space)}")
    strides, dilations = one_per_axis(strides, axes, "strides"), one_per_axis(dilations, axes, "dilations")
    if auto_pad.startswith("SAME"):
        totals = [lowering.same_padding(*axis) for axis in zip(space, window, strides, dilations)]
        before, after = split_padding(totals, auto_pad)
    else:
        both = one_per_axis(() if auto_pad == "VALID" else pads, 2 * axes, "pads", 0)
        before, after = list(both[:axes]), list(both[axes:])
    return {"strides": strides, "dilations": dilations, "pads_before": before, "pads_after": after}
