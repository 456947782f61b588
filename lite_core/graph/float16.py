"""float16 as a storage type: which ops compute in float32, and how float16 constants are folded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import ops
from lite_core.graph.ir import Value
from lite_core.types import TensorType

DATA_MOVEMENT_OPS = ("reshape", "transpose", "slice", "expand", "concat", "gather", "gather_nd", "take_along_axis")
"""They only copy elements, so they gain nothing from float32 unless their operands already have it."""

_CORE_PARAMS = frozenset(kind for kind in vars(ops).values() if isinstance(kind, type))


class RoundedConstant(Value):
    """A float16 result of constant folding. Ops that compute in float32 read it as it was before rounding."""

    __slots__ = ("is_cast", "unrounded")

    def __init__(self, rounded: np.ndarray, unrounded: np.ndarray) -> None:
        super().__init__(TensorType(np.float16, rounded.shape), None, constant=rounded)
        self.unrounded = unrounded
        self.is_cast = False
        """Whether a cast made it, so that a cast back must see it rounded."""


def rounded_constant(array: np.ndarray) -> Value:
    with np.errstate(all="ignore"):
        rounded, wide = array.astype(np.float16), array.astype(np.float32, copy=False)
    if np.array_equal(rounded, wide):
        return Value(TensorType(np.float16, array.shape), None, constant=rounded)
    return RoundedConstant(rounded, wide)


def is_float16(kind: object) -> bool:
    return isinstance(kind, TensorType) and kind.dtype == np.float16


def computes_in_float32(param: ops.Param, inputs: Sequence[Value]) -> bool:
    """Whether to upcast the op's float16 operands. A plugin's op may depend on the type, so it keeps float16."""
    if param.op in DATA_MOVEMENT_OPS:
        return any(isinstance(value, RoundedConstant) for value in inputs)
    return type(param) in _CORE_PARAMS


def unrounded(constant: Value) -> np.ndarray:
    if isinstance(constant, RoundedConstant):
        return constant.unrounded
    return constant.constant.astype(np.float32) if is_float16(constant.type) else constant.constant


def folded_cast(x: Value, dtype: np.dtype) -> Value:
    """A constant cast to or from float16. As at run time, only a cast there and straight back rounds."""
    source = x.unrounded if isinstance(x, RoundedConstant) and not x.is_cast else x.constant
    if dtype != np.float16:
        with np.errstate(all="ignore"):
            return Value(TensorType(dtype, x.shape), None, constant=np.asarray(source, dtype, order="C"))
    result = rounded_constant(source)
    if isinstance(result, RoundedConstant):
        result.is_cast = True
    return result
