"""When a rewrite is allowed: a pass may change rounding, but it may not change the answer.

An exact identity needs no test. Any other rewrite must pass those of these that apply to it:

- No floor, cast, comparison or index reads its result, since there a last digit can change the answer by a whole
  unit: `Sensitivity.may_round`.
- It moves or merges constants only beside a sum that has rounding errors anyway: `is_inexact`. Elsewhere a model may
  count on exact results, as `(mask - 1) * 1e9` does.
- It moves no large bias, which would cost the data their digits: `is_small_shift`.
- Its new constants are far from overflow and underflow: `is_in_range`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from lite_core import ops
from lite_core.graph.ir import Graph, Node, Value

__all__ = ["Sensitivity", "has_few_digits", "is_in_range", "is_inexact", "is_small_shift"]

_STEP_FUNCTIONS = ("floor", "ceil", "sign", "elementwise_floordiv", "elementwise_mod", "elementwise_fmod")
_WEIGHTED_SUMS = (*ops.ConvParam.ops, *ops.ConvTransposeParam.ops, "fc")
# Engines agree on a quantised layer only to one step, since each applies the scales in its own order.
_ALWAYS_INEXACT = (*ops.LayerNormParam.ops, "attention", "quantised_attention", "quantised_conv2d", "quantised_fc")
_ROUNDINGS = ("round", "quantise", "quantisation_range")
# These pass on their operands' errors. An op that saturates, such as a clip, can make an inexact value exact.
_PROPAGATING_ERRORS = (
    *(f"elementwise_{name}" for name in ("add", "sub", "mul", "div")),
    *("relu", "prelu", "silu", "mish", "hard_swish", "gelu", "gelu_tanh"),
    *("reshape", "transpose", "reduce_mean", "pool2d", "adaptive_pool2d", "resize"),
)
_MOST_OPS_BACK = 8
_LARGEST_SHIFT = 256  # which costs 8 of float32's 24 bits
_SAMPLE = 256
_LARGEST_TEMPORARY = 1 << 14


class Sensitivity:
    """Which of a graph's values an answer depends on to the last digit. Make one for each `rewrite`."""

    def __init__(self, graph: Graph) -> None:
        self._body_result = graph.result if graph.is_body else None  # its readers cannot be seen from here
        self._reaches_step: dict[Value, bool] = {}
        self._reaches_round: dict[Value, bool] = {}

    def may_round(self, source: Value, result: Value) -> bool:
        """Whether the ops that make `result` from `source` may round in another way.

        `round` changes only at halves, which an inexact sum hits only by chance. So a quantiser's scale may still
        be folded into the layer before it.
        """
        if _reaches(result, lambda node: node is self._body_result or _is_step(node), self._reaches_step):
            return False
        return is_inexact(source) or not _reaches(result, lambda node: node.op in _ROUNDINGS, self._reaches_round)


def is_inexact(x: Value, ops_back: int = _MOST_OPS_BACK) -> bool:
    """Whether x's last digits depend on the order of some sum, and so already differ between engines."""
    node = x.producer
    if node is None or not ops_back:
        return False
    if node.op == "concat":
        return all(is_inexact(part, ops_back // 2) for part in node.inputs)
    if node.op in _PROPAGATING_ERRORS:
        return any(is_inexact(operand, ops_back - 1) for operand in node.inputs)
    return _is_inexact_sum(node)


def is_small_shift(shift: ArrayLike, unit: float = 1) -> bool:
    """Whether a bias is small enough to be added earlier or later, to data that are about as large as `unit`."""
    return bool(largest_magnitude(shift) <= _LARGEST_SHIFT * unit)


def largest_magnitude(constant: ArrayLike) -> float:
    """NaN if any element is."""
    if isinstance(constant, int | float):
        return abs(float(constant))
    array = np.asarray(constant)
    if array.size <= _LARGEST_TEMPORARY:
        return float(np.abs(array).max(initial=0))
    return max(float(array.max()), -float(array.min()))


def is_in_range(constant: ArrayLike, dtype: np.dtype | type[np.floating], *, throughout: bool = False) -> bool:
    """Whether its largest element, or `throughout` each one, is zero or has a square that the type can hold."""
    largest = smallest = largest_magnitude(constant)
    if throughout and not isinstance(constant, float):
        array = np.asarray(constant)
        smallest = float(np.abs(array[array != 0]).min(initial=largest))
    limits = np.finfo(dtype)
    return largest == 0 or (math.sqrt(limits.tiny) <= smallest and largest <= math.sqrt(limits.max))


def has_exact_reciprocal(constant: np.ndarray) -> bool:
    """Whether multiplying by its reciprocal is the same as dividing by it."""
    is_power_of_two = (np.abs(np.frexp(constant)[0]) == 0.5).all()
    return bool(is_power_of_two) and is_in_range(constant, constant.dtype, throughout=True)


def has_few_digits(constant: ArrayLike) -> bool:
    """Whether it holds only multiples of 1/256, such as whole numbers or a blur's weights. Their sums can be exact."""
    array = np.asarray(constant)
    if _starts_with_many_digits(array):
        return False
    with np.errstate(all="ignore"):
        scaled = (part * np.float32(256) for part in (array.flat[:_SAMPLE], array))
        return all((part == np.rint(part)).all() for part in scaled)


def _starts_with_many_digits(array: np.ndarray) -> bool:
    """A quick test of the first element, which nearly always settles `has_few_digits` for trained weights."""
    return array.size > 0 and array.item(0) * 256 % 1 > 0


def is_near(value: float | None, expected: float) -> bool:
    """Exporters round 1/6 or sqrt(2) to six or seven digits. Use this only within a named function, such as GELU."""
    return value is not None and math.isclose(value, expected, rel_tol=2e-6)


def _is_inexact_sum(node: Node) -> bool:
    if node.op == "matmul":
        return all(x.producer is not None and x.producer.op == "dequantise" for x in node.inputs)
    if node.op not in _WEIGHTED_SUMS or (weight := node.inputs[1].constant) is None:
        return node.op in _ALWAYS_INEXACT
    # A sample can only err towards "exact", which forbids more rewrites.
    return _starts_with_many_digits(weight) or not has_few_digits(weight.flat[:: weight.size // _SAMPLE | 1])


def _is_step(node: Node) -> bool:
    """Whether a tiny change in an operand can make a large one in the result. Control flow may hide such an op."""
    gives_integers = node.op not in _ROUNDINGS and any(y.dtype.kind != "f" for y in node.outputs)
    return node.op in _STEP_FUNCTIONS or node.param.is_control or gives_integers


def _reaches(start: Value, is_sink: Callable[[Node], bool], known: dict[Value, bool]) -> bool:
    """Whether a float's last digit reaches a sink. It is lost in a `round`, and among the errors of an inexact sum."""
    pending = [start]
    while pending:
        value = pending[-1]
        if value not in known:
            if value.dtype.kind != "f" or any(map(is_sink, value.users)):
                known[value] = value.dtype.kind == "f"
                continue
            users = [user for user in value.users if user.op not in _ROUNDINGS and not _is_inexact_sum(user)]
            results = [result for user in users for result in user.outputs]
            if unknown := [result for result in results if result not in known]:
                pending += unknown
                continue
            known[value] = any(known[result] for result in results)
        pending.pop()
    return known[start]
