"""What a shape rule demands of its operands: settled at load where possible, else when a shape arrives."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from lite_core.errors import ShapeError
from lite_core.sizes.algebra import Dim, Size, broadcast, equal, maximum, same, symbol


class Check(NamedTuple):
    condition: Dim
    template: str
    values: tuple[object, ...]
    label: str = ""
    """The model's operator that demands it."""
    is_explicit: bool = False
    """It comes from `builder.require` or a guard, not a shape rule, so it is kept even if no output needs its sizes."""
    decision: int | None = None
    """For a guard, the index of the specialisation that it protects. `values[0]` is then the specialised size."""


class ShapeReport:
    """The checks and the data-dependent sizes that a shape rule creates while it runs."""

    def __init__(self) -> None:
        self.checks: list[Check] = []
        self.symbols: list[Size] = []


active_report: ContextVar[ShapeReport | None] = ContextVar("active_report", default=None)


def describe(template: str, values: tuple[object, ...]) -> str:
    return template.format(*(list(value) if isinstance(value, tuple) else value for value in values))


def require(condition: Dim, template: str, *values: object) -> None:
    """Demand that `condition` is not zero. `values` (sizes, or tuples of them) fill the message's `{}`."""
    if not isinstance(condition, Size):
        if not condition:
            raise ShapeError(describe(template, values))
    elif (found := active_report.get()) is not None:
        found.checks.append(Check(condition, template, values))


def require_equal(a: Dim, b: Dim, template: str, *values: object) -> Dim:
    """Demand that two sizes agree, and return the constant one, if there is one."""
    if a is not b:
        require(equal(a, b), template, *values)
    return b if isinstance(b, int) else a


def static(size: Dim) -> int:
    """The size as an `int`, for code that needs it to be known at load."""
    if isinstance(size, Size):
        raise ShapeError(f"the size {size} must be known when the model loads")
    return size


def data_dependent(name: str, *, signed: bool = False) -> Size:
    """A size that is known only once the op has run. It must be a whole axis of one of the op's results."""
    size = symbol(name, signed=signed)
    if (found := active_report.get()) is not None:
        found.symbols.append(size)
    return size


def broadcast_shapes(*shapes: Sequence[Dim]) -> tuple[Dim, ...]:
    """NumPy's broadcasting rule."""
    result = tuple(shapes[0])
    for shape in map(tuple, shapes[1:]):
        rank = max(len(result), len(shape))
        joined = []
        for a, b in zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape):
            if a is b or same(b, 1):
                joined.append(a)
                continue
            if not same(a, 1):
                fits = maximum(equal(a, b), equal(a, 1), equal(b, 1))
                require(fits, "shapes {} and {} do not broadcast", result, shape)
            joined.append(broadcast(a, b))
        result = tuple(joined)
    return result
