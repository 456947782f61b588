"""Telling which member of a union a value is, and taking it as that member. See `UnionType`."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from lite_core.ops.param import Param
from lite_core.sizes import data_dependent
from lite_core.types import ArrayType, PartialType, TensorType, UnionType


class MemberIndexParam(Param):
    """The position, among its union's members, of the type that the value has, as an int64 scalar."""

    ops = ("member_index",)
    is_control = True
    is_pure = False

    def infer(self, x: UnionType) -> TensorType:
        return TensorType(np.int64, ())


@attrs.frozen(eq=False, repr=False)
class AsMemberParam(Param):
    """The value itself, where it is known to be of this member's type, or to differ from it only in axes of one."""

    ops = ("as_member",)
    is_control = True
    is_pure = False

    member: PartialType | ArrayType

    def infer(self, x: UnionType) -> Any:
        return self.member if isinstance(self.member, ArrayType) else self.member.completed(data_dependent)
