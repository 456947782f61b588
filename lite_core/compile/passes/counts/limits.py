"""Stopping a suppression early where only its first results are used, as in `nms(boxes, scores)[:100]`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

import attrs

from lite_core.compile.passes.counts.bounds import Counts
from lite_core.compile.passes.counts.deferral import guarded_symbols
from lite_core.compile.passes.counts.padding import is_local
from lite_core.graph import Graph, Node, Value
from lite_core.ops import SliceParam
from lite_core.ops.sizes import ReadCountParam
from lite_core.sizes import Size, less, minimum
from lite_core.sizes.checks import Check
from lite_core.sizes.evaluate import operands_first, sizes_in


def _most_seen(count: Size, root: Size) -> float:
    """The value above which `count` makes no difference to a size, as far as a `min` with a number shows."""
    seen: dict[Size, float] = {count: math.inf}
    for size in operands_first([root], seen, {}):
        cap = min(size.numbers, default=math.inf) if size.kind == "min" else math.inf
        seen[size] = max((cap if part is count else seen[part] for part in size.operands), default=0)
    return seen[root]


def _sizes_of(node: Node) -> set[Size]:
    sizes = set(sizes_in((node.param, *(value.type for value in (*node.inputs, *node.outputs)))))
    for body in node.bodies:
        sizes.update(sizes_in(tuple(body.checks.values())), *map(_sizes_of, body.nodes))
    return sizes


def _most_needed(count: Size, read: Node, users: Iterable[Node]) -> float:
    counts = Counts()
    counts.add(count, read.param.bound, read.inputs[0])
    most = 0.0
    for node in users:
        seen = {_most_seen(count, size) for size in _sizes_of(node)}
        if math.inf in seen and not _is_by_rows(node, counts):
            return math.inf
        most = max([most, *(seen - {math.inf})])
    return most


def _is_by_rows(node: Node, counts: Counts) -> bool:
    return bool(node.outputs) and not node.param.is_control and is_local(node, counts)


def _is_only_cut(positions: Value, count: Size) -> bool:
    """Whether nothing reads the positions but a slice to their count."""
    return [user.param for user in positions.users] == [SliceParam((0, 0, 0), (1, 1, 1), (1, 1, count))]


def limit_suppressions(graph: Graph) -> None:
    """Ops that work row by row do not care if the rows that will be dropped are missing, so no type changes."""
    reads = [node for node in graph.nodes if isinstance(node.param, ReadCountParam)]
    reads = [read for read in reads if (source := read.inputs[0].producer) and source.op == "greedy_nms"]
    users: dict[Size, list[Node]] = defaultdict(list)
    for node in (*graph.nodes, graph.result) if reads else ():
        for size in node.symbols():
            users[size].append(node)
    guarded = guarded_symbols(graph)
    for read in reads:
        [count], nms = read.defines, read.inputs[0].producer
        assert nms is not None
        positions, tensor = nms.outputs
        if count in guarded or len(tensor.users) > 1 or not _is_only_cut(positions, count):
            continue
        if 0 < (most := _most_needed(count, read, users[count])) < math.inf:
            bound = minimum(nms.param.bound, int(most))
            nms.param, read.param = attrs.evolve(nms.param, bound=bound), ReadCountParam(bound)
            positions.type = positions.type.with_shape((*positions.shape[:-1], bound))
            fits = less(count, bound + 1)  # it always does, but a warm-up makes counts up
            graph.checks[fits] = Check(fits, "{} boxes exceed their bound of {}", (count, bound))
