"""Symbolic shape inference for arithmetic that an exporter wrote in floats, such as floor(float(height) * 1.05).

Every float is an integer divided by a power of two. So each operation is done on such fractions, whose numerators
may be open sizes, and is rounded as the float would be.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lite_core.graph import Node, Value
from lite_core.sizes import Dim, as_float, ceil_div, less, same, select

_MAX_DEPTH = 8
_MAX_ELEMENTS = 64
_MAX_CONSTANT = 1 << 32
_MAX_DENOMINATOR = 1 << 80
_QUOTIENT_UNIT = 1 << 64
_SIGNIFICAND_BITS = {"float32": 24, "float64": 53}

_Fractions = tuple[np.ndarray, int]
"""Numerators, which may be open sizes, and the denominator that they share."""


def truncated_sizes(x: Value) -> np.ndarray | None:
    """The result of casting a float tensor to integers, if it is computed from sizes and constants alone."""
    found = None if x.is_constant else _fractions(x, _MAX_DEPTH, is_rounded_next=True)
    if found is None:
        return None
    numerators, denominator = found
    return _each(lambda n: select(less(n, 0), ceil_div(n, denominator), n // denominator), numerators)


def exact_values(x: Value) -> list[tuple[Dim, int]]:
    """A float vector as numerators and denominators, if it is made of sizes and constants. Else empty."""
    found = _fractions(x, _MAX_DEPTH)
    return [(numerator, found[1]) for numerator in found[0].flat] if found else []


def quotients(x: Value) -> list[tuple[Dim, Dim]]:
    """The dividends and divisors of a float vector that is one list of sizes divided by another. Else empty."""
    node = x.producer
    divides = node is not None and node.op == "elementwise_div" and x.rank == 1
    found = [_fractions(value, _MAX_DEPTH) for value in node.inputs] if node and divides else [None]
    whole = [np.broadcast_to(fraction[0], x.type.size) for fraction in found if fraction and fraction[1] == 1]
    return list(zip(*whole)) if len(whole) == 2 else []


def _each(function: Callable[..., Dim], *sizes: np.ndarray) -> np.ndarray:
    return np.array(np.frompyfunc(function, len(sizes), 1)(*sizes), object)


def _fractions(x: Value, depth: int, *, is_rounded_next: bool = False) -> _Fractions | None:
    if not x.type.is_static or x.type.size > _MAX_ELEMENTS or x.dtype == np.float16 or not depth:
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
        if (found := _fractions(value, depth - 1, is_rounded_next=node.op in ("floor", "ceil"))) is None:
            return None
        operands.append(found)
    found = _apply(node, operands, _SIGNIFICAND_BITS[x.dtype.name], is_rounded_next)
    return found if found and found[1] <= _MAX_DENOMINATOR else None


def _of_constant(array: np.ndarray) -> _Fractions | None:
    if not (np.abs(array) <= _MAX_CONSTANT).all():
        return None
    pairs = [number.as_integer_ratio() for number in array.ravel().tolist()]
    denominator = max((own for _, own in pairs), default=1)
    numerators = np.array([numerator * (denominator // own) for numerator, own in pairs], object).reshape(array.shape)
    return (numerators, denominator) if denominator <= _MAX_DENOMINATOR else None


def _apply(node: Node, operands: list[_Fractions], digits: int, is_rounded_next: bool) -> _Fractions | None:
    def rounded(numerators: np.ndarray) -> np.ndarray:
        return _each(lambda numerator: as_float(numerator, digits), numerators)

    (x, x_denominator), (y, y_denominator) = operands[0], operands[-1]
    match node.op:
        case "cast":
            return rounded(x), x_denominator
        case "floor":
            return _each(lambda numerator: numerator // x_denominator, x), 1
        case "ceil":
            return _each(lambda numerator: ceil_div(numerator, x_denominator), x), 1
        case "elementwise_mul":
            return rounded(x * y), x_denominator * y_denominator
        case "elementwise_div":
            return _quotient(operands[0], operands[1], digits, is_rounded_next)
        case "elementwise_add" | "elementwise_sub" | "concat" | "reshape":
            denominator = math.lcm(*(own for _, own in operands))
            numerators = node.param.on_sizes(*(np.array(n * (denominator // own), object) for n, own in operands))
            return rounded(numerators) if node.op.startswith("elementwise") else numerators, denominator
    return None


def _quotient(dividend: _Fractions, divisor: _Fractions, digits: int, is_rounded_next: bool) -> _Fractions | None:
    (x, x_denominator), (y, y_denominator) = dividend, divisor
    if y.size == 1 and isinstance(number := y.item(), int) and number > 0:
        common = math.gcd(y_denominator, number * x_denominator)
        factor, denominator = y_denominator // common, number * x_denominator // common
        numerators = np.array(x * np.full(y.shape, factor, object), object)
        # x / 3 is not exact in floats, but its floor and its ceiling are, as long as x is small.
        is_small = factor <= 8 and all(same(as_float(n, digits), n) for n in numerators.flat)
        is_small = is_small and not any(isinstance(n, int) and abs(n) >> digits for n in numerators.flat)
        if denominator.bit_count() == 1 or (is_rounded_next and is_small):
            return numerators, denominator
    if digits > 24 or any(same(number, 0) for number in y.flat):
        return None
    common = math.gcd(y_denominator * _QUOTIENT_UNIT, x_denominator)
    multiplier, reducer = y_denominator * _QUOTIENT_UNIT // common, x_denominator // common
    if multiplier > _MAX_DENOMINATOR << 16:
        return None
    return _each(lambda n, d: as_float(n * multiplier // (d * reducer)), x, y), _QUOTIENT_UNIT
