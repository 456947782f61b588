"""Small lowerings that converters of several kinds share."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ops
from lite_core.graph import GraphBuilder, Operand, Value
from lite_core.sizes import Dim
from lite_core.toolkit.formulas import move_axis
from lite_core.toolkit.host_ops import RandomParam
from lite_paddle.formats.program import Setting
from lite_paddle.operation import Operation

_CHANNELS_LAST = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCL", "NCW", "NC", "AnyLayout", "ANYLAYOUT", "ANY_LAYOUT"), False),
    **dict.fromkeys(("NHWC", "NDHWC", "NLC", "NWC"), True),
}


def is_channels_last(op: Operation) -> bool:
    return op.choice("data_layout data_format", _CHANNELS_LAST, "NCHW")


def channels_first(b: GraphBuilder, op: Operation, x: Value) -> Value:
    """An input in the operator's layout, with its channels on axis 1."""
    return move_axis(b, x, -1, 1) if is_channels_last(op) else x


def in_layout(b: GraphBuilder, op: Operation, y: Value) -> Value:
    """A result with its channels on axis 1, in the operator's layout."""
    return move_axis(b, y, 1, -1) if is_channels_last(op) else y


def as_floats(b: GraphBuilder, x: Value) -> Value:
    """Paddle computes functions of integers in float32."""
    return x if x.dtype.kind == "f" else b.cast(x, np.float32)


def widened(b: GraphBuilder, x: Value) -> Value:
    """float16 cannot hold the squares, counts and small constants inside one operator."""
    return b.cast(x, np.float32) if x.dtype == np.float16 else x


def log_softmax(b: GraphBuilder, x: Value, axis: int) -> Value:
    """Paddle clamps every element to at most 64 below the largest."""
    y = b.apply(ops.SoftmaxParam(axis, op="log_softmax"), x)
    return b.binary("elementwise_max", y, b.sub(b.reduce("max", y, [axis], keep_dims=True), 64))


def uniform(b: GraphBuilder, shape: Sequence[Dim], dtype: DTypeLike, low: float, high: float) -> Value:
    """New random numbers on every call."""
    return b.apply(RandomParam(tuple(shape), np.dtype(dtype), low, high, None, op="random_uniform"))


def pick(b: GraphBuilder, x: Value, axis: int, position: Dim) -> Value:
    """One position of an axis, without the axis."""
    return b.squeeze(b.narrow(x, axis, position, 1), [axis])


def equal_parts(b: GraphBuilder, x: Value, axis: int, count: int) -> list[Value]:
    return b.split(x, axis, [x.shape[axis] // count] * count)


def affine(b: GraphBuilder, x: Value, scale: Operand, shift: Operand = 0) -> Value:
    """x * scale + shift, without the steps that change nothing."""
    x = x if _is(scale, 1) else b.mul(x, scale)
    return x if _is(shift, 0) else b.add(x, shift)


def _is(operand: Operand, number: int) -> bool:
    return bool((operand.scalar if isinstance(operand, Value) else operand) == number)


def less(b: GraphBuilder, x: Operand, y: Operand) -> Value:
    return b.binary("less_than", x, y)


def round_half_away(b: GraphBuilder, x: Value) -> Value:
    magnitude = b.unary("abs", x)
    whole = b.unary("floor", magnitude)
    rounds_up = b.binary("greater_equal", b.sub(magnitude, whole), 0.5)
    return b.mul(b.where(rounds_up, b.add(whole, 1), whole), b.unary("sign", x))


def literal(b: GraphBuilder, op: Operation, shape: Sequence[int], dtype: np.dtype) -> Value:
    """A tensor written out in attributes. Older programs have one list attribute for each element type."""
    names = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values", "fp16_values")
    values: list[Setting] = next(filter(None, (op.attribute(name, []) for name in names)), [])
    return b.constant(np.array(values).reshape(shape), dtype)
