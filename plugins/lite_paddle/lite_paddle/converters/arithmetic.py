"""Arithmetic, comparison and logic between tensors."""

import functools

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_paddle.converters.common import affine, less
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
_PIR_NAMES = {
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    "floor_divide": "elementwise_floordiv",
    "remainder": "elementwise_mod",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
}
# Booleans add as `or` and multiply as `and`.
_ON_BOOLEANS = {
    **dict.fromkeys(("elementwise_add", "elementwise_max", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("elementwise_mul", "elementwise_min", "bitwise_and"), "logical_and"),
    "bitwise_xor": "logical_xor",
}


def _operands(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    """X and Y in one type, shaped so that NumPy's broadcasting does what `axis` asks for."""
    x, y, axis = op.input("X X1"), op.input("Y X2"), op.integer("axis", -1)
    if x.dtype != y.dtype:
        dtype = _promoted(x, y)
        x, y = b.cast(x, dtype), b.cast(y, dtype)
    if axis == -1 or x.rank == y.rank:
        return x, y
    b.require(axis >= -1 - abs(x.rank - y.rank), "shapes {} and {} cannot line up at axis {}", x.shape, y.shape, axis)
    if axis < 0:
        axis += abs(x.rank - y.rank) + 1
    return (x, _aligned(b, y, x.rank - axis)) if y.rank < x.rank else (_aligned(b, x, y.rank - axis), y)


def _promoted(x: Value, y: Value) -> np.dtype:
    floats = [value for value in (x, y) if value.dtype.kind == "f"]
    with_axes = [value for value in floats or (x, y) if value.rank and value.dtype.kind != "b"]
    return np.result_type(*(value.dtype for value in with_axes or floats or (x, y)))


def _aligned(b: GraphBuilder, x: Value, rank: int) -> Value:
    """With trailing axes of size one added or, as old programs need, dropped."""
    return b.reshape(x, (*x.shape, *[1] * rank)[:rank]) if x.rank else x


@converts(
    f"{' '.join(_PIR_NAMES.values())} elementwise_pow atan2 {_COMPARISONS} bitwise_and bitwise_or bitwise_xor",
    pir=f"{' '.join(_PIR_NAMES)} elementwise_pow atan2 {_COMPARISONS} bitwise_and bitwise_or bitwise_xor(X Y)",
)
def binary(b: GraphBuilder, op: Operation) -> Value:
    x, y = _operands(b, op)
    name = _PIR_NAMES.get(op.type, op.type)
    if name == "elementwise_floordiv" and op.predates(2, 6) and x.dtype.kind == "i":
        name = "elementwise_div"  # it rounded towards zero then
    if name == "elementwise_mod" and op.predates(2, 0):
        name = "elementwise_fmod"  # it took the sign of the dividend then
    if name in ("elementwise_max", "elementwise_min") and op.predates(3, 1) and x.dtype.kind == "f":
        return b.where(less(b, y, x) if name.endswith("max") else less(b, x, y), x, y)  # a NaN in x was passed over
    if name == "elementwise_pow":
        return _power(b, x, y)
    return b.binary(_ON_BOOLEANS.get(name, name) if x.dtype.kind == "b" else name, x, y)


def _power(b: GraphBuilder, x: Value, exponent: Value) -> Value:
    if exponent.rank <= x.rank:
        if exponent.scalar in (1, 2, 3):
            return functools.reduce(b.mul, [x] * int(exponent.scalar))
        if exponent.scalar in (0.5, -0.5):
            return b.unary("sqrt" if exponent.scalar > 0 else "rsqrt", x)
    return b.binary("elementwise_pow", x, exponent)


@converts("pow", pir="pow(X)")
def power(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return _power(b, x, op.scalar("FactorTensor factor y", x.dtype, 1))


@converts("logical_and logical_or logical_xor", pir="logical_and logical_or logical_xor(X Y)")
def logical(b: GraphBuilder, op: Operation) -> Value:
    return b.binary(op.type, b.cast(op.input(), bool), b.cast(op.input("Y"), bool))


@converts("logical_not bitwise_not", pir="logical_not bitwise_not(X)")
def negation(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    if op.type == "bitwise_not" and x.dtype.kind != "b":
        return b.unary("bitwise_not", x)
    return b.unary("logical_not", b.cast(x, bool))


@converts("elementwise_fmax elementwise_fmin", pir="fmax fmin(X Y)")
def extreme_ignoring_nan(b: GraphBuilder, op: Operation) -> Value:
    x, y = _operands(b, op)
    x_wins = less(b, y, x) if op.type.endswith("max") else less(b, x, y)
    return b.where(b.binary("logical_or", x_wins, b.binary("not_equal", y, y)), x, y)


@converts("elementwise_heaviside", pir="heaviside(X Y)")
def heaviside(b: GraphBuilder, op: Operation) -> Value:
    x, y = _operands(b, op)
    return b.where(b.binary("equal", x, 0), y, b.cast(less(b, 0, x), x.dtype))


@converts(pir="copysign(X Y)")
def copysign(b: GraphBuilder, op: Operation) -> Value:
    x, y = _operands(b, op)
    magnitude = b.unary("abs", x)
    is_negative = b.binary("logical_or", less(b, y, 0), less(b, b.div(1, y), 0))  # the second tells -0 from 0
    return b.where(is_negative, b.unary("negative", magnitude), magnitude)


@converts("equal_all", pir="equal_all(X Y)")
def equal_all(b: GraphBuilder, op: Operation) -> Value:
    same = b.binary("equal", *_operands(b, op))
    return b.reduce("min", same, range(same.rank))


@converts("isclose allclose", pir="isclose allclose(Input Other Rtol Atol)")
def close(b: GraphBuilder, op: Operation) -> Value:
    x, y = op.input("Input"), op.input("Other")
    slack = affine(b, b.unary("abs", y), op.scalar("Rtol rtol", x.dtype, 1e-5), op.scalar("Atol atol", x.dtype, 1e-8))
    gap = b.unary("abs", b.sub(x, y))
    near = b.binary("logical_or", b.binary("less_equal", gap, slack), b.binary("equal", x, y))
    if op.flag("equal_nan"):
        near = b.where(b.binary("not_equal", x, x), b.binary("not_equal", y, y), near)
    return b.reduce("min", near, range(near.rank)) if op.type == "allclose" else near


@converts("scale", pir="scale(X ScaleTensor)")
def scale(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    op.choice("activation_type", [""], "")
    dtype = x.dtype
    if dtype == np.float16:
        numbers = op.scalar("ScaleTensor scale", np.float32, 1).scalar, op.scalar("bias", np.float32, 0).scalar
        limits = np.finfo(np.float16)
        if any(number and not float(limits.smallest_normal) <= abs(number) <= float(limits.max) for number in numbers):
            x = b.cast(x, np.float32)
    factor, bias = op.scalar("ScaleTensor scale", x.dtype, 1), op.scalar("bias", x.dtype, 0)
    y = affine(b, x, factor, bias) if op.flag("bias_after_scale", True) else affine(b, affine(b, x, 1, bias), factor)
    return b.cast(y, dtype)


@converts("increment", pir="increment(X)")
def increment(b: GraphBuilder, op: Operation) -> Value:
    return b.add(op.input(), op.number("step value", 1))


@converts("clip", pir="clip(X Min Max)")
def clip(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()

    def bound(names: str) -> Value:
        if x.dtype.kind == "f" or not (wide := op.scalar(names, np.float64)).is_constant:
            return op.scalar(names, x.dtype)
        # A missing bound is saved as a float that may lie beyond the integers.
        limits = np.iinfo(x.dtype)
        return b.constant(int(min(max(wide.scalar, limits.min), limits.max)), x.dtype)

    return b.clip(x, bound("Min min"), bound("Max max"))


@converts("cast", pir="cast(X)")
def cast(b: GraphBuilder, op: Operation) -> Value:
    return b.cast(op.input(), op.dtype("out_dtype dtype"))


@converts("where", pir="where(Condition X Y)")
def where(b: GraphBuilder, op: Operation) -> Value:
    return b.where(op.input("Condition"), *_operands(b, op))


@converts(pir="masked_fill(X Mask Value)")
def masked_fill(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.where(b.cast(op.input("Mask"), bool), b.cast(op.input("Value"), x.dtype), x)


@converts("sum", pir="add_n(X)")
def add_n(b: GraphBuilder, op: Operation) -> Value:
    return functools.reduce(b.add, op.inputs())


@converts("lerp", pir="lerp(X Y Weight)")
def lerp(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.add(x, b.mul(op.input("Weight"), b.sub(op.input("Y"), x)))
