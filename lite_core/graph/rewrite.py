"""Rewriting a graph in place, one node at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import attrs

from lite_core.errors import PluginError
from lite_core.graph.builder import GraphBuilder
from lite_core.graph.ir import Graph, Node, Origin, Value
from lite_core.graph.nodes import as_tuple
from lite_core.graph.numerics import Sensitivity
from lite_core.graph.uses import Redirector, detach, is_used
from lite_core.ops import Param
from lite_core.ops.windows import Convolution
from lite_core.sizes import Size
from lite_core.sizes.checks import Check
from lite_core.sizes.evaluate import sizes_in, symbols_of
from lite_core.types import TensorType

# Each merge copies its nodes' origins, so a chain of merges would be quadratic without a bound.
_MOST_ORIGINS = 1024
_MOST_USES_BY_ONE = 32  # a value with more uses is taken to be shared, so that its users need not be searched


class Rewriter(GraphBuilder):
    """The builder that a rule is given. Rules look back from a node through `producer`."""

    def __init__(self, graph: Graph, target: str | None = None) -> None:
        super().__init__(graph)
        self.target = target
        self.sensitivity = Sensitivity(graph)

    def owns(self, node: Node) -> bool:
        """Whether this rewrite may change the node."""
        return node.target == self.target and not node.claimed and bool(node.outputs)

    def apply_as(self, result: TensorType, param: Param, *inputs: Value) -> Value:
        """`apply`, for a node that computes again what the graph already did. Its type is not inferred or checked."""
        return self._append(param, inputs, [result])[0]

    def apply_all_as(self, results: Sequence[TensorType], param: Param, *inputs: Value) -> tuple[Value, ...]:
        return self._append(param, inputs, results)

    def hand_over(self, claimed: Node) -> bool:
        """Give the newest node to the plugin that has claimed another. If its kernels refuse, the node is removed."""
        node = self.graph.nodes[-1]
        if self.graph.offer is not None:
            self.graph.offer(node, claimed.guest)
        if node.kernel is None:
            detach(self.graph.nodes.pop())
        return node.kernel is not None

    def producer(self, value: Value, *ops: str, shared: bool = False, claimed: bool = False) -> Node | None:
        """The node that makes `value`, if it is ours and one of `ops` (any, if none are named).

        Unless `shared`, nothing else may use the value, so that absorbing its producer repeats no work.
        With `claimed`, it may be another plugin's, to which the rule must `hand_over` what it makes of it.
        """
        node = value.producer
        if node is None or (ops and node.op not in ops):
            return None
        if not (self.owns(node) or (claimed and node.target == self.target)):
            return None
        uses = len(value.users)
        return node if shared or uses <= 1 or (uses <= _MOST_USES_BY_ONE and len(set(value.users)) == 1) else None


Replacement = Value | Sequence[Value] | None
Rule = Callable[[Rewriter, Node], Replacement]
"""Returns the values that replace a node's outputs, or None to leave it. Nodes that end up unused are dropped."""


def rewrite(graph: Graph, *rules: Rule, target: str | None = None, claimed: bool = False) -> bool:
    """Offer each node to the rules in turn, inputs first, and say whether any applied.

    After placement, give `target`: only its nodes are offered, and new ones are placed on it.
    With `claimed`, so are those that other plugins' kernels have, which must stay with those plugins.
    A rule that is marked with `matching.for_ops` is offered only those ops.
    """
    present = {node.op for node in graph.nodes}
    rules_for: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in present.intersection(getattr(rule, "ops", present)):
            rules_for.setdefault(op, []).append(rule)
    if not rules_for:
        return False
    builder, redirector = Rewriter(graph, target), Redirector()
    pending, graph.nodes = graph.nodes, []
    nodes, changed = graph.nodes, False
    for node in pending:
        if node.op not in rules_for or node.target != target or (node.claimed and not claimed) or not is_used(node):
            nodes.append(node)
            continue
        start, builder.origins = len(nodes), node.origins
        for rule in rules_for[node.op]:
            if (replacement := rule(builder, node)) is not None:
                break
            while len(nodes) > start:  # a rule may give up halfway
                detach(nodes.pop())
        else:
            nodes.append(node)
            continue
        changed = True
        for old, new in zip(node.outputs, as_tuple(replacement), strict=True):
            if old.dtype != new.dtype or len(old.shape or ()) != len(new.shape or ()):
                raise PluginError(f"a pass replaced {old} from {node.label} by {new}")
            redirector.replace_all_uses(old, new)
        removed, sources = _remove(node)
        if len(nodes) > start:
            origins = _merged_origins(removed, sources)
            for added in nodes[start:]:
                added.origins = origins
                if graph.offer is not None and added.kernel is None and is_used(added):
                    graph.offer(added, None)
    if changed:
        prune(graph)
    return changed


def _remove(root: Node) -> tuple[list[Node], list[Node]]:
    """Detach a node and whatever only it used. Returns those nodes, the root first, and the ones that fed them."""
    removed: list[Node] = []
    sources: list[Node] = []
    dead = [root]
    while dead:
        removed.append(node := dead.pop())
        producers = {value.producer: None for value in node.inputs if value.producer is not None}
        detach(node)
        for producer in producers:
            (sources if producer.defines or is_used(producer) else dead).append(producer)
    return removed, sources


def _merged_origins(removed: Sequence[Node], sources: Sequence[Node]) -> tuple[Origin, ...]:
    """The model's operators that only the removed nodes stood for, the earliest first."""
    own = removed[0].origins
    absorbed = [origin for node in reversed(removed) for origin in node.origins] if len(removed) > 1 else own
    merged = dict(zip(map(id, absorbed), absorbed))  # hashing them would be slow
    if len(merged) == len(own):
        return own
    # A transpose that was added after a layer bears the layer's name, which must not spread to the next one.
    surviving = itertools.chain.from_iterable([source.origins for source in sources if is_used(source)])
    # A reshape before a layer bears it too, but the layer's name must stay with the layer.
    of_layers = (origin for node in removed if isinstance(node.param, Convolution) for origin in node.origins)
    for key in set(map(id, surviving)).difference(map(id, own), map(id, of_layers)):
        merged.pop(key, None)
    origins = tuple(merged.values())
    return origins if len(origins) <= _MOST_ORIGINS else (origins[0], *origins[-_MOST_ORIGINS // 2 :])


def _explicit_checks(graph: Graph) -> list[Check]:
    return [check for check in graph.checks.values() if check.is_explicit]


def _has_explicit_checks(node: Node) -> bool:
    """Whether a branch or loop must run for the sake of its checks."""
    return any(_explicit_checks(graph) for body in node.bodies for graph in body.walk())


def prune(graph: Graph) -> None:
    """Drop the nodes that give neither a value nor a size that an output or a `builder.require` needs."""
    has_definitions = any(node.defines for node in graph.nodes)
    needed = symbols_of(sizes_in(tuple(_explicit_checks(graph)))) if has_definitions else set()
    unread = [graph.result]  # kept nodes whose sizes are not yet in `needed`; reading them all would be slow

    def is_needed(sizes: Sequence[Size]) -> bool:
        while unread and needed.isdisjoint(sizes):
            needed.update(unread.pop().symbols())
        return not needed.isdisjoint(sizes)

    dropped: set[Size] = set()
    kept = []
    for node in reversed(graph.nodes):
        if is_used(node) or (node.defines and is_needed(node.defines)) or (node.bodies and _has_explicit_checks(node)):
            kept.append(node)
            unread.append(node)
        elif node.inputs or node.defines:
            dropped.update(node.defines)
            detach(node)
    graph.nodes = kept[::-1]
    if dropped:
        for inner in graph.walk():
            inner.checks = {key: c for key, c in inner.checks.items() if dropped.isdisjoint(symbols_of(sizes_in(c)))}


def working_copy(graph: Graph) -> Graph:
    """A graph to compile. A disposable one is used itself, so that the weights which passes replace are freed."""
    graph.is_consumed = graph.is_disposable
    return graph if graph.is_disposable else clone(graph)


def clone(graph: Graph) -> Graph:
    """A copy that can be rewritten and placed without touching the original. Constants are shared."""
    copy = Graph(is_body=graph.is_body)
    copy.defines, copy.checks = set(graph.defines), dict(graph.checks)
    copy.inputs = [Value(value.type, copy) for value in graph.inputs]
    copy_nodes(graph.nodes, graph.outputs, copy, dict(zip(graph.inputs, copy.inputs)))
    return copy


def copy_nodes(nodes: Sequence[Node], outputs: Sequence[Value], copy: Graph, twin: dict[Value, Value]) -> None:
    """Fill a graph with unplaced copies of the nodes. `twin` has the copy's value for each of their inputs."""
    for node in nodes:
        param = attrs.evolve(node.param, bodies=tuple(map(clone, node.bodies))) if node.bodies else node.param
        new = Node(param, [twin.get(value, value) for value in node.inputs], node.origins)
        new.outputs, new.defines = tuple(Value(value.type, copy, new) for value in node.outputs), node.defines
        twin.update(zip(node.outputs, new.outputs))
        copy.nodes.append(new)
    copy.result = Node(copy.result.param, [twin.get(value, value) for value in outputs])
