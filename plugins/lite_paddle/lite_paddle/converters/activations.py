"""Functions of one tensor."""

import math
from collections.abc import Callable

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import square
from lite_paddle.converters.common import (
    affine,
    as_floats,
    equal_parts,
    is_channels_last,
    less,
    log_softmax,
    round_half_away,
    uniform,
    widened,
)
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_SAME_IN_CORE = (
    "relu sign sqrt rsqrt exp expm1 log log1p erf sigmoid silu "
    "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
)
# Beyond this, softplus(x) and x are the same float32.
_SOFTPLUS_IS_LINEAR = 17


@converts(_SAME_IN_CORE, pir=f"{_SAME_IN_CORE}(X)")
def plain(b: GraphBuilder, op: Operation) -> Value:
    return b.unary(op.type, op.input() if op.type in ("relu", "sign") else as_floats(b, op.input()))


def _logarithm(b: GraphBuilder, x: Value, base: int) -> Value:
    """A power of the base gives a whole number, as a floor after it expects. The quotient alone can fall short."""
    y = b.div(b.unary("log", widened(b, x)), math.log(base))
    whole = b.unary("round", y)
    is_whole = less(b, b.unary("abs", b.sub(y, whole)), b.mul(b.unary("abs", whole), 2 * np.finfo(y.dtype).eps))
    return b.cast(b.where(is_whole, whole, y), x.dtype)


_FORMULAS: dict[str, Callable[[GraphBuilder, Value], Value]] = {
    "log2": lambda b, x: _logarithm(b, x, 2),
    "log10": lambda b, x: _logarithm(b, x, 10),
    "reciprocal": lambda b, x: b.div(1, x),
    "softsign": formulas.softsign,
    "logsigmoid": lambda b, x: b.unary("negative", b.unary("softplus", b.unary("negative", x))),
    "tanh_shrink": lambda b, x: b.sub(x, b.unary("tanh", x)),
    "isnan": lambda b, x: b.binary("not_equal", x, x),
    "isinf": lambda b, x: b.binary("equal", b.unary("abs", x), math.inf),
    "isfinite": lambda b, x: less(b, b.unary("abs", x), math.inf),
}


@converts(
    "log2 log10 reciprocal softsign logsigmoid tanh_shrink isnan_v2 isinf_v2 isfinite_v2",
    pir=f"{' '.join(_FORMULAS)}(X)",
)
def formula(b: GraphBuilder, op: Operation) -> Value:
    return _FORMULAS[op.type.removesuffix("_v2")](b, as_floats(b, op.input()))


@converts("isnan isinf isfinite")
def check_whole_tensor(b: GraphBuilder, op: Operation) -> Value:
    found = formula(b, op)
    return b.reduce("min" if op.type == "isfinite" else "max", found, range(found.rank))


@converts("abs", pir="abs(X)")
def absolute(b: GraphBuilder, op: Operation) -> Value:
    x = op.binding()
    if x.imaginary is None:
        return b.unary("abs", x.value)
    return b.unary("sqrt", b.add(square(b, x.value), square(b, x.imaginary)))


@converts("square", pir="square(X)")
def squared(b: GraphBuilder, op: Operation) -> Value:
    return square(b, op.input())


@converts("floor ceil trunc", pir="floor ceil trunc rint(X)")
def whole_number(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    if x.dtype.kind != "f":
        return x
    if op.type == "trunc":
        return b.where(less(b, x, 0), b.unary("ceil", x), b.unary("floor", x))
    return b.unary("round" if op.type == "rint" else op.type, x)


@converts("round", pir="round(X)")
def rounded(b: GraphBuilder, op: Operation) -> Value:
    x, decimals = op.input(), op.integer("decimals", 0)
    if x.dtype.kind != "f":
        return op.refuse("decimals", decimals) if decimals < 0 else x
    there, back = (b.mul, b.div) if decimals > 0 else (b.div, b.mul)
    x = there(x, 10.0 ** abs(decimals)) if decimals else x
    x = round_half_away(b, x) if op.predates(3, 1) else b.unary("round", x)
    return back(x, 10.0 ** abs(decimals)) if decimals else x


@converts("relu6", pir="relu6(X)")
def relu6(b: GraphBuilder, op: Operation) -> Value:
    return b.clip(op.input(), 0, op.number("threshold", 6))


@converts("brelu", pir="hardtanh(X)")
def hard_tanh(b: GraphBuilder, op: Operation) -> Value:
    return b.clip(op.input(), op.number("t_min", 0), op.number("t_max", 24))


@converts("leaky_relu", pir="leaky_relu(X)")
def leaky_relu(b: GraphBuilder, op: Operation) -> Value:
    return b.binary("prelu", op.input(), op.number("alpha negative_slope", 0.02))


@converts("rrelu", pir="rrelu(X)")
def random_relu(b: GraphBuilder, op: Operation) -> Value:
    """Paddle's predictor turns `is_test` on in a protobuf program."""
    x, lower, upper = op.input(), op.number("lower", 1 / 8), op.number("upper", 1 / 3)
    is_random = op.is_pir and not op.flag("is_test")
    return b.binary("prelu", x, uniform(b, x.shape, x.dtype, lower, upper) if is_random else (lower + upper) / 2)


@converts("prelu", pir="prelu(X Alpha)")
def prelu(b: GraphBuilder, op: Operation) -> Value:
    x, slope = op.input(), op.input("Alpha")
    mode = op.choice("mode", ("all", "channel", "element"), "all")
    if mode == "channel":
        return b.binary("prelu", x, lowering.per_channel(b, slope, x, -1 if is_channels_last(op) else 1))
    return b.binary("prelu", x, b.reshape(slope, () if mode == "all" else x.shape[1:]))


@converts("thresholded_relu", pir="thresholded_relu(X)")
def thresholded_relu(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.where(less(b, op.number("threshold", 1), x), x, op.number("value", 0))


@converts("hard_sigmoid", pir="hardsigmoid(X)")
def hard_sigmoid(b: GraphBuilder, op: Operation) -> Value:
    return formulas.hard_sigmoid(b, op.input(), op.number("slope", 0.2), op.number("offset", 0.5))


@converts("hard_swish", pir="hardswish(X)")
def hard_swish(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    offset, threshold, scale = op.number("offset", 3), op.number("threshold", 6), op.number("scale", 6)
    if (offset, threshold, scale) == (3, 6, 6):
        return b.unary("hard_swish", x)
    return b.div(b.mul(x, b.clip(b.add(x, offset), 0, threshold)), scale)


@converts("swish", pir="swish(X)")
def swish(b: GraphBuilder, op: Operation) -> Value:
    return formulas.swish(b, op.input(), op.number("beta", 1))


@converts(pir="swiglu(X Y)")
def swiglu(b: GraphBuilder, op: Operation) -> Value:
    gate, value = (op.input(), op.input("Y")) if op.has("Y") else equal_parts(b, op.input(), -1, 2)
    return b.mul(b.unary("silu", gate), value)


@converts("gelu", pir="gelu(X)")
def gelu(b: GraphBuilder, op: Operation) -> Value:
    return b.unary("gelu_tanh" if op.flag("approximate") else "gelu", op.input())


def _softplus(b: GraphBuilder, x: Value, threshold: float) -> Value:
    smooth = b.unary("softplus", x)
    return smooth if threshold >= _SOFTPLUS_IS_LINEAR else b.where(less(b, threshold, x), x, smooth)


@converts("softplus", pir="softplus(X)")
def softplus(b: GraphBuilder, op: Operation) -> Value:
    x, beta, threshold = op.input(), op.number("beta", 1), op.number("threshold", 20)
    if beta == 1:
        return _softplus(b, x, threshold)
    scaled = b.mul(x, beta)
    return b.where(less(b, threshold, scaled), x, b.div(b.unary("softplus", scaled), beta))


@converts("soft_relu")
def soft_relu(b: GraphBuilder, op: Operation) -> Value:
    threshold = op.number("threshold", 40)
    return b.unary("softplus", b.clip(op.input(), -threshold, threshold))


@converts("mish", pir="mish(X)")
def mish(b: GraphBuilder, op: Operation) -> Value:
    x, threshold = op.input(), op.number("threshold lambda", 20)
    if 0 < threshold < _SOFTPLUS_IS_LINEAR:
        return b.mul(x, b.unary("tanh", _softplus(b, x, threshold)))
    return b.unary("mish", x)


@converts("elu celu", pir="elu celu(X)")
def elu(b: GraphBuilder, op: Operation) -> Value:
    return formulas.elu(b, op.input(), op.number("alpha", 1), is_smooth=op.type == "celu")


@converts("selu", pir="selu(X)")
def scaled_elu(b: GraphBuilder, op: Operation) -> Value:
    y = formulas.elu(b, op.input(), op.number("alpha", 1.6732632423543772))
    return b.mul(y, op.number("scale", 1.0507009873554805))


@converts("hard_shrink", pir="hardshrink(X)")
def hard_shrink(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    within = "less_equal" if op.predates(3, 2) else "less_than"
    return b.where(b.binary(within, b.unary("abs", x), op.number("threshold", 0.5)), 0, x)


@converts("softshrink", pir="softshrink(X)")
def soft_shrink(b: GraphBuilder, op: Operation) -> Value:
    x, threshold = op.input(), op.number("lambda threshold", 0.5)
    return b.sub(x, b.clip(x, -threshold, threshold))


@converts("stanh", pir="stanh(X)")
def scaled_tanh(b: GraphBuilder, op: Operation) -> Value:
    return b.mul(b.unary("tanh", b.mul(op.input(), op.number("scale_a", 0.67))), op.number("scale_b", 1.7159))


@converts("logit", pir="logit(X)")
def logit(b: GraphBuilder, op: Operation) -> Value:
    x, epsilon = op.input(), op.number("eps", 1e-6)
    x = b.clip(x, epsilon, 1 - epsilon) if epsilon else x
    return b.unary("log", b.div(x, b.sub(1, x)))


@converts("maxout", pir="maxout(X)")
def maxout(b: GraphBuilder, op: Operation) -> Value:
    x, groups = op.input(), op.integer("groups")
    axis = ops.resolve_axis(op.integer("axis", 1), x.rank)
    grouped = b.reshape(x, (*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :]))
    return b.reduce("max", grouped, [axis + 1])


@converts("softmax log_softmax", pir="softmax log_softmax(X)")
def softmax(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    rows = x if x.rank else b.reshape(x, [1])
    axis = ops.resolve_axis(op.integer("axis", -1), rows.rank)
    y = log_softmax(b, rows, axis) if op.type == "log_softmax" else b.apply(ops.SoftmaxParam(axis), rows)
    return b.reshape(y, x.shape)


@converts("dropout", pir="dropout(X Seed dropout_prob)")
def dropout(b: GraphBuilder, op: Operation) -> Value:
    """Always as at inference, which Paddle's predictor also forces."""
    scales = {"downgrade_in_infer": True, "downscale_in_infer": True, "upscale_in_train": False}
    if op.choice("dropout_implementation mode", scales, "downgrade_in_infer"):
        return affine(b, op.input(), 1 - op.number("dropout_prob p", 0.5))
    return op.input()
