"""Branches and loops: nodes that hold graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core.errors import ShapeError
from lite_core.graph.ir import Graph, Value
from lite_core.graph.nodes import NodeBuilder
from lite_core.ops import Param, ReshapeParam
from lite_core.sizes import Size, data_dependent, require_equal, symbol
from lite_core.sizes.evaluate import symbols_of
from lite_core.types import ArrayType, TensorType

# Where only dtype, rank and the sizes that never vary are known, a tensor is described like an array's slots.
_Outline = ArrayType


def _outline(kind: Any, hidden: set[Size]) -> _Outline:
    """`kind` as seen from where the `hidden` sizes mean nothing."""
    if kind.shape is None:
        return kind
    shape = (None if size is None or symbols_of([size]) & hidden else size for size in kind.shape)
    return _Outline(kind.dtype, tuple(shape))


def _join(a: Any, b: Any, hidden: set[Size]) -> _Outline:
    differ = type(a) is not type(b) or (isinstance(a, TensorType) and (a.dtype, a.rank) != (b.dtype, b.rank))
    if differ:
        raise ShapeError(f"a value is {a} on one path and {b} on another; type and rank must agree")
    return _outline(a, hidden).join(_outline(b, hidden))


def _filled(like: Any, outline: Any, new_size: Callable[[str], Size]) -> TensorType | ArrayType:
    if isinstance(like, ArrayType):
        return outline
    return TensorType(outline.dtype, [new_size("varying") if size is None else size for size in outline.shape])


def _expect_condition(condition: TensorType) -> None:
    if condition.dtype != np.bool_:
        raise ShapeError(f"a condition must be boolean, not {condition.dtype}")
    require_equal(condition.size, 1, "a condition must have one element, not shape {}", condition.shape)


@attrs.frozen(eq=False, repr=False)
class IfParam(Param):
    """Run one of two graphs. Inputs: the condition, the first graph's inputs, then the second's."""

    ops = ("if",)
    is_control = True
    is_pure = False

    bodies: tuple[Graph, Graph]

    def infer(self, condition: TensorType, *captured: Any) -> tuple[Any, ...]:
        _expect_condition(condition)
        then, otherwise = self.bodies
        if len(then.outputs) != len(otherwise.outputs):
            raise ShapeError(f"one branch has {len(then.outputs)} results and the other {len(otherwise.outputs)}")
        hidden = then.own_symbols() | otherwise.own_symbols()
        pairs = zip(then.outputs, otherwise.outputs)
        return tuple(_filled(a.type, _join(a.type, b.type, hidden), data_dependent) for a, b in pairs)


@attrs.frozen(eq=False, repr=False)
class WhileParam(Param):
    """Run a graph while a condition holds.

    Inputs: the first condition, the loop values, then what the body reads from outside. The body takes
    all but the first, and gives the next condition and loop values.
    """

    ops = ("while",)
    is_control = True
    is_pure = False

    bodies: tuple[Graph]

    def infer(self, condition: TensorType, *rest: Any) -> tuple[Any, ...]:
        _expect_condition(condition)
        [body] = self.bodies
        carried = body.inputs[: len(body.outputs) - 1]
        return tuple(_filled(value.type, _outline(value.type, body.defines), data_dependent) for value in carried)


class ControlBuilder(NodeBuilder):
    """Bodies are functions that build with this same builder, and may use any value from outside."""

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> tuple[Value, ...]:
        if condition.scalar is not None:
            return tuple(then() if condition.scalar else otherwise())
        bodies, captured = [], []
        for build in (then, otherwise):
            with self._nested() as captures:
                self.set_outputs(build())
                bodies.append(self.graph)
                captured += list(captures)
        return self.apply_all(IfParam((bodies[0], bodies[1])), condition, *captured)

    def loop(
        self, condition: Value, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
    ) -> tuple[Value, ...]:
        """The final loop values. `body(*values)` returns the next condition, then the next values.

        `body` is called again whenever an axis turns out to vary between steps, so it must be repeatable.
        """
        outlines = [_outline(value.type, set()) for value in initial]
        while True:
            with self._nested() as captures:
                graph = self.graph
                carried = [self.input(_filled(v.type, o, self._loop_size)) for v, o in zip(initial, outlines)]
                going, *results = body(*carried)
                if len(results) != len(carried):
                    raise ShapeError(f"a loop over {len(carried)} values gives back {len(results)}")
                self._collect(_expect_condition, going.type)
                results = [self._with_rank_of(value, result) for value, result in zip(carried, results)]
                self.set_outputs([going, *results])
            hidden = graph.own_symbols()
            wider = [_join(value.type, result.type, hidden) for value, result in zip(carried, results)]
            if wider == outlines:
                return self.apply_all(WhileParam((graph,)), condition, *initial, *captures)
            outlines = wider

    def _loop_size(self, name: str) -> Size:
        size = symbol(name)
        self.graph.defines.add(size)
        return size

    def _with_rank_of(self, before: Value, after: Value) -> Value:
        """Exporters mix [] and [1] for counters and flags."""
        are_tensors = isinstance(before.type, TensorType) and isinstance(after.type, TensorType)
        if are_tensors and before.rank != after.rank and before.type.size == after.type.size == 1:
            return self.apply(ReshapeParam(before.shape), after)
        return after
