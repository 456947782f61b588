"""Rules for the ops with which models select rows."""

from __future__ import annotations

import math

from lite_core import ops
from lite_core.graph import Node, Rewriter, Value
from lite_core.graph.matching import for_ops
from lite_core.ops import resolve_axis
from lite_core.ops.sizes import ReadCountParam
from lite_core.sizes import same


@for_ops("where_index")
def nonzero_with_a_bound(b: Rewriter, node: Node) -> Value:
    """The number of rows keeps its symbol, which is now read from the count."""
    [x], [found] = node.inputs, node.defines
    mask = b.reshape(b.cast(x, bool), [x.type.size])
    positions, count = b.apply_all(ops.BoundedNonzeroParam(x.type.size), mask)
    b.apply_all_as((), ReadCountParam(x.type.size), count)
    b.graph.nodes[-1].defines = (found,)
    rest, columns = b.reshape(b.narrow(positions, 0, 0, found), (found, 1)), []
    for size in reversed(x.shape[1:]):
        columns.append(b.binary("elementwise_mod", rest, size))
        rest = b.binary("elementwise_floordiv", rest, size)
    return b.concat([rest, *reversed(columns)], 1) if x.rank else b.narrow(rest, 1, 0, 0)


@for_ops("gather_nd")
def rows_by_coordinates(b: Rewriter, node: Node) -> Value | None:
    """One coordinate for each row makes a plain gather."""
    x, index = node.inputs
    return None if node.param.batch_dims or index.shape[-1] != 1 else b.gather(x, b.squeeze(index, [-1]))


@for_ops("put_along_axis")
def scatter_of_rows(b: Rewriter, node: Node) -> Value | None:
    """PyTorch scatters whole rows with an index that is expanded to every element."""
    x, index, updates = node.inputs
    expand = b.producer(index, "expand", shared=True)
    if expand is None or resolve_axis(node.param.axis, x.rank) != 0 or index.shape[1:] != x.shape[1:]:
        return None
    rows, count = expand.inputs[0], index.shape[0]
    if rows.shape != (count, *[1] * (x.rank - 1)):
        return None
    return b.apply(ops.ScatterNdParam(node.param.reduction), x, b.reshape(rows, (count, 1)), updates)


@for_ops("slice")
def part_of_a_concat(b: Rewriter, node: Node) -> Value | None:
    """A slice that takes back exactly one part, such as the boxes' column of an NMS."""
    concat = b.producer(node.inputs[0], "concat", shared=True)
    if concat is None or set(node.param.steps) != {1}:
        return None
    axis, start = concat.param.axis, 0
    for part in concat.inputs:
        if part.shape == node.output.shape and same(start, node.param.starts[axis]):
            return part if sum(not same(n, 0) for n in node.param.starts) == (start != 0) else None
        start += part.shape[axis]
    return None


@for_ops("gather")
def gather_of_a_gather(b: Rewriter, node: Node) -> Value | None:
    """Of x[i][j], only the rows i[j] need be moved. An op must have found `i`, so that none of it is out of range."""
    inner = b.producer(node.inputs[0], "gather")
    if inner is None or node.param.axis != 0 or inner.param.axis != 0 or inner.inputs[1].rank != 1:
        return None
    x, first = inner.inputs
    source = first.producer
    if source is None or source.op != "bounded_nonzero" or not same(source.inputs[0].shape[0], x.shape[0]):
        return None
    return b.gather(x, b.apply(node.param, first, node.inputs[1])) if math.prod(x.shape[1:]) != 1 else None
