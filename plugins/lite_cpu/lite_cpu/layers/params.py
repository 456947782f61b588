"""The ops that this backend's passes make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from lite_core import Param, TensorType
from lite_core.sizes import Dim

Repeats = tuple[int, int]
"""How many times each row and each column of an image is repeated."""

ONCE = (1, 1)
TO_LAST = (0, 2, 3, 1)


def enlarged(x: Any, repeats: Repeats) -> Any:
    """An image [batch, rows, columns, channels], or its type, with repeated pixels."""
    if repeats == ONCE:
        return x
    if isinstance(x, TensorType):
        return x.with_shape((x.shape[0], x.shape[1] * repeats[0], x.shape[2] * repeats[1], x.shape[3]))
    return x.repeat(repeats[0], 1).repeat(repeats[1], 2)


class Source(NamedTuple):
    repeats: Repeats = ONCE
    is_gated: bool = False


@attrs.frozen(eq=False, repr=False)
class AssembleParam(Param):
    """Join images along their channels, each enlarged. A gated one is followed by its factors [batch, 1, 1, c]."""

    ops = ("assemble",)

    sources: tuple[Source, ...]
    shape: tuple[Dim, ...]

    def parts(self, inputs: Sequence[Any]) -> Iterator[tuple[Any, Any, Repeats]]:
        """Each image, its gate or None, and its repeats."""
        rest = iter(inputs)
        return ((next(rest), next(rest) if source.is_gated else None, source.repeats) for source in self.sources)

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0].with_shape(self.shape)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        images = [enlarged(x if gate is None else x * gate, repeats) for x, gate, repeats in self.parts(inputs)]
        return np.concatenate(images, 3)


class Member(NamedTuple):
    """One layer of a series."""

    param: Any
    repeats: tuple[Repeats, ...]
    """For each of its inputs, how it is enlarged. Only an epilogue's operands ever are."""
    is_planar: bool = False
    """The first input is still [batch, channels, rows, columns]."""

    def as_seen(self, inputs: Sequence[Any]) -> list[Any]:
        """The arrays, or types, that `param` applies to."""
        x, *others = map(enlarged, inputs, self.repeats)
        if self.is_planar:
            x = x.with_shape(x.shape[axis] for axis in TO_LAST) if isinstance(x, TensorType) else x.transpose(TO_LAST)
        return [x, *others]


@attrs.frozen(eq=False, repr=False)
class SeriesParam(Param):
    """Layers that each read the one before. Inputs: the first one's image, then the other inputs of each."""

    ops = ("layer_series",)

    members: tuple[Member, ...]
    shape: tuple[Dim, ...]

    def others(self, inputs: Sequence[Any]) -> Iterator[list[Any]]:
        """Each member's inputs after its image."""
        rest = iter(inputs[1:])
        return ([next(rest) for _ in member.repeats[1:]] for member in self.members)

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0].with_shape(self.shape)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x = inputs[0]
        for member, others in zip(self.members, self.others(inputs)):
            x = member.param.reference(*member.as_seen([x, *others]))
        return x
