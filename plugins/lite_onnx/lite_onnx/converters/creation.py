"""Operators that make tensors from attributes and sizes."""

import numpy as np

from lite_core import ModelError, UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import Dim, equal, maximum
from lite_onnx.converters.common import one_size, positions, precise, scalar
from lite_onnx.converters.elementwise import cast
from lite_onnx.converters.table import converts
from lite_onnx.operation import Floats, Ints
from lite_onnx.ops import RandomParam

_FLOAT32 = np.dtype(np.float32)


@converts("Constant")
def constant(
    b: GraphBuilder,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    forms = zip((value, sparse_value, value_float, value_floats, value_int, value_ints), (None, None, *"ffqq"))
    given = [b.constant(form, dtype) for form, dtype in forms if form is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, not {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(b: GraphBuilder, shape: Value, *, value: np.ndarray | None = None) -> Value:
    fill = b.constant(np.float32(0) if value is None else value)
    return b.full(b.dims(shape), fill, fill.dtype)


@converts("Range")
def range_(b: GraphBuilder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    start, limit, delta = (scalar(b, value) for value in (start, limit, delta))
    if dtype.kind == "f":
        start, limit, delta = (precise(b, value) for value in (start, limit, delta))
        count = one_size(b, cast(b, b.unary("ceil", b.div(b.sub(limit, start), delta)), to=np.dtype(np.int64)), "count")
    else:
        first, last, step = (one_size(b, value, "bound") for value in (start, limit, delta))
        b.require(1 - equal(step, 0), "its step is zero")
        count = -((first - last) // step)
    steps = b.cast(b.arange(maximum(count, 0)), start.dtype)
    return b.cast(b.add(b.mul(steps, delta), start), dtype)


def _diagonal_number(b: GraphBuilder, x: Value) -> Value:
    """Column minus row, for the last two axes."""
    return b.sub(positions(b, x.shape, -1), positions(b, x.shape, -2))


@converts("EyeLike")
def eye_like(b: GraphBuilder, x: Value, *, dtype: np.dtype | None = None, k: int = 0) -> Value:
    b.require(x.rank == 2, "it takes a matrix, not {}", x.shape)
    return b.cast(b.binary("equal", _diagonal_number(b, x), k), dtype or x.dtype)


@converts("Trilu")
def triangle(b: GraphBuilder, x: Value, k: Value | None, *, upper: bool = True) -> Value:
    limit = 0 if k is None else scalar(b, k, np.int64)
    return b.where(b.binary("greater_equal" if upper else "less_equal", _diagonal_number(b, x), limit), x, 0)


@converts("OneHot")
def one_hot(b: GraphBuilder, index: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = one_size(b, b.cast(depth, np.int64), "depth")
    index = b.unsqueeze(b.cast(index, np.int64), [axis])
    index = b.where(b.binary("less_than", index, 0), b.add(index, count), index)
    axis = resolve_axis(axis, index.rank)
    classes = positions(b, (*index.shape[:axis], count, *index.shape[axis + 1 :]), axis)
    off, on = b.split(b.reshape(values, [2]), 0, [1, 1])
    return b.where(b.binary("equal", index, classes), on, off)


def _random(b: GraphBuilder, op: str, shape: tuple[Dim, ...], dtype: np.dtype, seed: float | None) -> Value:
    if dtype.kind != "f":
        raise UnsupportedError(f"random numbers of type {dtype} are not supported")
    generator = np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))
    return b.apply(RandomParam(shape, dtype, generator, op=op))


@converts("RandomUniform")
def random_uniform(
    b: GraphBuilder,
    *,
    shape: Ints,
    dtype: np.dtype = _FLOAT32,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_random(b, "random_uniform", tuple(shape), dtype, seed), high - low), low)


@converts("RandomNormal")
def random_normal(
    b: GraphBuilder,
    *,
    shape: Ints,
    dtype: np.dtype = _FLOAT32,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_random(b, "random_normal", tuple(shape), dtype, seed), scale), mean)


@converts("RandomUniformLike")
def random_uniform_like(
    b: GraphBuilder,
    x: Value,
    *,
    dtype: np.dtype | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_random(b, "random_uniform", x.shape, dtype or x.dtype, seed), high - low), low)


@converts("RandomNormalLike")
def random_normal_like(
    b: GraphBuilder,
    x: Value,
    *,
    dtype: np.dtype | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return b.add(b.mul(_random(b, "random_normal", x.shape, dtype or x.dtype, seed), scale), mean)


@converts("Bernoulli")
def bernoulli(b: GraphBuilder, chance: Value, *, dtype: np.dtype | None = None, seed: float | None = None) -> Value:
    draws = _random(b, "random_uniform", chance.shape, chance.dtype, seed)
    return b.cast(b.binary("less_than", draws, chance), dtype or chance.dtype)
