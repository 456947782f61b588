"""Operators that draw random numbers. They follow ONNX's distributions, and no engine's numbers."""

from collections.abc import Sequence

import numpy as np

from lite_core import UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_core.toolkit.host_ops import RandomParam
from lite_onnx.converters import converts
from lite_onnx.converters.common import FLOAT32
from lite_onnx.operation import Ints


def _draw(
    b: GraphBuilder, op: str, shape: Sequence[Dim], dtype: np.dtype, seed: float | None, first: float, second: float
) -> Value:
    if dtype.kind != "f":
        raise UnsupportedError(f"random numbers of type {dtype} are not supported")
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return b.apply(RandomParam(tuple(shape), dtype, first, second, bits, op=op))


@converts("RandomUniform")
def random_uniform(
    b: GraphBuilder,
    *,
    shape: Ints,
    dtype: np.dtype = FLOAT32,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, "random_uniform", shape, dtype, seed, low, high)


@converts("RandomNormal")
def random_normal(
    b: GraphBuilder,
    *,
    shape: Ints,
    dtype: np.dtype = FLOAT32,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return _draw(b, "random_normal", shape, dtype, seed, mean, abs(scale))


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
    return _draw(b, "random_uniform", x.shape, dtype or x.dtype, seed, low, high)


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
    return _draw(b, "random_normal", x.shape, dtype or x.dtype, seed, mean, abs(scale))


@converts("Bernoulli")
def bernoulli(b: GraphBuilder, chance: Value, *, dtype: np.dtype | None = None, seed: float | None = None) -> Value:
    draws = _draw(b, "random_uniform", chance.shape, chance.dtype, seed, 0, 1)
    return b.cast(b.binary("less_than", draws, chance), dtype or chance.dtype)
