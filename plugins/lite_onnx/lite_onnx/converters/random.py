"""Operators that draw random numbers. They follow ONNX's distributions, but give other numbers than ONNX Runtime."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ShapeError, UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_core.toolkit.host_ops import RandomParam
from lite_onnx.arguments import Ints
from lite_onnx.converters.common import FLOAT32, scalar, upcast
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation, random_generator
from lite_onnx.ops import CategoricalParam

_INT32 = np.dtype(np.int32)


def _draw(
    b: GraphBuilder,
    op: Operation,
    kind: str,
    shape: Sequence[Dim],
    dtype: DTypeLike,
    seed: float | None,
    *bounds: float,
) -> Value:
    if np.dtype(dtype).kind != "f":
        raise UnsupportedError(f"random numbers of type {dtype} are not supported")
    generator = None if seed is None else random_generator(op, int(np.float64(seed).view(np.uint64)))
    first, second = bounds
    return b.apply(RandomParam(tuple(shape), np.dtype(dtype), first, second, generator=generator, op=f"random_{kind}"))


@converts("RandomUniform")
def random_uniform(
    b: GraphBuilder,
    *,
    op: Operation,
    shape: Ints,
    dtype: np.dtype = FLOAT32,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, op, "uniform", shape, dtype, seed, low, high)


@converts("RandomNormal")
def random_normal(
    b: GraphBuilder,
    *,
    op: Operation,
    shape: Ints,
    dtype: np.dtype = FLOAT32,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, op, "normal", shape, dtype, seed, mean, abs(scale))


@converts("RandomUniformLike")
def random_uniform_like(
    b: GraphBuilder,
    x: Value,
    *,
    op: Operation,
    dtype: np.dtype | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, op, "uniform", x.shape, dtype or x.dtype, seed, low, high)


@converts("RandomNormalLike")
def random_normal_like(
    b: GraphBuilder,
    x: Value,
    *,
    op: Operation,
    dtype: np.dtype | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, op, "normal", x.shape, dtype or x.dtype, seed, mean, abs(scale))


@converts("Bernoulli")
def bernoulli(
    b: GraphBuilder, probability: Value, *, op: Operation, dtype: np.dtype | None = None, seed: float | None = None
) -> Value:
    wide = upcast(b, probability)
    draws = _draw(b, op, "uniform", wide.shape, wide.dtype, seed, 0, 1)
    return b.cast(b.binary("less_than", draws, wide), dtype or probability.dtype)


@converts("Multinomial")
def multinomial(
    b: GraphBuilder,
    logits: Value,
    *,
    op: Operation,
    dtype: np.dtype = _INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    if logits.rank != 2 or sample_size < 1:
        raise ShapeError(f"cannot draw {sample_size} classes for each row of {list(logits.shape)}")
    draws = _draw(b, op, "uniform", (logits.shape[0], sample_size), np.float64, seed, 0, 1)
    return b.apply(CategoricalParam(dtype), logits, draws)


def dropped_out(b: GraphBuilder, op: Operation, x: Value, ratio: Value, seed: int | None) -> tuple[Value, Value]:
    """What `Dropout` gives in training: the result, and where it kept the input."""
    ratio = scalar(b, ratio, np.float32)
    is_kept = b.binary("greater_equal", _draw(b, op, "uniform", x.shape, np.float32, seed, 0, 1), ratio)
    return b.div(b.mul(x, b.cast(is_kept, x.dtype)), b.cast(b.sub(1, ratio), x.dtype)), is_kept
