"""Seeing through shape arithmetic that an exporter wrote in floats, such as floor(float(height) * 2.0)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lite_core.graph import Value
from lite_core.sizes import Dim, ceil_div, less, select

_MOST_STEPS = 8
_MOST_ELEMENTS = 64
_FINEST = 256

_Ratios = tuple[np.ndarray, int]
"""Sizes, and the denominator that they share."""


def truncated_sizes(x: Value) -> np.ndarray | None:
    """What a float tensor gives as integers, if it is made of sizes by steps that floats do exactly."""
    found = None if x.is_constant else _ratios(x, _MOST_STEPS)
    if found is None:
        return None
    tops, bottom = found
    return _each(lambda top: select(less(top, 0), ceil_div(top, bottom), top // bottom), tops)


def quotients(x: Value) -> list[tuple[Dim, Dim]]:
    """A float vector as numerators and denominators, if it is one list of sizes divided by another. Else empty."""
    node = x.producer
    divides = node is not None and node.op == "elementwise_div" and x.rank == 1
    found = [_ratios(value, _MOST_STEPS) for value in node.inputs] if node and divides else [None]
    whole = [np.broadcast_to(ratios[0], x.type.size) for ratios in found if ratios and ratios[1] == 1]
    return list(zip(*whole)) if len(whole) == 2 else []


def _each(function: Any, sizes: np.ndarray) -> np.ndarray:
    return np.array(np.frompyfunc(function, 1, 1)(sizes), object)


def _ratios(x: Value, steps: int) -> _Ratios | None:
    if not x.type.is_static or x.type.size > _MOST_ELEMENTS or x.dtype == np.float16 or not steps:
        return None
    if x.dtype.kind != "f":
        return None if x.sizes is None else (x.sizes, 1)
    if x.is_constant:
        scaled = x.constant.astype(np.float64) * _FINEST
        is_exact = (scaled == np.floor(scaled)).all() and (np.abs(x.constant) <= 1 << 16).all()
        return _reduced(np.array(scaled, np.int64).astype(object), _FINEST) if is_exact else None
    node = x.producer
    if node is None or not 0 < len(node.inputs) <= 4:
        return None
    operands = []
    for value in node.inputs:
        if (found := _ratios(value, steps - 1)) is None:
            return None
        operands.append(found)
    return _apply(node.param, operands, rounds_next=steps == _MOST_STEPS or _is_rounded(x))


def _reduced(tops: np.ndarray, bottom: int) -> _Ratios:
    common = math.gcd(bottom, *tops.flat)
    return np.array(tops // common, object), bottom // common


def _is_rounded(x: Value) -> bool:
    return all(user.op in ("floor", "ceil") for user in x.users)


def _apply(param: Any, operands: list[_Ratios], *, rounds_next: bool) -> _Ratios | None:
    (x, x_bottom), (y, y_bottom) = operands[0], operands[-1]
    match param.op:
        case "cast":
            return x, x_bottom
        case "floor":
            return _each(lambda top: top // x_bottom, x), 1
        case "ceil":
            return _each(lambda top: ceil_div(top, x_bottom), x), 1
        case "elementwise_mul" if x_bottom * y_bottom <= _FINEST:
            return np.array(x * y, object), x_bottom * y_bottom
        case "elementwise_div" if y.size == 1 and isinstance(divisor := y.item(), int) and divisor > 0:
            common = math.gcd(y_bottom, divisor * x_bottom)
            factor, bottom = np.full(y.shape, y_bottom // common, object), divisor * x_bottom // common
            is_exact = rounds_next or _FINEST % bottom == 0  # a third is not exact, but its floor is
            return (np.array(x * factor, object), bottom) if is_exact else None
        case "elementwise_add" | "elementwise_sub" | "concat" | "reshape":
            bottom = math.lcm(*(own for _, own in operands))
            tops = [np.array(top * (bottom // own), object) for top, own in operands]
            return param.on_sizes(*tops), bottom
    return None
