"""Small questions that rules ask of nodes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from lite_core.graph.ir import Node, Value

__all__ = ["constant_operand", "operand_orders"]

_COMMUTATIVE = ("elementwise_add", "elementwise_mul", "elementwise_max", "elementwise_min")


def operand_orders(node: Node) -> list[tuple[Value, Value]]:
    """A binary node's operands, and the other way round too if that means the same."""
    x, y = node.inputs
    return [(x, y), (y, x)] if node.op in _COMMUTATIVE else [(x, y)]


def constant_operand(node: Node) -> tuple[Value, Value] | None:
    """(x, c) if the binary node is `x op c` for a constant c."""
    return next(((x, y) for x, y in operand_orders(node) if y.is_constant and not x.is_constant), None)


def feeds_only(value: Value, op: str, through: Collection[str]) -> bool:
    """Whether every use of the value is by `op`, directly or by way of the ops in `through`."""
    values = [value]
    for user in (user for passed in values for user in passed.users if user.op != op):
        if user.op not in through:
            return False
        values.append(user.output)
    return True


def uniform(value: Value) -> Any:
    """The one value that all of a constant's elements have, else None."""
    array = value.constant
    if array is None or array.size == 0:
        return None
    first = array.flat[0]
    return first.item() if array.flat[-1] == first and (array == first).all() else None
