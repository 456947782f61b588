"""Sizes that depend on counts which the host has not read yet: their bounds, and their values on the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, Size, less, maximum, minimum, same
from lite_core.sizes.evaluate import symbols_of

_DEEPEST = 16
_LONGEST_PROOF = 8
_EXTREMES = {"min": minimum, "max": maximum}


class Unbounded(Exception):
    """A size is no simple increasing function of the counts."""


class Counts:
    """Counts that one step will read. A size that depends on any of them is late."""

    def __init__(self) -> None:
        self._limits: dict[Size, Dim] = {}
        self._bounds: dict[Size, Dim] = {}
        self._tensors: dict[Size, Value] = {}
        self._masks: dict[Size, Value] = {}

    def add(self, count: Size, limit: Dim, tensor: Value) -> None:
        """`limit` may be late itself."""
        self._limits[count], self._tensors[count] = limit, tensor

    def is_late(self, *sizes: Dim) -> bool:
        return not self._limits.keys().isdisjoint(symbols_of(sizes))

    def is_at_most(self, a: Dim, b: Dim, steps: int = _LONGEST_PROOF) -> bool:
        """Whether `a <= b` can be shown for all data."""
        if (holds := same(less(b, a), 0)) or not steps:
            return holds
        if isinstance(b, Size) and b.kind == "min":
            return all(self.is_at_most(a, part, steps - 1) for part in b.args)
        if isinstance(a, Size) and a.kind == "min":
            return any(self.is_at_most(part, b, steps - 1) for part in a.args)
        return isinstance(a, Size) and a in self._limits and self.is_at_most(self._limits[a], b, steps - 1)

    def shape(self, sizes: Iterable[Dim]) -> tuple[Dim, ...]:
        return tuple(map(self.bound, sizes))

    def bound(self, size: Dim) -> Dim:
        """The most that a size can be, in terms of sizes that are not late."""
        if not isinstance(size, Size) or not self.is_late(size):
            return size
        if size not in self._bounds:
            self._bounds[size] = self.bound(self._limits[size]) if size.kind == "symbol" else self._of_parts(size)
        return self._bounds[size]

    def _of_parts(self, size: Size) -> Dim:
        if size.depth > _DEEPEST or size.low < 0:
            raise Unbounded
        if size.kind == "sum" and min(size.numbers[1:]) > 0:
            return sum((n * self.bound(term) for n, term in zip(size.numbers[1:], size.operands)), size.numbers[0])
        if size.kind in _EXTREMES:
            return _EXTREMES[size.kind](*self.shape(size.args))
        if size.kind in ("product", "group"):
            return math.prod(self.shape(size.args))
        raise Unbounded

    def tensor(self, b: GraphBuilder, size: Dim) -> Value:
        """A size that has a bound, as an int64 scalar."""
        if not isinstance(size, Size) or not self.is_late(size):
            return b.operand(size, np.int64)
        if size not in self._tensors:
            if size.kind == "sum":
                terms = [b.mul(self.tensor(b, term), n) for n, term in zip(size.numbers[1:], size.operands)]
                self._tensors[size] = functools.reduce(b.add, terms, b.constant(size.numbers[0], np.int64))
            else:
                combine = functools.partial(b.binary, f"elementwise_{size.kind if size.kind in _EXTREMES else 'mul'}")
                self._tensors[size] = functools.reduce(combine, [self.tensor(b, part) for part in size.args])
        return self._tensors[size]

    def remember(self, size: Size, tensor: Value) -> None:
        """Some kernel gives this size anyway."""
        self._tensors.setdefault(size, tensor)

    def mask(self, b: GraphBuilder, size: Dim, axes_after: int = 0) -> Value:
        """Which positions of a padded axis are real, shaped to broadcast."""
        bound = self.bound(size)
        if not isinstance(size, Size) or not self.is_late(size):
            return b.full((bound, *[1] * axes_after), True, np.bool_)
        if size not in self._masks:
            # The bound of min(300, count) has the 300 in it already.
            late = [part for part in size.args if self.is_late(part)] if size.kind == "min" else [size]
            self._masks[size] = b.binary("less_than", b.arange(bound), self.tensor(b, minimum(*late)))
        return b.reshape(self._masks[size], (bound, *[1] * axes_after))
