"""Horizontal fusion: one product in place of several that read the same input, such as queries, keys and values."""

from __future__ import annotations

import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.toolkit.views import VIEW_OPS


def merge_sibling_products(graph: Graph, target: str) -> None:
    """Run before `lay_out`. Only products that feed attention are merged, since it reads their slices in place."""
    slices: dict[Node, tuple[Value, int]] = {}

    def merge(b: Rewriter, node: Node) -> Value | None:
        if node not in slices:
            if not _feeds_attention(b, node):
                return None
            family = [user for user in node.inputs[0].users if user not in slices and _feeds_attention(b, user)]
            if len(family) < 2:
                return None
            weights = [member.inputs[1].constant for member in family]
            biases = [
                member.inputs[2].constant if member.inputs[2:] else np.zeros(weight.shape[1], weight.dtype)
                for member, weight in zip(family, weights)
            ]
            joined = b.apply(ops.FcParam(), node.inputs[0], *(b.constant(np.hstack(x)) for x in (weights, biases)))
            for i, member in enumerate(family):
                slices[member] = joined, sum(map(len, biases[:i]))
        joined, start = slices[node]
        return b.narrow(joined, -1, start, node.output.shape[-1])

    rewrite(graph, merge, target=target)


def _feeds_attention(b: Rewriter, node: Node) -> bool:
    if node.op != "fc" or not b.owns(node) or not all(value.is_constant for value in node.inputs[1:]):
        return False
    users = node.output.users
    while len(users) == 1 and users[0].op in VIEW_OPS:
        users = users[0].output.users
    return len(users) == 1 and users[0].op == "attention"
