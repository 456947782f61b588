"""Specialising a graph on a size that is known only at run time, such as one that decides a rank."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from lite_core.errors import UnsupportedError
from lite_core.graph.ir import Graph, Value
from lite_core.graph.model import Answer, Decision
from lite_core.graph.nodes import NodeBuilder
from lite_core.ops import ReadSizesParam, ReshapeParam
from lite_core.ops.sizes import ReadCountParam
from lite_core.sizes import Dim, Size, equal, maximum
from lite_core.sizes.checks import Check
from lite_core.sizes.evaluate import symbols_of
from lite_core.types import as_dims

_LIKELY_LENGTHS = (1, 2, 3, 4, 5, 0)

T = TypeVar("T")


class Fork(BaseException):
    """A size takes several values, so what follows it must be built once for each.

    A reader catches it around each operator, and gives the rest of the block to `builder.each_case`. It is no
    `Exception`, so that no handler between the two takes it for a failure.
    """

    def __init__(self, size: Size, values: Answer) -> None:
        self.size = size
        self.values = values

    def as_error(self) -> UnsupportedError:
        return UnsupportedError("a rank changes from one step of a loop to the next, where it must stay the same")


class DecidingBuilder(NodeBuilder):
    """`answers` are the values of the first specialised sizes, in the order in which they occur. Others are guessed."""

    def __init__(self, graph: Graph | None = None, answers: Sequence[Answer] = ()) -> None:
        super().__init__(graph)
        self._answers = answers
        self.decisions: list[Decision] = []
        self._guarded: list[Graph] = []  # the graph that holds each decision's guard
        self._known: dict[Graph, dict[Hashable, Any]] = {}

    def specialise(self, size: Dim, *likely: int) -> int:
        """The value of `size`, taken to be the first of `likely` until a call shows another.

        The graph gets a guard. If it fails, a model from `graph.specialisable` is translated again.
        """
        if not isinstance(size, Size):
            return size
        possible = [value for value in likely if size.low <= value <= size.high] or [int(size.low)]
        return self._decide(size, [(value,) for value in possible])

    def _decide(self, size: Size, guesses: Sequence[Answer]) -> int:
        if (known := self._recall(size)) is not None:
            return known
        index = len(self.decisions)
        answer = self._answers[index] if index < len(self._answers) else guesses[0]
        is_late = bool(self._enclosing) or not symbols_of([size]) <= self.graph.defines
        self.decisions.append(Decision(answer, tuple(guesses), is_late))
        self._guarded.append(self.graph)
        holds = maximum(*(equal(size, value) for value in answer))
        template = "a size that decides a rank is {}, not one of {}"
        self._add_check(Check(holds, template, (size, answer), is_explicit=True, decision=index))
        if len(answer) > 1:
            raise Fork(size, answer)
        return self._remember(size, answer[0])

    def _recall(self, key: Hashable) -> Any:
        """What was remembered in this graph or in one that encloses it, else None."""
        scopes = (self._known.get(graph, {}) for graph in (self.graph, *self._enclosing))
        return next((scope[key] for scope in scopes if key in scope), None)

    def _remember(self, key: Hashable, value: T) -> T:
        self._known.setdefault(self.graph, {})[key] = value
        return value

    @contextmanager
    def _assuming(self, size: Dim, value: int) -> Iterator[None]:
        known = self._known.setdefault(self.graph, {})
        known[size] = value
        try:
            yield
        finally:
            del known[size]

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` gives. It is not called again for this key, in this graph or in one that is nested in it."""
        known = self._recall(("once", key))
        return self._remember(("once", key), build()) if known is None else known

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """The elements of a short integer tensor as sizes. If they depend on data, each run reads them back."""
        if (known := value.sizes) is not None:
            return as_dims(known.flat)
        if (earlier := self._recall(("dims", value))) is not None:
            return earlier
        node = value.producer
        if node is not None and node.op == "concat" and value.rank == 1:
            return tuple(size for part in node.inputs for size in self.dims(part))
        if node is not None and node.op in ("reshape", "cast"):
            source = node.inputs[0]
            if source.type.is_static and source.dtype.kind == "i" and np.can_cast(source.dtype, value.dtype):
                return self.dims(source)
        length = self.specialise(value.type.size, *_LIKELY_LENGTHS)
        self.apply_all(ReadSizesParam(), value if value.type.is_static else self.apply(ReshapeParam([length]), value))
        return self._remember(("dims", value), self.graph.nodes[-1].defines)

    def read_count(self, count: Value, bound: Dim) -> Dim:
        """As a size, the count that an op such as `greedy_nms` gives with a tensor that is padded to `bound`.

        Cut that tensor to it with `narrow`. The ops that follow then run on the padded tensor for as long as they can.
        """
        if count.is_constant:
            return int(count.scalar)
        self.apply_all(ReadCountParam(bound), count)
        return self.graph.nodes[-1].defines[0]

    @contextmanager
    def _nested(self) -> Iterator[dict[Value, Value]]:
        with super()._nested() as captures:
            try:
                yield captures
            except Fork as fork:  # its size is not defined outside this graph
                raise fork.as_error() from None
            finally:
                self._known.pop(self.graph, None)
