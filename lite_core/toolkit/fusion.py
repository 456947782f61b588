"""Passes that join elementwise ops into chains, and hang chains on the layer before them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.ops.expansion import Builder, V
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import ELEMENTWISE_OPS, Chain, ChainParam, chain_of
from lite_core.toolkit.schedule import depths
from lite_core.types import TensorType

__all__ = ["MOST_OPERANDS", "MOST_STEPS", "FusedParam", "layer_of"]

MOST_OPERANDS = 8
MOST_STEPS = 32

TakesChain = Callable[[Chain], bool]
TakesEpilogue = Callable[[Node, Chain, Sequence[str]], bool]
"""Given the layer, the chain whose input 0 is its result, and the `operand_kind` of each other input."""


@attrs.frozen(eq=False, repr=False)
class FusedParam(ops.Param):
    """A layer whose result goes through a chain as input 0. Inputs: the layer's, then the chain's others."""

    ops = tuple(f"fused_{op}" for op in ("conv2d", "conv2d_transpose", "fc", "matmul", "layer_norm", "rms_norm"))

    layer: Any
    epilogue: Chain

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        count = len(inputs) - (len(self.epilogue.inputs) - 1)
        return inputs[:count], inputs[count:]

    def infer(self, *inputs: TensorType) -> TensorType:
        own, extra = self.split(inputs)
        return ChainParam(self.epilogue).infer(self.layer.infer(*own), *extra)

    def reference(self, *inputs: np.ndarray) -> np.ndarray:
        own, extra = self.split(inputs)
        return self.epilogue.reference(self.layer.reference(*own).astype(self.epilogue.inputs[0]), *extra)

    def expand(self, builder: Builder[V], *inputs: V) -> V:
        own, extra = self.split(inputs)
        return self.epilogue.build(builder, builder.apply(self.layer, *own), *extra)


def layer_of(node: Node) -> tuple[Any, Sequence[Value], Chain | None]:
    """The layer's own param and inputs, and its epilogue if it has one."""
    if isinstance(node.param, FusedParam):
        return node.param.layer, node.param.split(node.inputs)[0], node.param.epilogue
    return node.param, node.inputs, None


def operand_kind(shape: Sequence[Dim], result: Sequence[Dim]) -> str | None:
    """How an epilogue's operand lies over the layer's result, whose last axis is the channels.

    "channel": one value per channel. "full": one per element. "sample": one per channel and position on
    the first axis. "scalar": one in all. None for anything else.
    """
    if len(shape) > len(result):
        return None
    varies = [not same(size, 1) for size in (1,) * (len(result) - len(shape)) + tuple(shape)]
    exists = [not same(size, 1) for size in result]
    last = len(result) - 1
    for kind, axes in (("channel", [last]), ("scalar", []), ("full", range(last + 1)), ("sample", [0, last])):
        if varies == [present and axis in axes for axis, present in enumerate(exists)]:
            return kind
    return None


def fuse_chains(graph: Graph, target: str, takes: TakesChain = lambda chain: True) -> None:
    """Join each elementwise node with those before it whose results nothing else needs."""
    groups: dict[Node, list[Node]] = {}
    for node in reversed(graph.nodes):
        if node.op not in ELEMENTWISE_OPS or node.target != target or node.claimed:
            continue
        users = node.output.users
        group = groups.get(users[0]) if users else None
        if group is not None and all(groups.get(user) is group for user in users) and _may_join(node, group, takes):
            group.insert(0, node)
        else:
            group = [node]
        groups[node] = group

    def join(b: Rewriter, node: Node) -> Value | None:
        group = groups.get(node, [])
        if len(group) < 2 or group[-1] is not node:
            return None
        chain, inputs = chain_of(group)
        y = b.apply(ChainParam(chain), *inputs)
        return y if y.rank == node.output.rank else b.reshape(y, node.output.shape)

    rewrite(graph, join, target=target)


def _widens(shape: Sequence[Dim], result: Sequence[Dim]) -> bool:
    padded = (1,) * (len(result) - len(shape)) + tuple(shape)
    return any(size == 1 and full != 1 for size, full in zip(padded, result))


def _may_join(node: Node, group: list[Node], takes: TakesChain) -> bool:
    if _widens(node.output.shape, group[-1].output.shape):
        return False  # it would be worked out again for every copy
    chain, _ = chain_of([node, *group])
    return len(chain.inputs) <= MOST_OPERANDS and len(chain.steps) <= MOST_STEPS and takes(chain)


def fuse_epilogues(graph: Graph, target: str, takes: TakesEpilogue) -> None:
    """Make elementwise nodes part of the layer that feeds them. Run `fuse_chains` first."""
    layers = [op.removeprefix("fused_") for op in FusedParam.ops]
    depth = depths(graph.nodes)

    def attach(b: Rewriter, node: Node) -> Value | None:
        if node.op not in ELEMENTWISE_OPS:
            return None
        whole, inputs = chain_of([node])
        # The layer that is ready last takes the chain, which leaves the others free to run beside earlier ones.
        for position, value in sorted(enumerate(inputs), key=lambda item: depth.get(item[1].producer, 0))[::-1]:
            others = inputs[:position] + inputs[position + 1 :]
            reshape = None if others else b.producer(value, "reshape")
            layer = b.producer(reshape.inputs[0] if reshape else value, *layers)
            if layer is None or (others and value.rank != node.output.rank):
                continue
            chain, kinds = whole.with_first(position), [operand_kind(other.shape, value.shape) for other in others]
            if None not in kinds and takes(layer, chain, kinds):  # type: ignore[arg-type]
                y = b.apply(FusedParam(layer.param, chain, op=f"fused_{layer.op}"), *layer.inputs, *others)
                return y if others else b.reshape(y, node.output.shape)
        return None

    rewrite(graph, attach, target=target)
