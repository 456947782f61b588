"""The ops that this backend's passes make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from lite_core import Param, TensorType, ops
from lite_core.sizes import Dim

Factors = tuple[int, int]
"""How many times each row and each column of an image is repeated."""

NO_UPSAMPLING = (1, 1)
TO_LAST = (0, 2, 3, 1)


class Quantisation(NamedTuple):
    """Says that each element of a tensor is `scale` times a whole number from `low` to `low + span`."""

    scale: float
    low: int | None
    """None if it varies between calls. The range then holds zero."""
    span: int


@attrs.frozen(eq=False, repr=False)
class QuantisedConvParam(ops.ConvParam):
    quantisation: Quantisation = attrs.field(kw_only=True)
    """Of the input."""


@attrs.frozen(eq=False, repr=False)
class QuantisedFcParam(ops.FcParam):
    quantisation: Quantisation = attrs.field(kw_only=True)


@attrs.frozen(eq=False, repr=False)
class SparseConvParam(ops.ConvParam):
    """A convolution in which each output channel reads, at each tap, only a span of its group's input channels."""

    spans: bytes = attrs.field(kw_only=True)
    """int32[out, *window, 2], each span's first channel and its end. As bytes, since Params are hashed."""

    def __repr__(self) -> str:
        return f"SparseConvParam(groups={self.groups}, dilations={self.dilations})"


def conv_param(is_present: np.ndarray, **fields: Any) -> ops.ConvParam:
    """For weights[out, in, *window] of which only those that are present, side by side along `in`, are the model's."""
    if is_present.all():
        return ops.ConvParam(**fields)
    first = is_present.argmax(1)
    spans = np.stack([first, first + is_present.sum(1)], -1).astype(np.int32)
    return SparseConvParam(spans=spans.tobytes(), **fields)


def upsampled(x: Any, factors: Factors) -> Any:
    """An image [batch, rows, columns, channels], or its type, with repeated pixels."""
    if factors == NO_UPSAMPLING:
        return x
    if isinstance(x, TensorType):
        return x.with_shape((x.shape[0], x.shape[1] * factors[0], x.shape[2] * factors[1], x.shape[3]))
    return x.repeat(factors[0], 1).repeat(factors[1], 2)


class ConcatInput(NamedTuple):
    factors: Factors = NO_UPSAMPLING
    is_scaled: bool = False


@attrs.frozen(eq=False, repr=False)
class UpsampleConcatParam(Param):
    """Join images along their channels, each upsampled. A gated one is followed by its factors [batch, 1, 1, c]."""

    ops = ("assemble",)

    sources: tuple[ConcatInput, ...]
    shape: tuple[Dim, ...]

    def parts(self, inputs: Sequence[Any]) -> Iterator[tuple[Any, Any, Factors]]:
        """Each image, its gate or None, and its factors."""
        rest = iter(inputs)
        return ((next(rest), next(rest) if source.is_scaled else None, source.factors) for source in self.sources)

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0].with_shape(self.shape)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        images = [upsampled(x if gate is None else x * gate, factors) for x, gate, factors in self.parts(inputs)]
        return np.concatenate(images, 3)


class DepthFirstLayer(NamedTuple):
    """One layer of a series."""

    param: Any
    factors: tuple[Factors, ...]
    """For each of its inputs, how it is upsampled. Only an epilogue's operands ever are."""
    is_planar: bool = False
    """The first input is still [batch, channels, rows, columns]."""

    def as_seen(self, inputs: Sequence[Any]) -> list[Any]:
        """The arrays, or types, that `param` applies to."""
        x, *others = map(upsampled, inputs, self.factors)
        if self.is_planar:
            x = x.with_shape(x.shape[axis] for axis in TO_LAST) if isinstance(x, TensorType) else x.transpose(TO_LAST)
        return [x, *others]


@attrs.frozen(eq=False, repr=False)
class DepthFirstParam(Param):
    """Layers that each read the one before. Inputs: the first one's image, then the other inputs of each."""

    ops = ("layer_series",)

    members: tuple[DepthFirstLayer, ...]
    shape: tuple[Dim, ...]

    def others(self, inputs: Sequence[Any]) -> Iterator[list[Any]]:
        """Each member's inputs after its image."""
        rest = iter(inputs[1:])
        return ([next(rest) for _ in member.factors[1:]] for member in self.members)

    def infer(self, *inputs: TensorType) -> TensorType:
        return inputs[0].with_shape(self.shape)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        x = inputs[0]
        for member, others in zip(self.members, self.others(inputs)):
            x = member.param.reference(*member.as_seen([x, *others]))
        return x
