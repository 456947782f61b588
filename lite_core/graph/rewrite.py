"""Rewriting a graph in place, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from lite_core.errors import PluginError
from lite_core.graph.builder import GraphBuilder
from lite_core.graph.ir import Graph, Node, Origin, Value
from lite_core.graph.nodes import as_tuple
from lite_core.sizes import Size
from lite_core.sizes.checks import Check
from lite_core.sizes.evaluate import sizes_in, symbols_of


class Rewriter(GraphBuilder):
    """The builder that a rule is given. Rules look back from a node through `producer`."""

    def owns(self, node: Node) -> bool:
        """Whether this rewrite may change the node."""
        return node.target == self.target and not node.claimed and bool(node.outputs)

    def producer(self, value: Value, *ops: str, shared: bool = False) -> Node | None:
        """The node that makes `value`, if it is ours and one of `ops` (any, if none are named).

        Unless `shared`, nothing else may use the value, so that absorbing its producer repeats no work.
        """
        node = value.producer
        if node is None or not self.owns(node) or (ops and node.op not in ops):
            return None
        return node if shared or len(set(value.users)) <= 1 else None


Rule = Callable[[Rewriter, Node], Value | Sequence[Value] | None]
"""Returns the values that replace a node's outputs, or None to leave it. Nodes that end up unused are dropped."""


def rewrite(graph: Graph, *rules: Rule, target: str | None = None) -> bool:
    """Offer each node to the rules in turn, inputs first, and say whether any applied.

    After placement, give `target`: only its nodes are offered, and new ones are placed on it.
    """
    builder = Rewriter(graph)
    builder.target = target
    pending, graph.nodes = graph.nodes, []
    changed = False
    for node in pending:
        start = len(graph.nodes)
        replacement = _first_match(builder, node, rules) if _is_used(node) and builder.owns(node) else None
        if replacement is None:
            graph.nodes.append(node)
            continue
        changed = True
        _redirect(node, as_tuple(replacement))
        origins = _release(node)
        for added in graph.nodes[start:]:
            added.origins = origins
    if changed:
        prune(graph)
    return changed


def _first_match(builder: Rewriter, node: Node, rules: Sequence[Rule]) -> Any:
    builder.origins = node.origins
    nodes = builder.graph.nodes
    start = len(nodes)
    for rule in rules:
        if (replacement := rule(builder, node)) is not None:
            return replacement
        while len(nodes) > start:  # a rule may give up halfway
            _detach(nodes.pop())
    return None


def _is_used(node: Node) -> bool:
    for value in node.outputs:  # noqa: SIM110 - a generator costs thrice as much, for every node of every pass
        if value.users:
            return True
    return False


def _demands(graph: Graph) -> list[Check]:
    return [check for check, _ in graph.checks.values() if check.is_explicit]


def _holds_demands(node: Node) -> bool:
    """Whether a branch or loop must run for the sake of its checks."""
    return any(_demands(graph) for body in node.bodies for graph in body.walk())


def _redirect(node: Node, replacement: Sequence[Value]) -> None:
    for old, new in zip(node.outputs, replacement, strict=True):
        if old.dtype != new.dtype or len(old.shape or ()) != len(new.shape or ()):
            raise PluginError(f"a pass replaced {old} from {node.label} by {new}")
        for user in old.users:
            user.inputs[user.inputs.index(old)] = new
        if not new.is_constant:
            new.users += old.users
        old.users = []


def _detach(node: Node) -> None:
    for value in node.inputs:
        if not value.is_constant:
            value.users.remove(node)
    node.inputs = []
    for value in node.outputs:
        value.producer = None  # no cycle, so that both are freed at once


def _release(root: Node) -> tuple[Origin, ...]:
    """Detach a node and whatever only it used. Returns the origins that they alone stood for, the earliest first."""
    absorbed: list[Origin] = []
    sources: list[Node] = []
    dead = [root]
    while dead:
        node = dead.pop()
        absorbed[:0] = node.origins
        producers = dict.fromkeys([value.producer for value in node.inputs if value.producer is not None])
        _detach(node)
        for producer in producers:
            (sources if producer.defines or _is_used(producer) else dead).append(producer)
    # A transpose that was added after a layer bears the layer's name, which must not spread to the next one.
    origins = {id(origin): origin for origin in absorbed}  # by id, since hashing them all would be slow
    surviving = {id(origin) for source in sources if _is_used(source) for origin in source.origins}
    surviving.difference_update(map(id, root.origins))
    return tuple([origin for key, origin in origins.items() if key not in surviving])


def prune(graph: Graph) -> None:
    """Drop the nodes that give neither a value nor a size that an output or a `builder.require` needs."""
    needed = symbols_of(sizes_in(tuple(_demands(graph))))
    unread = [graph.result]  # kept nodes whose sizes are not yet in `needed`; reading them all would be slow

    def is_needed(sizes: Sequence[Size]) -> bool:
        while sizes and unread and needed.isdisjoint(sizes):
            needed.update(unread.pop().symbols())
        return not needed.isdisjoint(sizes)

    dropped: set[Size] = set()
    kept = []
    for node in reversed(graph.nodes):
        if _is_used(node) or is_needed(node.defines) or _holds_demands(node):
            kept.append(node)
            unread.append(node)
        else:
            dropped.update(node.defines)
            _detach(node)
    graph.nodes = kept[::-1]
    if dropped:
        for inner in graph.walk():
            inner.checks = {
                condition: entry
                for condition, entry in inner.checks.items()
                if not symbols_of(sizes_in(entry[0])) & dropped
            }


def clone(graph: Graph) -> Graph:
    """A copy that can be rewritten and placed without touching the original. Constants are shared."""
    copy = Graph(is_body=graph.is_body)
    copy.defines, copy.checks = set(graph.defines), dict(graph.checks)
    copy.inputs = [Value(value.type, copy) for value in graph.inputs]
    twin = dict(zip(graph.inputs, copy.inputs))
    for node in graph.nodes:
        param = attrs.evolve(node.param, bodies=tuple(map(clone, node.bodies))) if node.bodies else node.param
        new = Node(param, [twin.get(value, value) for value in node.inputs], node.origins)
        new.outputs, new.defines = tuple(Value(value.type, copy, new) for value in node.outputs), node.defines
        twin.update(zip(node.outputs, new.outputs))
        copy.nodes.append(new)
    copy.result = Node(graph.result.param, [twin.get(value, value) for value in graph.outputs])
    return copy
