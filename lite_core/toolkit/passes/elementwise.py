"""Passes that fuse elementwise ops into chains, and chains into the layer before them as its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops
from lite_core.toolkit.chain import ELEMENTWISE_OPS, Chain, ChainParam, chain_of
from lite_core.toolkit.fusion import MOST_OPERANDS, MOST_STEPS, FusedParam, operand_kind
from lite_core.toolkit.schedule import depths
from lite_core.types import TensorType

TakesChain = Callable[[Chain], bool]
TakesEpilogue = Callable[[Node, Chain, Sequence[str]], bool]
"""Its arguments are the layer, the chain whose input 0 is the layer's result, and each other input's `operand_kind`."""


def fuse_chains(graph: Graph, target: str, takes: TakesChain = lambda chain: True) -> None:
    """Fuse each elementwise node with those before it whose results nothing else reads."""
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

    @for_ops(*ELEMENTWISE_OPS)
    def join(b: Rewriter, node: Node) -> Value | None:
        group = groups.get(node, [])
        if len(group) < 2 or group[-1] is not node:
            return None
        chain, inputs = chain_of(group)
        y = b.apply(ChainParam(chain), *inputs)
        return y if y.rank == node.output.rank else b.reshape(y, node.output.shape)

    rewrite(graph, join, target=target)


def _may_join(node: Node, group: list[Node], takes: TakesChain) -> bool:
    axes = zip_longest(node.output.shape[::-1], group[-1].output.shape[::-1], fillvalue=1)
    if any(size == 1 and full != 1 for size, full in axes):
        return False  # it would be computed again for each element that it is broadcast to
    chain, _ = chain_of([node, *group])
    return len(chain.inputs) <= MOST_OPERANDS and len(chain.steps) <= MOST_STEPS and takes(chain)


def fuse_epilogues(graph: Graph, target: str, takes: TakesEpilogue) -> None:
    """Make elementwise nodes part of the layer that feeds them. Run `fuse_chains` first."""
    layers = [op.removeprefix("fused_") for op in FusedParam.ops]
    depth = depths(graph.nodes)

    @for_ops(*ELEMENTWISE_OPS)
    def attach(b: Rewriter, node: Node) -> Value | None:
        whole, inputs = chain_of([node])
        # Prefer the layer that can start last, so that the others need not wait for it and can run in parallel.
        for position, value in sorted(enumerate(inputs), key=lambda item: depth.get(item[1].producer, 0))[::-1]:
            others = inputs[:position] + inputs[position + 1 :]
            reshape = None if others else b.producer(value, "reshape")
            layer = b.producer(reshape.inputs[0] if reshape else value, *layers, claimed=True)
            if layer is None or (others and value.rank != node.output.rank):
                continue
            chain = whole.with_first(position)
            kinds = [kind for other in others if (kind := operand_kind(other.shape, value.shape))]
            if len(kinds) == len(others) and (layer.claimed or takes(layer, chain, kinds)):
                result = node.output.type if others else TensorType(chain.dtype, layer.output.shape)
                y = b.apply_as(result, FusedParam.of(layer.param, chain), *layer.inputs, *others)
                if not layer.claimed or b.hand_over(layer):
                    return y if others else b.reshape(y, node.output.shape)
        return None

    rewrite(graph, attach, target=target)
