"""Small questions that rules ask of nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TypeVar

from lite_core.graph.ir import Node, Value

__all__ = ["constant_operand", "for_ops", "operand_orders"]

_COMMUTATIVE = ("elementwise_add", "elementwise_mul", "elementwise_max", "elementwise_min")

_Rule = TypeVar("_Rule")


def for_ops(*ops: str) -> Callable[[_Rule], _Rule]:
    """Decorates a rule, or a class of rules, so that `rewrite` offers it only the nodes of these ops."""

    def decorate(rule: _Rule) -> _Rule:
        setattr(rule, "ops", frozenset(ops))  # noqa: B010 - a function's type has no such attribute
        return rule

    return decorate


def operand_orders(node: Node) -> list[tuple[Value, Value]]:
    """A binary node's operands, and the other way round too if that means the same."""
    x, y = node.inputs
    return [(x, y), (y, x)] if node.op in _COMMUTATIVE else [(x, y)]


def constant_operand(node: Node) -> tuple[Value, Value] | None:
    """(x, c) if the binary node is `x op c` for a constant c."""
    x, y = node.inputs
    if x.is_constant == y.is_constant:
        return None
    return (x, y) if y.is_constant else (y, x) if node.op in _COMMUTATIVE else None


def feeds_only(value: Value, op: str, through: Collection[str]) -> bool:
    """Whether every use of the value is by `op`, directly or by way of the ops in `through`."""
    values = [value]
    for user in (user for passed in values for user in passed.users if user.op != op):
        if user.op not in through:
            return False
        values.append(user.output)
    return True


def uniform(value: Value) -> float | None:
    """The one value that all of a constant's elements have, else None."""
    array = value.constant
    if array is None or array.size == 0:
        return None
    first = array.item(0)
    return first if array.item(-1) == first and (array.size == 1 or (array == first).all()) else None
