"""Seeing through shape arithmetic that an exporter wrote in floats, such as floor(float(height) * 1.05).

A float is a size over a power of two, so each step is worked out in integers and rounded as the float would be.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lite_core.graph import Node, Value
from lite_core.sizes import Dim, as_float, ceil_div, less, same, select

_MOST_STEPS = 8
_MOST_ELEMENTS = 64
_LARGEST_CONSTANT = 1 << 32
_FINEST = 1 << 80
_QUOTIENT_UNIT = 1 << 64
_DIGITS = {"float32": 24, "float64": 53}

_Ratios = tuple[np.ndarray, int]
"""Sizes, and the denominator that they share."""


def truncated_sizes(x: Value) -> np.ndarray | None:
    """What a float tensor gives as integers, if it is made of sizes."""
    found = None if x.is_constant else _ratios(x, _MOST_STEPS, is_rounded_next=True)
    if found is None:
        return None
    tops, bottom = found
    return _each(lambda top: select(less(top, 0), ceil_div(top, bottom), top // bottom), tops)


def exact_values(x: Value) -> list[tuple[Dim, int]]:
    """A float vector as numerators and denominators, if it is made of sizes and constants. Else empty."""
    found = _ratios(x, _MOST_STEPS)
    return [(top, found[1]) for top in found[0].flat] if found else []


def quotients(x: Value) -> list[tuple[Dim, Dim]]:
    """What a float vector was rounded from, if it is one list of sizes divided by another. Else empty."""
    node = x.producer
    divides = node is not None and node.op == "elementwise_div" and x.rank == 1
    found = [_ratios(value, _MOST_STEPS) for value in node.inputs] if node and divides else [None]
    whole = [np.broadcast_to(ratios[0], x.type.size) for ratios in found if ratios and ratios[1] == 1]
    return list(zip(*whole)) if len(whole) == 2 else []


def _each(function: Any, *sizes: Any) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(sizes), 1)(*sizes), object)


def _ratios(x: Value, steps: int, *, is_rounded_next: bool = False) -> _Ratios | None:
    if not x.type.is_static or x.type.size > _MOST_ELEMENTS or x.dtype == np.float16 or not steps:
        return None
    if x.dtype.kind != "f":
        return None if x.sizes is None else (x.sizes, 1)
    if x.is_constant:
        return _of_constant(x.constant)
    node = x.producer
    if node is None or not 0 < len(node.inputs) <= 4:
        return None
    operands = []
    for value in node.inputs:
        if (found := _ratios(value, steps - 1, is_rounded_next=node.op in ("floor", "ceil"))) is None:
            return None
        operands.append(found)
    found = _apply(node, operands, _DIGITS[x.dtype.name], is_rounded_next)
    return found if found and found[1] <= _FINEST else None


def _of_constant(array: np.ndarray) -> _Ratios | None:
    if not (np.abs(array) <= _LARGEST_CONSTANT).all():
        return None
    fractions = [number.as_integer_ratio() for number in array.ravel().tolist()]
    bottom = max((own for _, own in fractions), default=1)
    tops = np.array([top * (bottom // own) for top, own in fractions], object).reshape(array.shape)
    return (tops, bottom) if bottom <= _FINEST else None


def _apply(node: Node, operands: list[_Ratios], digits: int, is_rounded_next: bool) -> _Ratios | None:
    def rounded(tops: Any) -> np.ndarray:
        return _each(lambda top: as_float(top, digits), tops)

    (x, x_bottom), (y, y_bottom) = operands[0], operands[-1]
    match node.op:
        case "cast":
            return rounded(x), x_bottom
        case "floor":
            return _each(lambda top: top // x_bottom, x), 1
        case "ceil":
            return _each(lambda top: ceil_div(top, x_bottom), x), 1
        case "elementwise_mul":
            return rounded(x * y), x_bottom * y_bottom
        case "elementwise_div":
            return _quotient(operands[0], operands[1], digits, is_rounded_next)
        case "elementwise_add" | "elementwise_sub" | "concat" | "reshape":
            bottom = math.lcm(*(own for _, own in operands))
            tops = node.param.on_sizes(*(np.array(top * (bottom // own), object) for top, own in operands))
            return rounded(tops) if node.op.startswith("elementwise") else tops, bottom
    return None


def _quotient(dividend: _Ratios, divisor: _Ratios, digits: int, is_rounded_next: bool) -> _Ratios | None:
    (x, x_bottom), (y, y_bottom) = dividend, divisor
    if y.size == 1 and isinstance(number := y.item(), int) and number > 0:
        common = math.gcd(y_bottom, number * x_bottom)
        factor, bottom = y_bottom // common, number * x_bottom // common
        tops = np.array(x * np.full(y.shape, factor, object), object)
        # A third is not exact, but the floor and the ceiling of a small number's third are.
        is_small = factor <= 8 and all(same(as_float(top, digits), top) for top in tops.flat)
        is_small = is_small and not any(isinstance(top, int) and abs(top) >> digits for top in tops.flat)
        if bottom.bit_count() == 1 or (is_rounded_next and is_small):
            return tops, bottom
    if digits > 24 or any(same(number, 0) for number in y.flat):
        return None
    common = math.gcd(y_bottom * _QUOTIENT_UNIT, x_bottom)
    above, below = y_bottom * _QUOTIENT_UNIT // common, x_bottom // common
    if above > _FINEST << 16:
        return None
    return _each(lambda top, bottom: as_float(top * above // (bottom * below)), x, y), _QUOTIENT_UNIT
