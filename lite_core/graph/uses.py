"""Keeping each value's list of users up to date, in constant time for each use."""

from __future__ import annotations

from collections import defaultdict

from lite_core.graph.ir import Node, Value

_LONGEST_SEARCH = 32


class _IndexedUsers(list[Node]):
    """The users of a value that has many. `remove` needs no search, and may change their order."""

    def __init__(self, users: list[Node]) -> None:
        super().__init__(users)
        self._positions: defaultdict[Node, set[int]] = defaultdict(set)
        self._indexed = 0

    def remove(self, node: Node) -> None:
        for position in range(self._indexed, len(self)):
            self._positions[self[position]].add(position)
        gap, last = self._positions[node].pop(), self.pop()
        self._indexed = len(self)
        if gap < len(self):
            self[gap] = last
            self._positions[last] ^= {gap, len(self)}


def _remove_use(value: Value, node: Node) -> None:
    if len(value.users) > _LONGEST_SEARCH and type(value.users) is list:
        value.users = _IndexedUsers(value.users)
    value.users.remove(node)


def is_used(node: Node) -> bool:
    for value in node.outputs:  # noqa: SIM110 - a generator costs thrice as much, for every node of every pass
        if value.users:
            return True
    return False


def set_input(node: Node, position: int, value: Value) -> None:
    if not node.inputs[position].is_constant:
        _remove_use(node.inputs[position], node)
    if not value.is_constant:
        value.users.append(node)
    node.inputs[position] = value


def detach(node: Node) -> None:
    """Cut a node off from its values, so that it and the weights that only it read are freed at once."""
    for value in node.inputs:
        if not value.is_constant:
            _remove_use(value, node)
    node.inputs = []
    for value in node.outputs:
        value.producer = None


class Redirector:
    """Replaces values during one pass, in which nothing else changes the inputs of an existing node."""

    def __init__(self) -> None:
        self._positions: dict[Node, defaultdict[Value, list[int]]] = {}  # only for nodes with many inputs

    def replace_all_uses(self, old: Value, new: Value) -> None:
        for user in old.users:
            if len(user.inputs) <= _LONGEST_SEARCH:
                user.inputs[user.inputs.index(old)] = new
                continue
            if (positions := self._positions.get(user)) is None:
                positions = self._positions[user] = defaultdict(list)
                for position, value in enumerate(user.inputs):
                    positions[value].append(position)
            position = positions[old].pop()
            user.inputs[position] = new
            positions[new].append(position)
        if not new.is_constant:
            new.users += old.users
        old.users = []
