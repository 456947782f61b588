"""Loop-carried values that each step appends to, which would otherwise be copied whole at every step."""

from __future__ import annotations

import attrs

from lite_core.compile.growing.buffers import (
    Appender,
    AppendsInPlace,
    Pair,
    buffer_type,
    length_of,
    length_type,
    member_of,
)
from lite_core.compile.growing.editing import redirect, replace_symbols, set_inputs, set_outputs
from lite_core.graph import Graph, GraphBuilder, Node, Value
from lite_core.graph.rewrite import prune
from lite_core.graph.uses import detach
from lite_core.sizes import Dim, Size, symbol
from lite_core.sizes.evaluate import sizes_in, symbols_of
from lite_core.sizes.replacing import Replacer
from lite_core.types import TensorType

# Any other reader would get a dense copy of the whole value, so that nothing was gained.
_READ_IN_PLACE = ("result", "slice", "reshape", "transpose", "expand", "attention")


def append_in_loops(graph: Graph, appends_in_place: AppendsInPlace) -> None:
    """Rewrite the loops of this graph, but not those of the graphs nested in it."""
    if not any(node.op == "while" for node in graph.nodes):
        return
    b, replacements = GraphBuilder(graph), dict[Size, Dim]()
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if node.op != "while":
            graph.nodes.append(node)
            continue
        b.origins, loop = node.origins, _Loop(node, graph)
        scanned = [loop.scan(past) for past, present in loop.pairs() if _is_only_collected(node, past, present)]
        buffered = loop.keep_in_buffers(b, appends_in_place)
        graph.nodes.append(node)
        for initial, final, rows, axis in scanned:
            stacked = b.transpose(rows, (*range(1, axis + 1), 0, *range(axis + 1, rows.rank)))
            shape = (*rows.shape[1 : axis + 1], rows.shape[0] * rows.shape[axis + 1], *rows.shape[axis + 2 :])
            joined = b.concat([initial, b.reshape(stacked, shape)], axis)
            replacements[_symbol_on(final, axis)] = Replacer(replacements)(joined.shape[axis])
            redirect(final, joined)
        for final, buffer, axis in buffered:
            redirect(final, member_of(b, buffer, 0, axis, final.shape[axis]))
        if scanned or buffered:
            prune(node.bodies[0])
    replace_symbols(graph, replacements)


def _symbol_on(value: Value, axis: int) -> Size:
    size = value.shape[axis]
    assert isinstance(size, Size)
    return size


def _appending_axis(loop: Node, past: Value, present: Value) -> int | None:
    """The axis along which each step appends, if no other axis changes."""
    concat = present.producer
    if concat is None or concat.op != "concat" or concat.inputs[0] is not past:
        return None
    varying = [axis for axis, size in enumerate(past.shape) if size in loop.bodies[0].defines]
    return varying[0] if varying == [concat.param.axis % past.rank] else None


def _is_only_collected(loop: Node, past: Value, present: Value) -> bool:
    """Whether each step appends rows of one shape, and nothing in the body looks at the value or at its length."""
    axis, body, concat = _appending_axis(loop, past, present), loop.bodies[0], present.producer
    if axis is None or concat is None or len(concat.inputs) != 2 or len(past.users) + len(present.users) != 2:
        return False
    if symbols_of(concat.inputs[1].shape) & body.own_symbols():
        return False
    users = (node for node in body.nodes if node is not concat and past.shape[axis] in node.symbols())
    return not any(users) and past.shape[axis] not in symbols_of(sizes_in(tuple(body.checks.values())))


class _Loop:
    """Takes carried values out of a `while` node and its body, and adds others."""

    def __init__(self, node: Node, graph: Graph) -> None:
        self._node, self._body, self._graph = node, node.bodies[0], graph

    @property
    def _count(self) -> int:
        return len(self._node.outputs) - self._node.param.scan_outputs

    def pairs(self) -> list[Pair]:
        return list(zip(self._body.inputs[1:], self._body.outputs[1 : 1 + self._count]))

    def scan(self, past: Value) -> tuple[Value, Value, Value, int]:
        """Make its rows a scan output. Returns its first and last values, the stacked rows, and their axis."""
        node, body = self._node, self._body
        concat = past.users[0]
        rows, axis = concat.inputs[1], concat.param.axis % past.rank
        initial, final = self._remove(past)
        detach(concat)
        body.defines.remove(_symbol_on(past, axis))
        set_inputs(body.result, [*body.outputs, rows])
        stacked = Value(rows.type.with_shape((steps := symbol("steps"), *rows.shape)), final.graph)
        set_outputs(node, [*node.outputs, stacked])
        node.param = attrs.evolve(node.param, scan_outputs=node.param.scan_outputs + 1)
        node.defines += (steps,)
        return initial, final, stacked, axis

    def keep_in_buffers(self, b: GraphBuilder, appends_in_place: AppendsInPlace) -> list[tuple[Value, Value, int]]:
        """Returns the last of each value that it changes, with the buffer that now holds it and its axis."""
        node, body, members = self._node, self._body, []
        for past, _ in self.pairs():  # they may start with different lengths, so each has a buffer of its own
            present = body.outputs[body.inputs.index(past)]
            if (axis := _appending_axis(node, past, present)) is None or not appends_in_place(past.dtype):
                continue
            if all(user.op in _READ_IN_PLACE or user is present.producer for user in (*past.users, *present.users)):
                kind, rows = buffer_type(past.type, 1, axis, capacity := symbol("capacity")), past.shape[axis]
                buffer = Value(kind, body)
                results = Appender(axis, rows).rewrite(body, buffer, [past], [present])
                initial, final = self._remove(past)
                body.defines.add(capacity)
                node.defines += (last_capacity := symbol("capacity"),)
                last = buffer_type(final.type, 1, axis, last_capacity)
                whole = self._add(b.unsqueeze(initial, [0]), buffer, results[0], last)
                length = Value(length_type(rows), body)
                self._add(length_of(b, initial.shape[axis]), length, results[1], length_type(final.shape[axis]))
                members.append((final, whole, axis))
        return members

    def _remove(self, past: Value) -> tuple[Value, Value]:
        node, body = self._node, self._body
        i = body.inputs.index(past) - 1
        initial, final = node.inputs[2 + i], node.outputs[i]
        del body.inputs[1 + i]
        set_inputs(body.result, body.outputs[: 1 + i] + body.outputs[2 + i :])
        set_inputs(node, node.inputs[: 2 + i] + node.inputs[3 + i :])
        set_outputs(node, node.outputs[:i] + node.outputs[1 + i :])
        return initial, final

    def _add(self, initial: Value, before: Value, after: Value, kind: TensorType) -> Value:
        node, body, i = self._node, self._body, self._count
        final = Value(kind, self._graph)
        body.inputs.insert(1 + i, before)
        set_inputs(body.result, [*body.outputs[: 1 + i], after, *body.outputs[1 + i :]])
        set_inputs(node, [*node.inputs[: 2 + i], initial, *node.inputs[2 + i :]])
        set_outputs(node, [*node.outputs[:i], final, *node.outputs[i:]])
        return final
