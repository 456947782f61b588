"""Ops that summarise, rank or normalise along axes."""

from __future__ import annotations

import math

import attrs
import numpy as np

from lite_core.errors import ShapeError
from lite_core.ops.expansion import Builder, V
from lite_core.ops.param import Param, as_axes, common_dtype, expect_rank, integer, resolve_axis, widened
from lite_core.records import frozen
from lite_core.sizes import Dim, less, maximum, minimum, require, require_equal, static
from lite_core.types import TensorType


def _reduced(shape: tuple[Dim, ...], axes: set[int], keep_dims: bool) -> list[Dim]:
    return [1 if axis in axes else size for axis, size in enumerate(shape) if keep_dims or axis not in axes]


def value_range(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind in "bf":
        return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@frozen(eq=False, repr=False)
class ReduceParam(Param):
    """Reduce over `axes`, keeping the element type. The maximum of an empty axis is the type's lowest value."""

    ops = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_prod")

    axes: tuple[int, ...] = attrs.field(converter=as_axes)
    keep_dims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(x, kinds={"reduce_mean": "f", "reduce_sum": "iuf", "reduce_prod": "iuf"}.get(self.op, "biuf"))
        axes = {resolve_axis(axis, x.rank) for axis in self.axes}
        if len(axes) != len(self.axes):
            raise ShapeError(f"axes {list(self.axes)} name one axis twice")
        return x.with_shape(_reduced(x.shape, axes, self.keep_dims))

    def reference(self, x: np.ndarray) -> np.ndarray | np.generic:
        if self.op in ("reduce_max", "reduce_min"):
            extreme, start = (np.max, 0) if self.op == "reduce_max" else (np.min, 1)
            return extreme(x, self.axes, keepdims=self.keep_dims, initial=value_range(x.dtype)[start])
        total = np.prod if self.op == "reduce_prod" else np.sum
        result = total(x, self.axes, np.float64 if x.dtype.kind == "f" else x.dtype, keepdims=self.keep_dims)
        return result / np.float64(math.prod(x.shape[a] for a in self.axes)) if self.op == "reduce_mean" else result

    def on_sizes(self, *inputs: np.ndarray) -> np.ndarray | None:
        if self.op in ("reduce_sum", "reduce_prod"):
            return np.array(self.reference(*inputs), object)
        if self.op == "reduce_mean" or not inputs[0].size or len(self.axes) != 1:
            return None
        extreme = np.frompyfunc(maximum if self.op == "reduce_max" else minimum, 2, 1)
        return np.array(extreme.reduce(inputs[0], self.axes[0], keepdims=self.keep_dims), object)


@frozen(eq=False, repr=False)
class ArgReduceParam(Param):
    """The first position of the largest or smallest value along `axis`, as int64. NaN counts as both."""

    ops = ("arg_max", "arg_min")

    axis: int = attrs.field(validator=integer)
    keep_dims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        axis = resolve_axis(self.axis, x.rank)
        require(less(0, x.shape[axis]), "axis {} of {} is empty", axis, x.shape)
        return TensorType(np.int64, _reduced(x.shape, {axis}, self.keep_dims))

    def reference(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.op == "arg_max" else np.argmin)(x, self.axis, keepdims=self.keep_dims)


@frozen(eq=False, repr=False)
class TopKParam(Param):
    """The `k` largest or smallest values along `axis` in order, and their int64 positions. Ties keep their order."""

    ops = ("top_k",)

    k: Dim
    axis: int = attrs.field(default=-1, validator=integer)
    largest: bool = True

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        axis = resolve_axis(self.axis, x.rank)
        size = x.shape[axis]
        require(minimum(less(-1, self.k), 1 - less(size, self.k)), "cannot take {} of {} values", self.k, size)
        shape = (*x.shape[:axis], self.k, *x.shape[axis + 1 :])
        return x.with_shape(shape), TensorType(np.int64, shape)

    def reference(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.moveaxis(x, self.axis, -1)
        candidates = self._candidates(rows)
        values = rows if candidates is None else np.take_along_axis(rows, candidates, -1)
        if self.largest:
            order = values.shape[-1] - 1 - np.argsort(values[..., ::-1], -1, "stable")[..., ::-1]
        else:
            order = np.argsort(values, -1, "stable")
        order = order[..., : self.k]
        order = np.moveaxis(order if candidates is None else np.take_along_axis(candidates, order, -1), -1, self.axis)
        return np.take_along_axis(x, order, self.axis), order

    def _candidates(self, rows: np.ndarray) -> np.ndarray | None:
        """The ascending positions of each row's top `k`, by a partition. None if ties or NaN call for a sort."""
        k = static(self.k)
        if not (rows.size and 0 < 4 * k <= rows.shape[-1]):
            return None
        rank = rows.shape[-1] - k if self.largest else k - 1
        bound = np.partition(rows, rank)[..., rank, None]
        positions = np.flatnonzero(~(rows < bound) if self.largest else rows <= bound)
        if positions.size != bound.size * k or (bound != bound).any():
            return None
        return (positions % rows.shape[-1]).reshape(*rows.shape[:-1], k)


@frozen(eq=False, repr=False)
class CumsumParam(Param):
    """Running sums along `axis`, each including its own element."""

    ops = ("cumsum",)

    axis: int = attrs.field(validator=integer)

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(x, kinds="iuf")
        resolve_axis(self.axis, x.rank)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.cumsum(widened(x), self.axis)


@frozen(eq=False, repr=False)
class SoftmaxParam(Param):
    """Turn the values along `axis` into weights that sum to one, or into their logarithms."""

    ops = ("softmax", "log_softmax")

    axis: int = attrs.field(default=-1, validator=integer)

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(x, kinds="f")
        resolve_axis(self.axis, x.rank)
        return x

    def reference(self, x: np.ndarray) -> np.ndarray:
        shifted = widened(x) - x.max(self.axis, keepdims=True, initial=-np.inf)
        weights = np.exp(shifted)
        total = weights.sum(self.axis, keepdims=True)
        return weights / total if self.op == "softmax" else shifted - np.log(total)

    def expand(self, builder: Builder[V], *inputs: V) -> V | None:
        shifted = builder.sub(inputs[0], builder.reduce("max", inputs[0], [self.axis], keep_dims=True))
        weights = builder.unary("exp", shifted)
        total = builder.reduce("sum", weights, [self.axis], keep_dims=True)
        return (
            builder.div(weights, total) if self.op == "softmax" else builder.sub(shifted, builder.unary("log", total))
        )


@frozen(eq=False, repr=False)
class LayerNormParam(Param):
    """Normalise the last axis, then apply the optional scale and bias, one value per position on it.

    `rms_norm` does not subtract the mean.
    """

    ops = ("layer_norm", "rms_norm")

    epsilon: float = attrs.field(default=1e-5, converter=float)

    def infer(self, x: TensorType, scale: TensorType | None = None, bias: TensorType | None = None) -> TensorType:
        common_dtype(x, scale, bias, kinds="f")
        resolve_axis(-1, x.rank)
        for weight in (scale, bias):
            if weight is not None:
                expect_rank(weight, 1, "a scale or bias")
                require_equal(weight.shape[0], x.shape[-1], "weights {} do not fit {}", weight.shape, x.shape)
        return x

    def reference(self, x: np.ndarray, scale: np.ndarray | int = 1, bias: np.ndarray | int = 0) -> np.ndarray:
        x = x.astype(np.float64)
        count = np.float64(x.shape[-1])
        if self.op == "layer_norm":
            x = x - x.sum(-1, keepdims=True) / count
        return x / np.sqrt((x * x).sum(-1, keepdims=True) / count + self.epsilon) * scale + bias

    def expand(self, builder: Builder[V], *inputs: V) -> V | None:
        wide = np.promote_types(inputs[0].dtype, np.float32)  # squares overflow float16
        x, *weights = (builder.cast(value, wide) for value in inputs)
        if self.op == "layer_norm":
            x = builder.sub(x, builder.reduce("mean", x, [-1], keep_dims=True))
        variance = builder.reduce("mean", builder.mul(x, x), [-1], keep_dims=True)
        x = builder.mul(x, builder.unary("rsqrt", builder.add(variance, self.epsilon)))
        for combine, weight in zip((builder.mul, builder.add), weights):
            x = combine(x, weight)
        return builder.cast(x, inputs[0].dtype)
