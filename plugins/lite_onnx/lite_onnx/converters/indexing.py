"""Operators that read or write at positions given by data."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.toolkit import formulas
from lite_core.toolkit.boxes import true_positions
from lite_core.toolkit.formulas import flat
from lite_onnx.converters.common import as_index, one_size, positions
from lite_onnx.converters.registry import converts

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@converts("Gather")
def gather(b: GraphBuilder, x: Value, index: Value, *, axis: int = 0) -> Value:
    axis = resolve_axis(axis, x.rank)
    position, size = index.scalar, x.shape[axis]
    if isinstance(position, int) and x.sizes is None:  # one fixed position is a slice, which needs no index
        part = b.narrow(x, axis, position + size if position < 0 else position, 1)
        return b.reshape(part, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    return b.gather(x, as_index(b, index), axis)


@converts("GatherElements")
def gather_elements(b: GraphBuilder, x: Value, index: Value, *, axis: int = 0) -> Value:
    return b.apply(ops.TakeAlongAxisParam(resolve_axis(axis, x.rank)), x, index)


@converts("GatherND")
def gather_nd(b: GraphBuilder, x: Value, index: Value, *, batch_dims: int = 0) -> Value:
    return b.apply(ops.GatherNdParam(batch_dims), x, index)


def _scatter(
    b: GraphBuilder, param: Callable[[str], ops.Param], x: Value, index: Value, updates: Value, reduction: str
) -> Value:
    if reduction != "mean":
        return b.apply(param(reduction), x, index, updates)
    wide = {"f": np.promote_types(x.dtype, np.float32).name, "u": "uint64"}.get(x.dtype.kind, "int64")
    total = b.apply(param("add"), b.cast(x, wide), index, b.cast(updates, wide))
    count = b.apply(param("add"), b.full(x.shape, 1, wide), index, b.full(updates.shape, 1, wide))
    return b.cast(b.binary("elementwise_div" if x.dtype.kind == "f" else "elementwise_floordiv", total, count), x.dtype)


@converts("ScatterElements")
def scatter_elements(
    b: GraphBuilder, x: Value, index: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    axis = resolve_axis(axis, x.rank)
    return _scatter(b, lambda how: ops.PutAlongAxisParam(axis, how), x, index, updates, reduction)


@converts("ScatterND")
def scatter_nd(b: GraphBuilder, x: Value, index: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    if index.shape[-1] == 0:  # an empty list of coordinates addresses the whole tensor
        first = b.full((*index.shape[:-1], 1), 0, np.int64)
        return b.squeeze(_scatter(b, ops.ScatterNdParam, b.unsqueeze(x, [0]), first, updates, reduction), [0])
    return _scatter(b, ops.ScatterNdParam, x, index, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    b: GraphBuilder,
    cache: Value,
    update: Value,
    starts: Value | None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = resolve_axis(axis, cache.rank)
    index = positions(b, update.shape, axis)
    if starts is not None:
        index = b.add(index, b.reshape(starts, (cache.shape[0], *[1] * (cache.rank - 1))))
    if mode == "circular":
        index = b.binary("elementwise_mod", index, cache.shape[axis])
    return b.apply(ops.PutAlongAxisParam(axis), cache, b.expand(index, update.shape), update)


@converts("ReverseSequence")
def reverse_sequence(
    b: GraphBuilder, x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    time = positions(b, x.shape, time_axis)
    lengths = b.reshape(lengths, (x.shape[batch_axis], *[1] * (x.rank - 1 - batch_axis)))
    index = b.where(b.binary("less_than", time, lengths), b.sub(b.sub(lengths, 1), time), time)
    return b.apply(ops.TakeAlongAxisParam(time_axis), x, b.expand(index, x.shape))


@converts("NonZero")
def nonzero(b: GraphBuilder, x: Value) -> Value:
    return b.transpose(formulas.nonzero(b, x), (1, 0))


@converts("Compress")
def compress(b: GraphBuilder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    b.require(condition.rank == 1, "its condition must be a vector, not {}", condition.shape)
    index = true_positions(b, condition)
    return b.gather(flat(b, x), index) if axis is None else b.gather(x, index, axis)


@converts("TopK")
def top_k(
    b: GraphBuilder, x: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    return b.apply_all(ops.TopKParam(one_size(b, k, "k"), resolve_axis(axis, x.rank), largest), x)


@converts("Unique")
def unique(b: GraphBuilder, x: Value, *, axis: int | None = None, sorted: bool = True) -> tuple[Value, ...]:
    return formulas.unique(b, x, axis, is_sorted=sorted)
