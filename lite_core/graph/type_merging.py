"""The type of a value that may come from either side of a branch, or from any step of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lite_core.sizes import Size
from lite_core.sizes.evaluate import symbols_of
from lite_core.types import ArrayType, PartialType, TensorType, UnionType

Members = tuple[PartialType | ArrayType, ...]


def merge_types(kinds: Iterable[Any], hidden: set[Size]) -> Members:
    """What covers all of `kinds`, seen from where the `hidden` sizes mean nothing.

    There is a member for each element type and rank among the tensors, and one for the tensor arrays.
    """
    members: dict[Any, Any] = {}
    for kind in kinds:
        for member in members_of(kind):
            seen = _without(member, hidden)
            key = member_kind(seen)
            members[key] = members[key].join(seen) if key in members else seen
    return tuple(members.values())


def members_of(kind: Any) -> tuple[Any, ...]:
    return kind.members if isinstance(kind, UnionType) else (kind,)


def member_kind(member: PartialType | ArrayType) -> tuple[np.dtype, int] | None:
    """What tells the members of a union apart."""
    return None if isinstance(member, ArrayType) else (member.dtype, len(member.shape))


def type_of(members: Members, new_size: Callable[[str], Size]) -> TensorType | ArrayType | UnionType:
    if len(members) > 1:
        return UnionType(members)
    [member] = members
    return member if isinstance(member, ArrayType) else member.completed(new_size)


def _without(kind: Any, hidden: set[Size]) -> Any:
    if kind.shape is None:
        return kind
    shape = tuple(None if size is None or symbols_of([size]) & hidden else size for size in kind.shape)
    return (ArrayType if isinstance(kind, ArrayType) else PartialType)(kind.dtype, shape)
