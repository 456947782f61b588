"""Arithmetic, logic, activations and casts."""

import functools
from typing import Literal

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas
from lite_onnx.converters.common import scalar, upcast
from lite_onnx.converters.float_sizes import truncated_sizes
from lite_onnx.converters.quantised import biased_sums_as_floats
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation
from lite_onnx.ops import BitCastParam

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Relu Round Sigmoid Sign "
    "Sin Sinh Softplus Sqrt Tan Tanh"
)
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseNot": "bitwise_not",
    "HardSwish": "hard_swish",
    "Neg": "negative",
    "Not": "logical_not",
}
_BINARY = {
    "Add": "elementwise_add",
    "Sub": "elementwise_sub",
    "Mul": "elementwise_mul",
    "Div": "elementwise_div",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "PRelu": "prelu",
}
_VARIADIC = {"Sum": "elementwise_add", "Max": "elementwise_max", "Min": "elementwise_min"}

Approximation = Literal["none", "tanh"]
RoundMode = Literal["up", "down", "nearest"]


@converts(*_UNARY)
def unary(b: GraphBuilder, x: Value, *, op: Operation) -> Value:
    return b.unary(_UNARY[op.type], x)


@converts(*_BINARY)
def binary(b: GraphBuilder, x: Value, y: Value, *, op: Operation) -> Value:
    return b.binary(_BINARY[op.type], x, y)


@converts(*_VARIADIC)
def variadic(b: GraphBuilder, first: Value, *others: Value, op: Operation) -> Value:
    return functools.reduce(functools.partial(b.binary, _VARIADIC[op.type]), others, first)


@converts("Mean")
def mean(b: GraphBuilder, first: Value, *others: Value) -> Value:
    total = functools.reduce(b.add, (upcast(b, x) for x in (first, *others)))
    return b.cast(b.div(total, 1 + len(others)), first.dtype)


def _fits_float16(x: Value) -> bool:
    return x.dtype == np.float16 or (x.is_constant and bool((x.constant.astype(np.float16) == x.constant).all()))


@converts("Pow")
def power(b: GraphBuilder, x: Value, y: Value) -> Value:
    if x.dtype.kind == "i" and y.scalar in (1, 2, 3, 4) and y.rank <= x.rank:  # products of sizes stay sizes
        return functools.reduce(b.mul, [x] * int(y.scalar))
    dtype = np.dtype(np.float64) if x.dtype.kind != "f" and y.dtype.kind == "f" else x.dtype
    if dtype == np.float16 and not _fits_float16(y):
        dtype = np.dtype(np.float32)
    return b.cast(b.binary("elementwise_pow", b.cast(x, dtype), b.cast(y, dtype)), x.dtype)


@converts("Mod")
def modulo(b: GraphBuilder, x: Value, y: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return b.binary("elementwise_fmod" if fmod else "elementwise_mod", x, y)


@converts("BitShift")
def bit_shift(b: GraphBuilder, x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return b.binary(f"bitwise_{direction.lower()}_shift", x, y)


@converts("Reciprocal")
def reciprocal(b: GraphBuilder, x: Value) -> Value:
    return b.div(1, x)


@converts("Where")
def where(b: GraphBuilder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)


@converts("Clip")
def clip(b: GraphBuilder, x: Value, low: Value | None, high: Value | None) -> Value:
    """A bound that is left out is the type's largest finite number, so an infinity does not pass.

    float16 is the exception, since its values may be held in float32 on their way between ops.
    """
    largest = float(np.finfo(x.dtype).max) if x.dtype in (np.float32, np.float64) else None
    return b.clip(x, scalar(b, low) if low else largest and -largest, scalar(b, high) if high else largest)


@converts("IsNaN")
def is_nan(b: GraphBuilder, x: Value) -> Value:
    return b.binary("not_equal", x, x)


@converts("IsInf")
def is_inf(b: GraphBuilder, x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    if detect_negative and detect_positive:
        return b.binary("equal", b.unary("abs", x), np.inf)
    return b.binary("equal", x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@converts("Cast")
def cast(
    b: GraphBuilder, x: Value, *, op: Operation, to: np.dtype, saturate: bool = True, round_mode: RoundMode = "up"
) -> Value:
    return (biased_sums_as_floats(b, op, x) if to == np.float32 else None) or cast_value(b, x, to)


def cast_value(b: GraphBuilder, x: Value, to: np.dtype) -> Value:
    if x.is_constant and x.dtype == to:
        return b.constant(x.constant)  # a new value: `x` may be a bfloat16 or 4-bit weight, which few ops may read
    sizes = truncated_sizes(x) if x.dtype.kind == "f" and to in (np.int32, np.int64) else None
    return b.cast(x, to) if sizes is None else b.sizes(sizes.flat, to, sizes.shape)


@converts("CastLike")
def cast_like(b: GraphBuilder, x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    return cast_value(b, x, like.dtype)


@converts("BitCast")
def bit_cast(b: GraphBuilder, x: Value, *, to: np.dtype) -> Value:
    return b.apply(BitCastParam(to), x)


@converts("LeakyRelu")
def leaky_relu(b: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.binary("prelu", x, alpha)


@converts("ThresholdedRelu")
def thresholded_relu(b: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.where(b.binary("greater_than", x, alpha), x, 0)


@converts("Elu")
def elu(b: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.elu(b, x, alpha)


@converts("Celu")
def celu(b: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.elu(b, x, alpha, is_smooth=True)


@converts("Selu")
def selu(b: GraphBuilder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return b.mul(formulas.elu(b, x, alpha), gamma)


@converts("HardSigmoid")
def hard_sigmoid(b: GraphBuilder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return formulas.hard_sigmoid(b, x, alpha, beta)


@converts("Softsign")
def softsign(b: GraphBuilder, x: Value) -> Value:
    return formulas.softsign(b, x)


@converts("Shrink")
def shrink(b: GraphBuilder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    floats = x if x.dtype.kind == "f" else b.cast(x, np.float64)
    above = b.where(b.binary("greater_than", floats, lambd), b.sub(floats, bias), 0)
    return b.cast(b.where(b.binary("less_than", floats, -lambd), b.add(floats, bias), above), x.dtype)


@converts("Gelu")
def gelu(b: GraphBuilder, x: Value, *, approximate: Approximation = "none") -> Value:
    return b.unary("gelu" if approximate == "none" else "gelu_tanh", x)


@converts("Swish")
def swish(b: GraphBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.swish(b, x, alpha)


@converts("GeGLU")
def geglu(b: GraphBuilder, gate: Value, x: Value, *, approximate: Approximation = "none") -> Value:
    return b.mul(gelu(b, gate, approximate=approximate), x)


@converts("SwiGLU")
def swiglu(b: GraphBuilder, gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return b.mul(swish(b, gate, alpha=alpha), x)
