"""Reading in one step the sizes that a model computes from data, such as the corners of a crop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import ops
from lite_core.graph import Graph, Node, Rewriter, Value
from lite_core.graph.empty_guards import NEVER_FAIL
from lite_core.graph.uses import detach
from lite_core.sizes import Size

_MOST_ELEMENTS = 64


def read_together(b: Rewriter, reads: Sequence[Node]) -> None:
    """Append one read in place of several."""
    b.origins = reads[0].origins
    parts = [b.cast(b.reshape(read.inputs[0], [len(read.defines)]), np.int64) for read in reads]
    b.apply_all_as((), ops.ReadSizesParam(), b.concat(parts, 0))
    b.graph.nodes[-1].defines = tuple(size for read in reads for size in read.defines)
    for read in reads:
        detach(read)


def _may_run_sooner(node: Node, late: set[Value | Size]) -> bool:
    """Small arithmetic that cannot fail relies on no check, unless it reads along an open axis."""
    if not isinstance(node.param, NEVER_FAIL) or not late.isdisjoint(node.inputs):
        return False
    if (symbols := node.symbols()) and (node.op != "sizes" or not late.isdisjoint(symbols)):
        return False
    return all(value.type.size <= _MOST_ELEMENTS for value in node.outputs)


def _reads_of_computed_data(graph: Graph) -> set[Node]:
    """The others need no kernel: they read an input, or arithmetic on shapes, which runs on the host."""
    data = set(graph.inputs)
    for node in graph.nodes:
        if not data.isdisjoint(node.inputs):
            data.update(node.outputs)
    computed = {value for value in data if value.producer is not None and np.can_cast(value.dtype, np.int64)}
    return {node for node in graph.nodes if node.op == "read_sizes" and node.inputs[0] in computed}


def merge_reads(graph: Graph) -> None:
    """A read joins the one before it, if its operand can be computed by then."""
    if sum(node.op == "read_sizes" for node in graph.nodes) < 2:
        return
    reads, b = _reads_of_computed_data(graph), Rewriter(graph)
    nodes, graph.nodes = graph.nodes, []
    span: dict[Node, bool] = {}  # the nodes since the first read of a group, and whether each can go ahead of it
    late: set[Value | Size] = set()

    def close() -> None:
        if len(group := [node for node in span if node in reads]) < 2:
            graph.nodes += span
        else:
            graph.nodes += [node for node, is_early in span.items() if is_early and node not in reads]
            read_together(b, group)
            graph.nodes += [node for node, is_early in span.items() if not is_early]
        span.clear()
        late.clear()

    for node in nodes:
        if node in reads and node.inputs[0] in late:
            close()
        if not span and node not in reads:
            graph.nodes.append(node)
            continue
        span[node] = node in reads or _may_run_sooner(node, late)
        late.update(node.defines, () if span[node] else node.outputs)
    close()
