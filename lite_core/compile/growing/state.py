"""Preparing a model's graph for a session, which feeds some outputs back as the next call's inputs."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lite_core.compile.growing.buffers import (
    Appender,
    AppendsInPlace,
    buffer_type,
    find_groups,
    length_type,
    sizes_defined_by,
)
from lite_core.compile.growing.editing import replace_symbols, set_inputs, sides_of
from lite_core.errors import ModelError
from lite_core.graph import Graph, Model, Signature, Value
from lite_core.graph.rewrite import prune
from lite_core.graph.type_merging import members_of
from lite_core.graph.uses import set_input
from lite_core.sizes import Dim, Size, equal, symbol
from lite_core.sizes.replacing import Replacer
from lite_core.types import TensorType

_VIEWS = ("cast", "reshape", "transpose", "slice", "gather")

Axis = tuple[str, int]
"""An input's name, and one of its axes."""


class StateLayout(NamedTuple):
    """The last of a graph's inputs and of its outputs: dense tensors, then a buffer and a length for each group."""

    dense: tuple[str, ...] = ()
    groups: tuple[tuple[tuple[str, ...], int], ...] = ()
    """The names of each buffer's members, and the axis along which they grow."""

    @property
    def tensors(self) -> int:
        return len(self.dense) + 2 * len(self.groups)

    def can_hold(self, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        """Whether the members of each group have one shape."""
        return all(len({shapes[name] for name in names}) == 1 for names, _ in self.groups)


def _by_name(ports: Sequence[Signature], values: Sequence[Value]) -> dict[str, int]:
    """Each port's position among the values, where it is followed by its LoD."""
    starts = itertools.accumulate((1 + port.lod_level for port in ports), initial=0)
    return {port.name: start for port, start in zip(ports, starts) if start < len(values)}


def move_state_last(
    model: Model, graph: Graph, pairs: Mapping[str, str], appends_in_place: AppendsInPlace, *, trusts_names: bool
) -> StateLayout:
    """Rewrite `graph`, a working copy of the model's, to take and give the state as the returned layout says."""
    inputs, outputs = _by_name(model.inputs, graph.inputs), _by_name(model.outputs, graph.outputs)
    pasts = {name: graph.inputs[inputs[name]] for name in pairs}
    for name, past in pasts.items():
        present = graph.outputs[outputs[pairs[name]]]
        if any(member.dtype != past.dtype for member in members_of(present.type)):
            raise ModelError(
                f'output "{pairs[name]}" is {present.type}, so it cannot feed "{name}", which is {past.type}'
            )
        _keep_where_left_empty(past, present)

    def present_of(name: str) -> Value:
        return graph.outputs[outputs[pairs[name]]]

    names = [name for name, past in pasts.items() if appends_in_place(past.dtype)]
    groups, replacements = find_groups(
        graph, [(pasts[name], present_of(name)) for name in names], trusts_names=trusts_names
    )
    replace_symbols(graph, replacements)
    buffers: list[Value] = []
    results: list[Value] = []
    layout = []
    for positions, axis in groups:
        members = tuple(names[i] for i in positions)
        kind, capacity = pasts[members[0]].type, symbol("capacity")
        buffers += (
            Value(own, graph)
            for own in (buffer_type(kind, len(members), axis, capacity), length_type(kind.shape[axis]))
        )
        graph.defines.add(capacity)
        appender = Appender(axis, kind.shape[axis])
        results += appender.rewrite(graph, buffers[-2], [pasts[name] for name in members], [*map(present_of, members)])
        replace_symbols(graph, appender.replacements)
        layout.append((members, axis))
    in_buffers = {name for members, _ in layout for name in members}
    dense = tuple(name for name in pairs if name not in in_buffers)
    state_inputs, state_outputs = set(pasts.values()), {outputs[name] for name in pairs.values()}
    graph.inputs = [*(x for x in graph.inputs if x not in state_inputs), *(pasts[name] for name in dense), *buffers]
    others = [y for i, y in enumerate(graph.outputs) if i not in state_outputs]
    set_inputs(graph.result, [*others, *map(present_of, dense), *results])
    prune(graph)
    return StateLayout(dense, tuple(layout))


def _keep_where_left_empty(past: Value, present: Value) -> None:
    """A merged decoder's side that only reads a cache gives an empty constant for it, which means "as it was".

    Its other side makes the cache afresh. Where both sides read a state, an empty result means what it says.
    """
    branch = present.producer
    if branch is None or branch.op != "if" or len(present.users) > 1 or not isinstance(present.type, TensorType):
        return
    position = branch.outputs.index(present)
    if Replacer(sizes_defined_by(branch, present, past))(present.type) != past.type:
        return
    readers = [(side, side.inputs[operands.index(past)]) for side, operands in sides_of(branch) if past in operands]
    if len(readers) == 1 and not readers[0][0].always_fails:
        [(side, cache)] = readers
        if (result := side.outputs[position]).is_constant and result.type.size == 0:
            set_input(side.result, position, cache)


def first_shapes(model: Model, pairs: Mapping[str, str]) -> dict[str, tuple[int | Axis, ...]]:
    """For each state whose rank is declared, its axes in a session's first call: numbers, or those of other inputs.

    An open axis that the model joins rows to starts empty. One that it ties to another input follows that. Of the
    rest, the first is taken for the batch unless there is one already, and any others are empty.
    """
    graph, others = model.graph, [port for port in model.inputs if port.name not in pairs]
    values = {name: graph.inputs[i] for name, i in _by_name(model.inputs, graph.inputs).items()}
    results = {name: graph.outputs[i] for name, i in _by_name(model.outputs, graph.outputs).items()}
    axes = [(port, axis) for port in reversed(others) for axis in range(len(port.shape))]
    by_name = {port.shape[axis]: (port.name, axis) for port, axis in axes if port.shape[axis] != "?"}
    by_size = {values[port.name].shape[axis]: (port.name, axis) for port, axis in axes if port.name in values}
    ties = _ties(graph)
    batch: int | Axis = next(((port.name, 0) for port in others if port.shape or not port.has_rank), 1)

    def tied_to(port: Signature, axis: int) -> Axis | None:
        if port.shape[axis] in by_name or port.name not in values:
            return by_name.get(port.shape[axis])
        later = results[pairs[port.name]].shape or ()
        sizes = [values[port.name].shape[axis], *later[axis : axis + 1]]
        for size in sizes:
            if isinstance(size, Size) and size in by_size:
                return by_size[size]
            sizes += ties.get(size, set()).difference(sizes)
        return None

    shapes = {}
    for port in model.inputs:
        if port.name in pairs and port.has_rank:
            joined = set(_joined_axes(values[port.name])) if port.name in values else set()
            open_axes = [i for i, size in enumerate(port.shape) if isinstance(size, str) and i not in joined]
            found: dict[int, int | Axis] = {i: tied for i in open_axes if (tied := tied_to(port, i))}
            found = found or dict.fromkeys(open_axes[:1], batch)
            shapes[port.name] = tuple(n if isinstance(n, int) else found.get(i, 0) for i, n in enumerate(port.shape))
    return shapes


def _ties(model_graph: Graph) -> dict[Dim, set[Dim]]:
    """For each size, those that some op wants it to equal or to broadcast with."""
    ties: dict[Dim, set[Dim]] = defaultdict(set)
    conditions = [
        condition for graph in model_graph.walk() for condition in graph.checks if isinstance(condition, Size)
    ]
    for condition in conditions:
        conditions += condition.operands if condition.kind == "max" else ()
        pair = condition.operands[0].operands if condition.kind == "zero" else ()
        if len(pair) == 2 and condition in (equal(*pair), equal(*pair[::-1])):
            for size in pair:
                ties[size].update(pair)
    return ties


def _joined_axes(state: Value) -> Iterator[int]:
    """The open axes of an input along which it, or a part or another view of it, is concatenated with something."""
    values = [state]
    for value in values:
        for user in dict.fromkeys(value.users):
            if user.op == "concat":
                size = value.shape[user.param.axis]
                yield from (axis for axis, own in enumerate(state.shape) if own is size)
            elif user.op in _VIEWS and user.inputs[0] is value:
                values.append(user.output)
            elif user.op == "if":
                values += (x for side, given in sides_of(user) for x, y in zip(side.inputs, given) if y is value)
