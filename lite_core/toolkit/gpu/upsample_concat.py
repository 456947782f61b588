"""A pass that makes one `blend` of the channel scales, upsampling, sums and concat between a network's layers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import attrs

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops
from lite_core.sizes import Dim, static
from lite_core.toolkit.chain import ELEMENTWISE_OPS, chain_of
from lite_core.toolkit.fusion import FusedParam
from lite_core.toolkit.gpu.blend import Part, SqueezeParam, UpsampleConcatParam
from lite_core.toolkit.images import upsampling_factors
from lite_core.types import TensorType

_MOST_HIDDEN_UNITS = 256


def fuse_upsampling(graph: Graph, target: str, count_terms: Callable[[Dim, int], Dim], dtypes: Collection[str]) -> None:
    """Run after `fuse`. It leaves no `channel_gate`. Only images of `dtypes` are fused."""
    rules = _Rules(count_terms, dtypes)
    rewrite(graph, rules.split_channel_scale, rules.chain, rules.upsampling, rules.concat, target=target)


_Source = tuple[Part, Sequence[Value]]


def _upsample_concat(b: Rewriter, sources: Sequence[_Source], kind: TensorType) -> Value:
    param = UpsampleConcatParam(tuple(part for part, _ in sources), kind)
    return b.apply(param, *(x for _, own in sources for x in own))


def _unfused(value: Value) -> _Source:
    return Part(None, None, ((1, 1),), static(value.shape[3])), [value]


def _source(b: Rewriter, value: Value) -> _Source:
    """The part that computes the image, if nothing else reads it; otherwise a part that only copies it."""
    made = value
    while reshape := b.producer(made, "reshape"):
        made = reshape.inputs[0]
    node = b.producer(made, "blend")
    if node is not None and made.shape == value.shape and len(node.param.parts) == 1:
        return node.param.parts[0], node.inputs
    return _unfused(value)


def _as_plain_layers(b: Rewriter, node: Node) -> Value:
    """Undo a `channel_gate` that is too wide to be a channel scale, such as a classifier with a hidden layer."""
    x, *weights = node.inputs
    y = b.reduce("mean", x, [1, 2])
    for weight, bias, chain in zip(weights[::2], weights[1::2], (node.param.squeeze, node.param.excite)):
        y = b.apply(FusedParam.of(ops.FcParam(), chain), y, weight, bias)
    return y


@attrs.frozen
class _Rules:
    count_terms: Callable[[Dim, int], Dim]
    dtypes: Collection[str]

    def _is_image(self, value: Value) -> bool:
        has_channels = value.rank == 4 and isinstance(value.shape[3], int) and value.shape[3] > 0
        return has_channels and value.dtype.name in self.dtypes

    @for_ops("channel_gate")
    def split_channel_scale(self, b: Rewriter, node: Node) -> Value | None:
        """The second layer is so small that each thread block which applies the scale can compute its own channels."""
        x, first_weight, *others = node.inputs
        if first_weight.shape[1] > _MOST_HIDDEN_UNITS:
            return _as_plain_layers(b, node)
        batch, channels = node.output.shape
        terms = b.apply(SqueezeParam(self.count_terms(x.shape[1] * x.shape[2], static(x.shape[3]))), x, first_weight)
        part = Part(None, node.param, (), static(channels))
        scale = _upsample_concat(b, [(part, [terms, *others])], x.type.with_shape((batch, 1, 1, channels)))
        return b.reshape(scale, node.output.shape)

    @for_ops("resize")
    def upsampling(self, b: Rewriter, node: Node) -> Value | None:
        if not self._is_image(node.output) or (factors := upsampling_factors(node)) is None:
            return None
        part, inputs = _source(b, node.inputs[0])
        upsampled = tuple((down * factors[0], across * factors[1]) for down, across in part.factors)
        return _upsample_concat(b, [(attrs.evolve(part, factors=upsampled), inputs)], node.output.type)

    @for_ops(*ELEMENTWISE_OPS)
    def chain(self, b: Rewriter, node: Node) -> Value | None:
        if not self._is_image(node.output):
            return None
        chain, values = chain_of([node])
        if not all(self._is_image(value) and value.shape[3] == node.output.shape[3] for value in values):
            return None
        found = [_source(b, value) for value in values]
        scale = next((i for i, (part, _) in enumerate(found) if part.gate and not part.chain), None)
        sources = [
            (part, own) if i == scale or not (part.chain or part.gate) else _unfused(values[i])
            for i, (part, own) in enumerate(found)
        ]
        if [part for part, _ in sources] == [_unfused(value)[0] for value in values]:
            return None
        if scale is not None:
            chain = chain.with_first(scale)
            sources.insert(0, sources.pop(scale))
        factors = tuple(pair for part, _ in sources for pair in part.factors)
        whole = attrs.evolve(sources[0][0], chain=chain, factors=factors)
        return _upsample_concat(b, [(whole, [x for _, own in sources for x in own])], node.output.type)

    @for_ops("concat")
    def concat(self, b: Rewriter, node: Node) -> Value | None:
        if not all(map(self._is_image, node.inputs)) or node.param.axis % 4 != 3:
            return None
        sources = [_source(b, value) for value in node.inputs]
        is_plain = all(list(own) == [value] for (_, own), value in zip(sources, node.inputs))
        return None if is_plain else _upsample_concat(b, sources, node.output.type)
