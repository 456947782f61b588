"""Computing only the rows that a slice or a gather goes on to read, as a classifier reads one token of its last layer.

The selection moves up through the ops that treat each row by itself, until it meets a value that others need whole.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lite_core import ops
from lite_core.errors import LimitError
from lite_core.graph import Graph, Node, Rewriter, Value
from lite_core.graph.rewrite import prune
from lite_core.graph.uses import Redirector
from lite_core.sizes import Dim, same
from lite_core.sizes.evaluate import evaluate, symbols_of

_PRODUCTS = ("fc", "quantised_fc", "matmul", "attention")
_ALONG_LAST_AXIS = ("fc", "quantised_fc", *ops.LayerNormParam.ops)
_TYPICAL_OPEN_SIZE = 64


class _Rows(NamedTuple):
    """Where a value has the axis that is selected from. A reshape may have merged it with an outer and an inner one."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1


class _Selection(NamedTuple):
    node: Node
    axis: int
    size: Dim
    kept: Dim


_Operands = list[_Rows | None]
"""For each of a node's inputs, the rows that it needs, or None if it needs all."""


def skip(graph: Graph) -> bool:
    """Says whether the graph has changed."""
    b, redirector, changed = Rewriter(graph), Redirector(), False
    pending, graph.nodes = graph.nodes, []
    for node in pending:
        graph.nodes.append(node)
        selection = _selection(node) if node.op in ("slice", "gather") else None
        if selection and (narrowed := _narrowed_nodes(selection)):
            redirector.replace_all_uses(node.output, _rebuild(b, selection, narrowed))
            changed = True
    if changed:
        prune(graph)
    return changed


def _selection(node: Node) -> _Selection | None:
    """The node, if it cuts one axis to half or less."""
    x = node.inputs[0]
    if x.producer is None or len(x.users) > 1:
        return None
    if node.op == "gather":
        axis, kept = node.param.axis % x.rank, node.inputs[1].type.size
    else:
        parts = zip(node.param.starts, node.param.steps, node.param.shape)
        cut = [axis for axis, part in enumerate(parts) if part != (0, 1, x.shape[axis])]
        if len(cut) != 1:
            return None
        axis, kept = cut[0], node.param.shape[cut[0]]
    typical = dict.fromkeys(symbols_of([x.shape[axis]]), _TYPICAL_OPEN_SIZE)
    try:
        pays = symbols_of([kept]) <= set(typical) and 0 < 2 * evaluate(kept, typical) <= evaluate(
            x.shape[axis], typical
        )
    except LimitError:  # the typical sizes are made up, and the model's arithmetic may overflow on them
        return None
    return _Selection(node, axis, x.shape[axis], kept) if pays else None


def _narrowed_nodes(selection: _Selection) -> dict[Node, tuple[_Rows, _Operands]]:
    """The nodes that will compute fewer rows, in order. They start at products, since only those repay the copies."""
    found: dict[Node, tuple[_Rows, _Operands]] = {}
    wanted: defaultdict[Value, list[_Rows]] = defaultdict(list)
    uses = [(selection.node.inputs[0], _Rows(selection.axis))]
    for value, rows in uses:
        wanted[value].append(rows)
        node = value.producer
        if node is None or len(wanted[value]) != len(value.users) or len(set(wanted[value])) > 1:
            continue
        if (
            node.inputs
            and len(node.outputs) == 1
            and node.param.is_pure
            and (operands := _operands(node, rows, selection.size))
        ):
            found[node] = rows, operands
            uses += [(x, own) for x, own in zip(node.inputs, operands) if own and _is_whole(x, own, selection.size)]
    narrowed: dict[Node, tuple[_Rows, _Operands]] = {}
    for node in reversed(found):
        if node.op in _PRODUCTS or any(x.producer in narrowed for x in node.inputs):
            narrowed[node] = found[node]
    return narrowed


def _is_whole(x: Value, rows: _Rows, size: Dim) -> bool:
    """False for an open axis that may broadcast."""
    return same(x.shape[rows.axis], rows.outer * size * rows.inner)


def _operands(node: Node, rows: _Rows, size: Dim) -> _Operands | None:
    """None if the op mixes the rows."""
    param, rank, (x, *others) = node.param, node.output.rank, node.inputs

    def broadcast(operand: Value) -> _Rows | None:
        axis = rows.axis - rank + operand.rank
        return None if axis < 0 or same(operand.shape[axis], 1) else rows._replace(axis=axis)

    if param.is_elementwise:
        return list(map(broadcast, node.inputs))
    if node.op in _ALONG_LAST_AXIS and rows.axis < rank - 1:
        return [rows, *[None] * len(others)]
    if node.op == "attention" and rows.axis == 2:
        return [rows, None, None, *map(broadcast, others[2:])]
    if node.op == "matmul" and rows.axis == rank - 2:
        return [rows._replace(axis=x.rank - (1 if param.transpose_x else 2)), None]
    if isinstance(param, ops.SoftmaxParam) and rows.axis != param.axis % rank:
        return [rows]
    if isinstance(param, ops.ReduceParam) and param.keep_dims and all(rows.axis != a % rank for a in param.axes):
        return [rows]
    if node.op == "transpose":
        return [rows._replace(axis=param.perm[rows.axis])]
    if node.op == "reshape" and (before := _before_reshape(rows, size, x.shape, node.output.shape)):
        return [before]
    return None


def _before_reshape(rows: _Rows, size: Dim, before: Sequence[Dim], after: Sequence[Dim]) -> _Rows | None:
    outer, inner = math.prod(after[: rows.axis]) * rows.outer, rows.inner * math.prod(after[rows.axis + 1 :])
    for axis in range(len(before)):
        leading, trailing = math.prod(before[:axis]), math.prod(before[axis + 1 :])
        if same(leading, 0) or same(trailing, 0):
            return None
        own = _Rows(axis, outer // leading, inner // trailing)
        if same(own.outer * leading, outer) and same(own.inner * trailing, inner):
            return own if same(before[axis], own.outer * size * own.inner) else None
    return None


def _rebuild(b: Rewriter, selection: _Selection, narrowed: dict[Node, tuple[_Rows, _Operands]]) -> Value:
    made: dict[tuple[Value, _Rows], Value] = {}
    for node, (rows, operands) in narrowed.items():
        b.origins = selection.node.origins
        for x, own in zip(node.inputs, operands):
            if own and (x, own) not in made:
                made[x, own] = _selected(b, selection, x, own)
        inputs = [made[x, own] if own else x for x, own in zip(node.inputs, operands)]
        kind = node.output.type.with_shape(
            _with(node.output.shape, rows.axis, rows.outer * selection.kept * rows.inner)
        )
        b.origins = node.origins
        param = ops.ReshapeParam(kind.shape) if node.op == "reshape" else node.param
        made[node.output, rows] = result = b.apply_as(kind, param, *inputs)
    b.origins = selection.node.origins
    return b.reshape(result, selection.node.output.shape)


def _with(shape: Sequence[Dim], axis: int, *sizes: Dim) -> tuple[Dim, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _selected(b: Rewriter, selection: _Selection, x: Value, rows: _Rows) -> Value:
    (node, along, size, kept), (axis, outer, inner) = selection, rows
    whole = b.expand(x, _with(x.shape, axis, outer * size * inner))
    before, after = ([] if same(factor, 1) else [factor] for factor in (outer, inner))
    split = b.reshape(whole, _with(x.shape, axis, *before, size, *after))
    if node.op == "gather":
        part = b.gather(split, node.inputs[1], axis + len(before), wraps=node.param.wraps)
    else:
        part = b.narrow(split, axis + len(before), node.param.starts[along], kept, node.param.steps[along])
    return b.reshape(part, _with(x.shape, axis, outer * kept * inner))
