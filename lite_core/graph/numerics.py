"""When a rewrite is allowed: a pass may change rounding, but it may not change the answer.

An exact identity needs no test. Any other rewrite must pass those of these that apply to it:

- Its result reaches no floor, cast, comparison or index, which would make a whole step of its last digit:
  `Sensitivity.may_round`.
- It moves or merges constants only beside a sum that is inexact anyway: `is_inexact`. Elsewhere a model may count
  on exact results, as `(mask - 1) * 1e9` does.
- It moves no large shift, which would cancel or swallow the data: `is_small_shift`.
- Its new constants are far from overflow and underflow: `is_in_range`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from lite_core import ops
from lite_core.graph.ir import Graph, Node, Value

__all__ = ["Sensitivity", "has_few_digits", "is_in_range", "is_inexact", "is_small_shift"]

_STEP_FUNCTIONS = ("floor", "ceil", "sign", "elementwise_floordiv", "elementwise_mod", "elementwise_fmod")
_WEIGHTED_SUMS = (*ops.ConvParam.ops, *ops.ConvTransposeParam.ops, "fc")
_NORMALISING_SUMS = (*ops.LayerNormParam.ops, "attention")
# These hand on their operands' errors. An op that saturates, such as a clip, can make an inexact value exact.
_KEEPING_ERRORS = (
    *(f"elementwise_{name}" for name in ("add", "sub", "mul", "div")),
    *("relu", "prelu", "silu", "mish", "hard_swish", "gelu", "gelu_tanh"),
    *("reshape", "transpose", "reduce_mean", "pool2d", "adaptive_pool2d", "resize"),
)
_MOST_OPS_BACK = 8
_LARGEST_SHIFT = 256  # which costs 8 of float32's 24 bits
_SAMPLE = 256


class Sensitivity:
    """Which of a graph's values an answer depends on to the last digit. Make one for each `rewrite`."""

    def __init__(self, graph: Graph) -> None:
        stepped = [value for node in graph.nodes if _is_step(node) for value in node.inputs]
        hidden = graph.outputs if graph.is_body else []  # what reads them cannot be seen from here
        self._before_steps = _upstream([*stepped, *hidden])
        self._before_rounding = _upstream(node.inputs[0] for node in graph.nodes if node.op == "round")

    def may_round(self, source: Value, result: Value) -> bool:
        """Whether the ops that make `result` from `source` may round in another way.

        Rounding to the nearest jumps at halves, where an inexact sum lies only by chance. So a quantiser's scale
        may still go into the layer before it.
        """
        return result not in self._before_steps and (result not in self._before_rounding or is_inexact(source))


def is_inexact(x: Value, ops_back: int = _MOST_OPS_BACK) -> bool:
    """Whether x's last digits depend on the order of some sum, and so differ between engines as it is."""
    node = x.producer
    if node is None or not ops_back:
        return False
    if node.op == "concat":
        return all(is_inexact(part, ops_back // 2) for part in node.inputs)
    if node.op in _KEEPING_ERRORS:
        return any(is_inexact(operand, ops_back - 1) for operand in node.inputs)
    return _is_inexact_sum(node)


def is_small_shift(shift: Any, unit: float = 1) -> bool:
    """Whether it may be added earlier or later than the model adds it, to data that are about as large as `unit`."""
    return bool(np.abs(shift).max(initial=0) <= _LARGEST_SHIFT * unit)


def is_in_range(constant: Any, dtype: Any, *, throughout: bool = False) -> bool:
    """Whether its largest element, or `throughout` each one, is zero or has a square that the type can hold."""
    array, limits = np.asarray(constant), np.finfo(dtype)
    largest = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    smallest = float(np.abs(array[array != 0]).min(initial=largest)) if throughout else largest
    return largest == 0 or (math.sqrt(limits.tiny) <= smallest and largest <= math.sqrt(limits.max))


def has_exact_reciprocal(constant: np.ndarray) -> bool:
    """Whether multiplying by its reciprocal is the same as dividing by it."""
    is_power_of_two = (np.abs(np.frexp(constant)[0]) == 0.5).all()
    return bool(is_power_of_two) and is_in_range(constant, constant.dtype, throughout=True)


def has_few_digits(constant: np.ndarray) -> bool:
    """Whether it holds only whole numbers and binary fractions as simple as a blur's, whose sums can be exact."""
    with np.errstate(all="ignore"):  # trained weights fail on the first few, which spares reading the rest
        scaled = (part * np.float32(256) for part in (np.asarray(constant).flat[:_SAMPLE], constant))
        return all((part == np.rint(part)).all() for part in scaled)


def is_near(value: Any, expected: float) -> bool:
    """Exporters round 1/6 or sqrt(2) to six or seven digits. Use this only within a named function, such as GELU."""
    return value is not None and math.isclose(value, expected, rel_tol=2e-6)


def _is_inexact_sum(node: Node) -> bool:
    if node.op in _WEIGHTED_SUMS:
        weight = node.inputs[1].constant  # a sample can only err towards "exact", which forbids more
        return weight is not None and not has_few_digits(weight.flat[:: weight.size // _SAMPLE | 1])
    return node.op in _NORMALISING_SUMS


def _is_step(node: Node) -> bool:
    """Whether a tiny change in an operand can make a large one in the result. Control flow may hide such an op."""
    return node.op in _STEP_FUNCTIONS or node.param.is_control or any(y.dtype.kind != "f" for y in node.outputs)


def _upstream(values: Iterable[Value]) -> set[Value]:
    """These floats and those that they are computed from, back to where a sum's own errors drown any others."""
    found: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value in found or value.dtype.kind != "f":
            continue
        found.add(value)
        node = value.producer
        if node is not None and node.op != "round" and not _is_inexact_sum(node):
            pending += node.inputs
    return found
