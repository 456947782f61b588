"""Finding the range for dynamic quantisation in the op that writes the tensor, which saves a pass over memory."""

from __future__ import annotations

from collections.abc import Sequence

from lite_core.graph import Graph, Node, Rewriter, Value, rewrite
from lite_core.graph.matching import for_ops
from lite_cpu.params import WithRangeParam


def find_in_producers(graph: Graph) -> None:
    """Run it last: no other pass knows the ops that it makes."""
    if any(node.op == "quantisation_range" for node in graph.nodes):
        rewrite(graph, _ask_producer, _take_from_producer, target="cpu")


def _reads_range(b: Rewriter, x: Value) -> bool:
    """Whether x's range is found, directly or after reshapes."""
    users = [user for user in x.users if b.owns(user)]
    return any(
        user.op == "quantisation_range" or (user.op == "reshape" and _reads_range(b, user.output)) for user in users
    )


@for_ops(*WithRangeParam.PRODUCERS)
def _ask_producer(b: Rewriter, node: Node) -> Value | None:
    if not _reads_range(b, node.output):
        return None
    return b.apply_all(WithRangeParam.of(node.param, node.output.type), *node.inputs)[0]


@for_ops("quantisation_range")
def _take_from_producer(b: Rewriter, node: Node) -> Sequence[Value] | None:
    x = node.inputs[0]
    while reshape := b.producer(x, "reshape", shared=True):
        x = reshape.inputs[0]
    producer = b.producer(x, *WithRangeParam.ops, shared=True)
    return producer.outputs[1:] if producer and x is producer.output else None
