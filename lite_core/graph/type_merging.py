"""The type of a value that may come from either side of a branch, or from any step of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from lite_core.sizes import Size
from lite_core.sizes.evaluate import symbols_of
from lite_core.types import ArrayType, PartialType, TensorType, UnionType, ValueType, common_axes

Member = PartialType | ArrayType
Members = tuple[Member, ...]


def merge_types(kinds: Iterable[ValueType], hidden: set[Size]) -> Members:
    """The narrowest type that covers all of `kinds`. An axis that depends on the `hidden` sizes becomes unknown.

    There is a member for each element type and rank among the tensors, and one for the tensor arrays.
    """
    members: dict[tuple[np.dtype, int] | None, Member] = {}
    for member in (_without(member, hidden) for kind in kinds for member in members_of(kind)):
        key = member_kind(member)
        members[key] = _merged(members[key], member) if key in members else member
    return tuple(members.values())


def _merged(a: Member, b: Member) -> Member:
    if isinstance(a, ArrayType) and isinstance(b, ArrayType):
        return a.join(b)
    return PartialType(a.dtype, common_axes(a.shape or (), b.shape or ()))


def members_of(kind: ValueType) -> tuple[Member | TensorType, ...]:
    return kind.members if isinstance(kind, UnionType) else (kind,)


def member_kind(member: Member) -> tuple[np.dtype, int] | None:
    """What tells the members of a union apart."""
    return None if isinstance(member, ArrayType) else (member.dtype, len(member.shape))


def type_of(members: Members, new_size: Callable[[str], Size]) -> ValueType:
    if len(members) > 1:
        return UnionType(members)
    [member] = members
    return member if isinstance(member, ArrayType) else member.completed(new_size)


def _without(kind: Member | TensorType, hidden: set[Size]) -> Member:
    shape = tuple(None if size is None or symbols_of([size]) & hidden else size for size in kind.shape or ())
    if isinstance(kind, ArrayType):
        return kind if kind.shape is None else ArrayType(kind.dtype, shape)
    return PartialType(kind.dtype, shape)
