"""Turning `present = concat(past, rows)` into a write to a buffer that has spare capacity.

Values that grow alike, such as the keys of all a decoder's layers, share one buffer [members, *shape], so that what a
call does in Python does not depend on their number. With the buffer goes a **length**: an empty tensor [rows, 0], whose
shape carries the number of rows in use through calls, branches and loops as any other size is carried.

Only rows beyond that length are written, so every reader of an older length still sees what it should.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lite_core import ops
from lite_core.compile.growing.editing import redirect, set_inputs, set_outputs, sides_of
from lite_core.graph import Graph, GraphBuilder, Node, Value
from lite_core.graph.uses import detach
from lite_core.sizes import Dim, Size, less, select, symbol
from lite_core.sizes.replacing import Replacer
from lite_core.types import TensorType

_SPARE_ROWS = 16
_MOST_ROW_ELEMENTS = 1 << 14  # of one buffer, which leaves room for 131,072 rows within `limits.elements`

AppendsInPlace = Callable[[np.dtype], bool]
"""Whether the target has the kernels for buffers of this type."""

Pair = tuple[Value, Value]
"""An input of a graph, and the result that takes its place in the next call or step."""


class Group(NamedTuple):
    """The pairs that share a buffer, by position, and the axis along which each grows."""

    members: list[int]
    axis: int


def growing_axis(past: Value, present: Value) -> int | None:
    """The axis along which `present` is `past` with rows appended. After a branch, one side of it must append."""
    node = present.producer
    if node is None or not isinstance(past.type, TensorType) or not isinstance(present.type, TensorType):
        return None
    if node.op == "concat" and node.inputs[0] is past:
        axis = node.param.axis % past.rank
        return axis if isinstance(past.shape[axis], Size) else None
    if node.op != "if" or any(side.always_fails for side in node.bodies):
        return None
    inner = [_inside(side, operands, past, node.outputs.index(present)) for side, operands in sides_of(node)]
    axes = {growing_axis(before, after) for before, after in inner if before is not None} - {None}
    return axes.pop() if len(axes) == 1 else None


def _inside(side: Graph, operands: Sequence[Value], past: Value | None, position: int) -> tuple[Value | None, Value]:
    return next((inner for inner, outer in zip(side.inputs, operands) if outer is past), None), side.outputs[position]


def _growth(past: Value | None, present: Value, replaced: Replacer) -> Hashable:
    """What the members of a group must have in common: how their results are made, and their shapes."""
    node = present.producer
    if past is None or growing_axis(past, present) is None:
        return present is past, replaced(present.type)
    assert node is not None
    if node.op == "concat":
        return node.op, replaced(present.type)
    position = node.outputs.index(present)
    return node, *(_growth(*_inside(side, operands, past, position), replaced) for side, operands in sides_of(node))


def find_groups(graph: Graph, pairs: Sequence[Pair], *, trusts_names: bool) -> tuple[list[Group], dict[Size, Dim]]:
    """The pairs that grow, and the symbols to replace so that the members of each group have one type.

    An exporter gives the lengths of all caches one name, but a reader need not have trusted that.
    """
    uses = Counter(size for value in graph.inputs for size in value.shape or ())
    names: dict[Dim, str] = {
        size: size.name for size, count in uses.items() if trusts_names and isinstance(size, Size) and count == 1
    }
    presents = Counter(present for _, present in pairs)
    alike: dict[Hashable, list[int]] = defaultdict(list)
    axes = {}
    for i, (past, present) in enumerate(pairs):
        if presents[present] == 1 and (axis := growing_axis(past, present)) is not None:
            alike[past.dtype, axis, *(names.get(size, size) for size in past.shape)].append(i)
            axes[i] = axis
    groups = []
    for members in alike.values():
        row = math.prod(size for size in pairs[members[0]][0].shape if isinstance(size, int))
        most = max(1, _MOST_ROW_ELEMENTS // max(row, 1))
        groups += [members[first : first + most] for first in range(0, len(members), most)]
    while True:  # members that turn out to grow differently keep their own symbols, which may part others
        shapes = [(pairs[i][0].shape, pairs[members[0]][0].shape) for members in groups for i in members]
        replacements = {own: led for both in shapes for own, led in zip(*both) if isinstance(own, Size) and own != led}
        replaced, parts = Replacer(replacements), defaultdict(list)
        for members in groups:
            for i in members:
                parts[members[0], _growth(*pairs[i], replaced)].append(i)
        if len(parts) == len(groups):
            return [Group(members, axes[members[0]]) for members in groups], replacements
        groups = list(parts.values())


def sizes_defined_by(branch: Node, result: Value, like: Value) -> dict[Size, Dim]:
    """Each axis of a result that only the branch can tell, with that of another value."""
    return {
        own: other for own, other in zip(result.shape, like.shape) if isinstance(own, Size) and own in branch.defines
    }


def capacity_for(rows: Dim) -> Dim:
    return rows + rows // 4 + _SPARE_ROWS


def buffer_type(member: TensorType, count: int, axis: int, capacity: Dim) -> TensorType:
    return member.with_shape((count, *member.shape[:axis], capacity, *member.shape[axis + 1 :]))


def length_type(rows: Dim) -> TensorType:
    return TensorType(np.bool_, (rows, 0))


def length_of(b: GraphBuilder, rows: Dim) -> Value:
    return b.full((rows, 0), False, np.bool_)


def member_of(b: GraphBuilder, buffer: Value, index: int, axis: int, rows: Dim) -> Value:
    shape = buffer_type(buffer.type.with_shape(buffer.shape[1:]), 1, axis, rows).shape
    part = b.apply(ops.SliceParam((index, *[0] * (buffer.rank - 1)), [1] * buffer.rank, shape), buffer)
    return b.reshape(part, shape[1:])


class Appender:
    """Rewrites a graph to keep one group in a buffer."""

    def __init__(self, axis: int, rows: Dim) -> None:
        self._axis, self._rows = axis, rows
        self.replacements: dict[Size, Dim] = {}
        """Symbols that a branch had for each member's result, and that now are one."""

    def rewrite(
        self, graph: Graph, buffer: Value, pasts: Sequence[Value | None], presents: Sequence[Value]
    ) -> tuple[Value, Value]:
        """Returns the buffer with the presents in it, and its length. Afterwards nothing uses the pasts."""
        b, first = GraphBuilder(graph), presents[0].producer
        appends = pasts[0] is not None and growing_axis(pasts[0], presents[0]) is not None
        makers = {present.producer: i for i, present in enumerate(presents)} if appends else {}
        is_unchanged, rows = list(pasts) == list(presents), presents[0].shape[self._axis]
        nodes, graph.nodes = graph.nodes, []
        members = {}
        for i, past in enumerate(pasts):
            if past is not None:
                b.origins = past.users[0].origins if past.users else ()
                members[past] = member_of(b, buffer, i, self._axis, self._rows)
        for node in nodes:
            b.origins = node.origins
            if node not in makers:
                graph.nodes.append(node)
            elif node.op == "if":
                buffer, rows = self._through_branch(b, node, buffer, pasts, presents)
            else:
                buffer = self._append(b, node, buffer, makers[node])
        if not appends and not is_unchanged:  # a buffer with no spare rows, which the next append therefore copies
            b.origins = first.origins if first else ()
            buffer = b.stack(presents, 0)
        for past, member in members.items():
            redirect(past, member)
        return buffer, length_of(b, rows)

    def _append(self, b: GraphBuilder, concat: Node, buffer: Value, index: int) -> Value:
        axis, rows = self._axis, concat.output.shape[self._axis]
        if buffer.producer is None:
            room = buffer.shape[1 + axis]
            capacity = select(less(room, rows), capacity_for(rows), room)
            buffer = b.apply(ops.ReserveParam(1 + axis, self._rows, capacity), buffer)
        starts: list[Dim] = [index, *[0] * concat.output.rank]
        starts[1 + axis] = self._rows
        for part in concat.inputs[1:]:
            buffer = b.apply(ops.WriteSliceParam(starts, in_place=True), buffer, b.unsqueeze(part, [0]))
            starts[1 + axis] += part.shape[axis]
        redirect(concat.output, b.reshape(member_of(b, buffer, index, axis, rows), concat.output.shape))
        detach(concat)
        return buffer

    def _through_branch(
        self, b: GraphBuilder, branch: Node, buffer: Value, pasts: Sequence[Value | None], presents: Sequence[Value]
    ) -> tuple[Value, Dim]:
        positions, captured = [branch.outputs.index(present) for present in presents], []
        for side, operands in sides_of(branch):
            inner = [_inside(side, operands, past, position) for past, position in zip(pasts, positions)]
            olds, own = [old for old, _ in inner], Value(buffer.type, side)
            results = self.rewrite(side, own, olds, [new for _, new in inner])
            set_inputs(side.result, [*(y for i, y in enumerate(side.outputs) if i not in positions), *results])
            kept = [(x, operand) for x, operand in zip(side.inputs, operands) if x not in olds]
            side.inputs = [*(x for x, _ in kept), own]
            captured += [*(operand for _, operand in kept), buffer]
        set_inputs(branch, [branch.inputs[0], *captured])

        leader, capacity = presents[0], symbol("capacity")
        for present in presents[1:]:
            self.replacements |= sizes_defined_by(branch, present, leader)
        rows = leader.shape[self._axis]
        buffer = Value(buffer_type(leader.type, len(presents), self._axis, capacity), b.graph)
        set_outputs(
            branch, [*(y for y in branch.outputs if y not in presents), buffer, Value(length_type(rows), b.graph)]
        )
        branch.defines += (capacity,)
        b.graph.nodes.append(branch)
        for i, present in enumerate(presents):
            redirect(present, member_of(b, buffer, i, self._axis, rows))
        return buffer, rows
