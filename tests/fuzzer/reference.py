"""The float64 run: the ONNX operators that the generator writes, by their specification and without any of Lite."""

import functools
import itertools
import math

import numpy as np
import onnx
import scipy.special

from tests.fuzzer import balls, windows
from tests.fuzzer.balls import add, divide, given, moved, multiply, subtract

_DECIMALS = balls.SINGLE / 4


def _arithmetic(on_floats, on_integers):
    def apply(a, b):
        if a.dtype.kind == "f":
            return on_floats(a, b)
        return balls.unsettled(given(on_integers(a.centre, b.centre), a.dtype), ~(a.exact & b.exact))

    return apply


def _like(x, number):
    return balls.ball(np.float64(number), 0.0, True, x.dtype)


def _clip(x, low=None, high=None):
    x = x if low is None else balls.extreme(np.maximum, x, low)
    return x if high is None else balls.extreme(np.minimum, x, high)


def _prelu(x, slope):
    return add(_clip(x, _like(x, 0)), multiply(_clip(x, None, _like(x, 0)), slope))


def _hard_sigmoid(x, alpha=0.2, beta=0.5):
    return _clip(add(multiply(x, _like(x, alpha)), _like(x, beta)), _like(x, 0), _like(x, 1))


def _saturating(function):
    return lambda x: balls.monotone(function, x, absolute=_DECIMALS)


def _gelu(x, approximate="none"):
    def by_tanh(v):
        return (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2

    return multiply(x, _saturating(by_tanh if approximate == "tanh" else scipy.special.ndtr)(x))


def _exp(x):
    return balls.monotone(np.exp, x._replace(radius=x.radius + _DECIMALS * np.minimum(np.abs(x.centre), 128)))


def _sqrt(x):
    return balls.monotone(np.sqrt, x, is_ieee=True)


def _pow(x, exponent):
    power = exponent.centre.item()
    y = functools.reduce(multiply, [x] * int(power)) if power in (2, 3) else balls.monotone(lambda v: v**power, x)
    return balls.ball(y.centre, y.radius + balls.SINGLE * np.abs(y.centre), False, y.dtype)


def _cast(x, to):
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(to))
    if dtype.kind == "b":
        return balls.compared(np.not_equal, x, _like(x, 0))
    if dtype.kind == "f":
        y = balls.rounded(x.centre.astype(np.float64), x.radius, dtype, x.exact, lambda: np.isnan(x.centre))
        return balls.unsettled(y, np.isfinite(x.centre) & (np.abs(x.centre) + x.radius > np.finfo(dtype).max))
    if x.dtype.kind != "f":
        return balls.unsettled(given(x.centre.astype(dtype)), ~x.exact)
    y, limits = balls.stepped(np.trunc, x), np.iinfo(dtype)
    fits = (limits.min <= y.centre - y.radius) & (y.centre + y.radius < limits.max)
    return balls.unsettled(y._replace(centre=y.centre.astype(dtype), dtype=dtype), ~fits)


def _is_nan(x):
    return balls.unsettled(given(np.isnan(x.centre)), np.isnan(x.radius) & ~np.isnan(x.centre))


def _arg_max(x, axis, keepdims):
    low, high = x.centre - x.firm_radius, x.centre + x.firm_radius
    rivals = (high >= low.max(axis, keepdims=True)).sum(axis, keepdims=bool(keepdims))
    is_sure = (rivals == 1) | ((rivals > 1) & x.exact.all(axis, keepdims=bool(keepdims)))
    return balls.unsettled(given(x.centre.argmax(axis, keepdims=bool(keepdims))), ~is_sure)


def _integers(x):
    """An attribute's list, or the same as a later opset's input."""
    return tuple(x.centre.tolist() if isinstance(x, balls.Ball) else x)


def _reduction(function):
    def apply(x, axes, keepdims=1):
        reduce = functools.partial(function, axis=_integers(axes), keepdims=bool(keepdims))
        if function is np.max:
            return balls.largest(reduce, x)
        terms = math.prod(x.shape[axis] for axis in _integers(axes))
        return balls.summed(reduce, x, terms, is_plain_sum=function is np.sum)

    return apply


_mean, _sum, _max = map(_reduction, (np.mean, np.sum, np.max))


def _matmul(a, b):
    return balls.product(np.matmul, a, b, a.shape[-1], is_plain_sum=True)


def _gemm(a, b, c=None, alpha=1.0, beta=1.0, transB=0):
    y = multiply(_matmul(a, moved(np.transpose, b) if transB else b), _like(a, alpha))
    y = y if c is None else add(y, multiply(c, _like(a, beta)))
    return y._replace(exact=np.zeros_like(y.exact))


def _standardised(x, axes, epsilon):
    centred = subtract(x, _mean(x, axes))
    return divide(centred, _sqrt(add(_mean(multiply(centred, centred), axes), _like(x, epsilon))))


def _layer_norm(x, scale, bias=None, axis=-1, epsilon=1e-5):
    y = multiply(_standardised(x, range(axis % len(x.shape), len(x.shape)), epsilon), scale)
    return y if bias is None else add(y, bias)


def _per_channel(x, *vectors):
    return (moved(lambda v: v.reshape(-1, *[1] * (len(x.shape) - 2)), vector) for vector in vectors)


def _instance_norm(x, scale, bias, epsilon=1e-5):
    scale, bias = _per_channel(x, scale, bias)
    return add(multiply(_standardised(x, range(2, len(x.shape)), epsilon), scale), bias)


def _batch_norm(x, *weights, epsilon=1e-5):
    """As one scale and one shift, which is how runtimes compute it."""
    scale, bias, mean, variance = _per_channel(x, *weights)
    factor = divide(scale, _sqrt(add(variance, _like(x, epsilon))))
    y = add(multiply(x, factor), subtract(bias, multiply(mean, factor)))
    return y._replace(exact=np.zeros_like(y.exact))


def _reshape(x, shape):
    return moved(lambda a: a.reshape([size or a.shape[axis] for axis, size in enumerate(_integers(shape))]), x)


def _slice(x, starts, ends, axes, steps=None):
    where = [slice(None)] * len(x.shape)
    for i, axis in enumerate(_integers(axes)):
        where[axis] = slice(starts.centre[i], ends.centre[i], None if steps is None else steps.centre[i])
    return moved(lambda a: a[tuple(where)], x)


def _split(x, lengths, axis):
    edges = np.cumsum([0, *_integers(lengths)])
    return [_slice(x, given([start]), given([end]), [axis]) for start, end in itertools.pairwise(edges)]


def _pad(x, pads, value=None, mode="constant"):
    widths = pads.centre.reshape(2, -1).T
    if mode != "constant":
        return moved(lambda a: np.pad(a, widths, mode), x)
    return moved(lambda a, fill: np.pad(a, widths, constant_values=fill), x, _like(x, 0) if value is None else value)


def _depth_to_space(x, blocksize, mode):
    n, _, h, w = x.shape
    split, order = (-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    if mode == "DCR":
        split, order = (blocksize, blocksize, -1), (0, 3, 4, 1, 5, 2)
    return moved(lambda a: a.reshape(n, *split, h, w).transpose(order).reshape(n, -1, h * blocksize, w * blocksize), x)


_sigmoid, _tanh, _softplus = map(_saturating, (scipy.special.expit, np.tanh, lambda v: np.logaddexp(v, 0)))

OPERATORS = {
    "Abs": lambda x: x._replace(centre=np.abs(x.centre)),
    "Add": _arithmetic(add, np.add),
    "And": _arithmetic(None, np.logical_and),
    "ArgMax": _arg_max,
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Ceil": functools.partial(balls.stepped, np.ceil),
    "Clip": _clip,
    "Concat": lambda *xs, axis: moved(lambda *parts: np.concatenate(parts, axis), *xs),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "DepthToSpace": _depth_to_space,
    "Div": _arithmetic(divide, lambda a, b: (a - np.fmod(a, b)) // b),
    "Elu": _saturating(lambda v: np.where(v > 0, v, np.expm1(v))),
    "Equal": functools.partial(balls.compared, np.equal),
    "Erf": _saturating(scipy.special.erf),
    "Exp": _exp,
    "Expand": lambda x, shape: moved(lambda a: a * np.ones(_integers(shape), a.dtype), x),
    "Flatten": lambda x: moved(lambda a: a.reshape(len(a), -1), x),
    "Floor": functools.partial(balls.stepped, np.floor),
    "Gather": lambda x, indices, axis=0: moved(lambda a: a.take(indices.centre, axis), x),
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: _mean(x, range(2, len(x.shape))),
    "GlobalMaxPool": lambda x: _max(x, range(2, len(x.shape))),
    "Greater": functools.partial(balls.compared, np.greater),
    "GreaterOrEqual": functools.partial(balls.compared, np.greater_equal),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: multiply(x, _hard_sigmoid(x, 1 / 6)),
    "Identity": lambda x: x,
    "InstanceNormalization": _instance_norm,
    "IsNaN": _is_nan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha: _prelu(x, _like(x, alpha)),
    "Less": functools.partial(balls.compared, np.less),
    "LessOrEqual": functools.partial(balls.compared, np.less_equal),
    "Log": _saturating(np.log),
    "MatMul": _matmul,
    "Max": functools.partial(balls.extreme, np.maximum),
    "MaxPool": windows.max_pool,
    "Min": functools.partial(balls.extreme, np.minimum),
    "Mish": lambda x: multiply(x, _tanh(_softplus(x))),
    "Mod": _arithmetic(None, np.mod),
    "Mul": _arithmetic(multiply, np.multiply),
    "Neg": balls.negative,
    "Not": lambda x: x._replace(centre=~x.centre),
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": _pow,
    "Range": lambda *ends: given(np.arange(*(end.centre for end in ends))),
    "Reciprocal": lambda x: divide(_like(x, 1), x),
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceSum": _sum,
    "Relu": lambda x: _clip(x, _like(x, 0)),
    "Reshape": _reshape,
    "Resize": windows.resize,
    "Round": functools.partial(balls.stepped, np.rint),
    "Shape": lambda x: given(x.shape, np.int64),
    "Sigmoid": _sigmoid,
    "Sign": functools.partial(balls.stepped, np.sign),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: balls.softmax(x, axis),
    "Softplus": _softplus,
    "Split": _split,
    "Sqrt": _sqrt,
    "Squeeze": lambda x, axes: moved(lambda a: a.squeeze(_integers(axes)), x),
    "Sub": _arithmetic(subtract, np.subtract),
    "Tanh": _tanh,
    "Transpose": lambda x, perm: moved(lambda a: a.transpose(perm), x),
    "Unsqueeze": lambda x, axes: moved(lambda a: np.expand_dims(a, _integers(axes)), x),
    "Where": balls.chosen,
}


def run_node(node, *runs):
    """Adds the node's results to each run's balls, which are keyed by name."""
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()}
    with np.errstate(all="ignore"):
        for values in runs:
            results = OPERATORS[node.op_type](*(values[name] if name else None for name in node.input), **attributes)
            values.update(zip(node.output, results if isinstance(results, list) else [results]))


def run(model, feeds):
    """The ball of every value in the model, for each set of inputs."""
    constants = {tensor.name: given(onnx.numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    runs = [constants | {name: given(array) for name, array in feed.items()} for feed in feeds]
    for node in model.graph.node:
        run_node(node, *runs)
    return runs
