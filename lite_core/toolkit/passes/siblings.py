"""Horizontal fusion: one product in place of several that read the same input, such as queries, keys and values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.joined import JoinedConstant
from lite_core.sizes import static
from lite_core.toolkit.passes.rotary import swaps_halves
from lite_core.toolkit.views import VIEW_OPS


def merge_sibling_products(graph: Graph, target: str) -> None:
    """Run before `lay_out`. Only products that feed attention are merged, since it reads their slices in place."""
    slices: dict[Node, tuple[Value, int]] = {}

    def merge(b: Rewriter, node: Node) -> Value | None:
        if node not in slices:
            if not _feeds_attention(b, node):
                return None
            users = (user for user in node.inputs[0].users if user not in slices and _feeds_attention(b, user))
            if len(family := [user for user in users if _form(user) == _form(node)]) < 2:
                return None
            widths = [static(member.output.shape[-1]) for member in family]
            kind = node.output.type.with_shape((*node.output.shape[:-1], sum(widths)))
            joined = b.apply_as(kind, node.param, node.inputs[0], *_joined_weights(family, widths))
            for i, member in enumerate(family):
                slices[member] = joined, sum(widths[:i])
        joined, start = slices[node]
        return b.narrow(joined, -1, start, node.output.shape[-1])

    rewrite(graph, merge, target=target)


def _form(node: Node) -> Hashable:
    """What products must have in common to be merged."""
    if node.op == "fc":
        return node.op
    weight, _, zero_point = node.inputs[1:4]
    return node.param, weight.shape[1], weight.dtype, zero_point.dtype, node.output.dtype


def _joined_weights(family: Sequence[Node], widths: Sequence[int]) -> list[Value]:
    if family[0].op == "fc":
        weights = [JoinedConstant([member.inputs[1].constant for member in family], 1)]
        bias_type = weights[0].dtype
    else:
        rows, scales, zero_points = ([member.inputs[i].constant for member in family] for i in (1, 2, 3))
        zero_points = [np.broadcast_to(np.atleast_2d(own), scale.shape) for own, scale in zip(zero_points, scales)]
        weights, bias_type = [JoinedConstant(arrays, 0) for arrays in (rows, scales, zero_points)], scales[0].dtype
    biases = [
        member.inputs[-1].constant if member.inputs[1 + len(weights) :] else np.zeros(width, bias_type)
        for member, width in zip(family, widths)
    ]
    return [*weights, JoinedConstant(biases, 0)]


def _feeds_attention(b: Rewriter, node: Node) -> bool:
    if node.op not in ("fc", "quantised_fc") or not b.owns(node):
        return False
    if not all(value.is_constant for value in node.inputs[1:]):
        return False
    users, is_copied = node.output.users, False
    while len(users) == 1 and users[0].op in VIEW_OPS:
        users, is_copied = users[0].output.users, is_copied or users[0].op == "transpose"
    # Other readers of the heads need a copy anyway, which can as well be made from the slice.
    is_rotated = any(user.op == "reshape" and any(map(swaps_halves, user.output.users)) for user in users)
    return (len(users) == 1 or is_copied or is_rotated) and any(map(_leads_to_attention, users))


def _leads_to_attention(node: Node) -> bool:
    if node.op in ("attention", "write_slice") or swaps_halves(node):  # a decoder's goes by way of these two
        return True
    return node.op in VIEW_OPS and any(map(_leads_to_attention, node.output.users))
