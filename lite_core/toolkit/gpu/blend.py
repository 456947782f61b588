"""A pass that makes one op of the gates, enlargements, sums and concats between a network's layers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.sizes import Dim
from lite_core.toolkit.chain import ELEMENTWISE_OPS, Chain, chain_of
from lite_core.toolkit.fusion import FusedParam
from lite_core.types import TensorType

_GATE_INPUTS = 4
_MOST_GATE_UNITS = 256


@attrs.frozen(eq=False, repr=False)
class SqueezeParam(ops.Param):
    """Terms [n, count, r] whose sum over the middle axis is mean(x[n, height, width, c]) @ weight[c, r]."""

    ops = ("channel_squeeze",)

    count: Dim

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:
        return TensorType(np.float32, (x.shape[0], self.count, weight.shape[1]))

    def reference(self, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
        count: Any = self.count
        return (x.mean((1, 2), np.float64) @ weight / count)[:, None].repeat(count, 1)


@attrs.frozen
class Gate:
    """excite(squeeze(sum(terms) + b1) @ w2 + b2), from the four inputs terms, b1, w2 and b2."""

    squeeze: Chain | None
    excite: Chain | None

    def reference(self, terms: np.ndarray, b1: np.ndarray, w2: np.ndarray, b2: np.ndarray) -> np.ndarray:
        hidden = terms.sum(1) + b1
        gate = (self.squeeze.reference(hidden) if self.squeeze else hidden) @ w2 + b2
        return (self.excite.reference(gate) if self.excite else gate)[:, None, None]


@attrs.frozen
class Part:
    """A chain of the gate, if there is one, and then of images. Without a chain there is just one of those."""

    chain: Chain | None
    gate: Gate | None
    factors: tuple[tuple[int, int], ...]
    """How many times each image's pixels are repeated, down and across. An axis of one broadcasts instead."""
    channels: int

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The gate's inputs, if any, and the images."""
        count = len(inputs) - len(self.factors)
        return inputs[:count], inputs[count:]

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        of_gate, images = self.split(inputs)
        operands = [self.gate.reference(*of_gate)] if self.gate else []
        for x, factors in zip(images, self.factors):
            down, across = (1 if size == 1 else factor for size, factor in zip(x.shape[1:], factors))
            operands.append(x.repeat(down, 1).repeat(across, 2))
        return self.chain.reference(*operands) if self.chain else operands[0]


@attrs.frozen(eq=False, repr=False)
class BlendParam(ops.Param):
    """Parts side by side along the channels of a channels-last image. Their inputs follow one another."""

    ops = ("blend",)

    parts: tuple[Part, ...]
    kind: TensorType

    def split(self, inputs: Sequence[Any]) -> Iterator[tuple[Part, Sequence[Any]]]:
        for part in self.parts:
            count = _GATE_INPUTS * (part.gate is not None) + len(part.factors)
            yield part, inputs[:count]
            inputs = inputs[count:]

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.kind

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        pixels: Any = self.kind.shape[:3]
        parts = (np.broadcast_to(part.reference(*own), (*pixels, part.channels)) for part, own in self.split(inputs))
        return np.concatenate([*parts], 3)


def blend_images(graph: Graph, target: str, count_terms: Callable[[Dim, int], Dim], dtypes: Collection[str]) -> None:
    """Run after `fuse`. It leaves no `channel_gate`. Only images of `dtypes` are blended."""
    rules = _Rules(count_terms, dtypes)
    rewrite(graph, rules.split_gate, rules.chain, rules.enlargement, rules.concat, target=target)


_Source = tuple[Part, Sequence[Value]]


def _blend(b: Rewriter, sources: Sequence[_Source], kind: Any) -> Value:
    return b.apply(BlendParam(tuple(part for part, _ in sources), kind), *(x for _, own in sources for x in own))


def _itself(value: Any) -> _Source:
    return Part(None, None, ((1, 1),), value.shape[3]), [value]


def _source(b: Rewriter, value: Value) -> _Source:
    """How the image is made, if nothing else needs it; otherwise the image itself."""
    made = value
    while reshape := b.producer(made, "reshape"):
        made = reshape.inputs[0]
    node = b.producer(made, "blend")
    if node is not None and made.shape == value.shape and len(node.param.parts) == 1:
        return node.param.parts[0], node.inputs
    return _itself(value)


def _as_plain_layers(b: Rewriter, gate: Node) -> Value:
    """For what only looks like a channel gate, such as a classifier with a hidden layer."""
    x, *weights = gate.inputs
    y = b.reduce("mean", x, [1, 2])
    for weight, bias, chain in zip(weights[::2], weights[1::2], (gate.param.squeeze, gate.param.excite)):
        y = b.apply(FusedParam(ops.FcParam(), chain, op="fused_fc") if chain else ops.FcParam(), y, weight, bias)
    return y


@attrs.frozen
class _Rules:
    count_terms: Callable[[Dim, int], Dim]
    dtypes: Collection[str]

    def _is_image(self, value: Value) -> bool:
        has_channels = value.rank == 4 and isinstance(value.shape[3], int) and value.shape[3] > 0
        return has_channels and value.dtype.name in self.dtypes

    def split_gate(self, b: Rewriter, node: Any) -> Value | None:
        """A gate's second layer is small enough for each block that applies it to work out its own channels."""
        if node.op != "channel_gate":
            return None
        x, first_weight, *others = node.inputs
        if first_weight.shape[1] > _MOST_GATE_UNITS:
            return _as_plain_layers(b, node)
        batch, channels = node.output.shape
        terms = b.apply(SqueezeParam(self.count_terms(x.shape[1] * x.shape[2], x.shape[3])), x, first_weight)
        part = Part(None, Gate(node.param.squeeze, node.param.excite), (), channels)
        gate = _blend(b, [(part, [terms, *others])], x.type.with_shape((batch, 1, 1, channels)))
        return b.reshape(gate, node.output.shape)

    def enlargement(self, b: Rewriter, node: Node) -> Value | None:
        param = node.param
        if node.op != "resize" or param.mode != "nearest" or not param.channels_last or not self._is_image(node.output):
            return None
        factors = [axis.factor for axis in param.axes]
        sizes = zip(factors, node.inputs[0].shape[1:3], node.output.shape[1:3])
        if not all(factor and old * factor == new for factor, old, new in sizes):
            return None
        if param.rounded_ratio and any(factor & (factor - 1) for factor in factors):
            return None
        part, inputs = _source(b, node.inputs[0])
        enlarged = tuple((down * factors[0], across * factors[1]) for down, across in part.factors)
        return _blend(b, [(attrs.evolve(part, factors=enlarged), inputs)], node.output.type)

    def chain(self, b: Rewriter, node: Node) -> Value | None:
        if node.op not in ELEMENTWISE_OPS or not self._is_image(node.output):
            return None
        chain, values = chain_of([node])
        if not all(self._is_image(value) and value.shape[3] == node.output.shape[3] for value in values):
            return None
        found = [_source(b, value) for value in values]
        gate = next((i for i, (part, _) in enumerate(found) if part.gate and not part.chain), None)
        sources = [
            (part, own) if i == gate or not (part.chain or part.gate) else _itself(values[i])
            for i, (part, own) in enumerate(found)
        ]
        if [part for part, _ in sources] == [_itself(value)[0] for value in values]:
            return None
        if gate is not None:
            chain = chain.with_first(gate)
            sources.insert(0, sources.pop(gate))
        factors = tuple(pair for part, _ in sources for pair in part.factors)
        whole = attrs.evolve(sources[0][0], chain=chain, factors=factors)
        return _blend(b, [(whole, [x for _, own in sources for x in own])], node.output.type)

    def concat(self, b: Rewriter, node: Node) -> Value | None:
        if node.op != "concat" or not all(map(self._is_image, node.inputs)) or node.param.axis % 4 != 3:
            return None
        sources = [_source(b, value) for value in node.inputs]
        is_plain = all(list(own) == [value] for (_, own), value in zip(sources, node.inputs))
        return None if is_plain else _blend(b, sources, node.output.type)
