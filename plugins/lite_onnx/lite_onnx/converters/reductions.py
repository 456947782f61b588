"""Operators that summarise or accumulate along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import equal, less, select
from lite_onnx.converters.common import flipped, one_size, per_axis, positions, precise, resolve_axes
from lite_onnx.converters.shapes import without_axes
from lite_onnx.converters.table import converts
from lite_onnx.operation import Operation
from lite_onnx.ops import AccumulateParam

_Reduce = Callable[[str, Value], Value]
LossReduction = Literal["none", "sum", "mean"]


def _squares(b: GraphBuilder, x: Value) -> Value:
    return b.mul(x, x)


def _log_sum_exp(b: GraphBuilder, x: Value, axes: Sequence[int], reduce: _Reduce) -> Value:
    peak = b.reduce("max", x, axes, keep_dims=True)
    peak = b.where(b.binary("less_than", b.unary("abs", peak), np.inf), peak, 0)
    total = b.unary("log", reduce("sum", b.unary("exp", b.sub(x, peak))))
    return b.add(total, b.reshape(peak, total.shape))


def _reduced(b: GraphBuilder, kind: str, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    def reduce(how: str, operand: Value) -> Value:
        return b.reduce(how, operand, axes, keep_dims=keep_dims)

    match kind:
        case "L1":
            return reduce("sum", b.unary("abs", x))
        case "L2":
            return b.unary("sqrt", reduce("sum", _squares(b, precise(b, x))))
        case "SumSquare":
            return reduce("sum", _squares(b, x))
        case "LogSum":
            return b.unary("log", reduce("sum", precise(b, x)))
        case "LogSumExp":
            return _log_sum_exp(b, precise(b, x), axes, reduce)
        case "Mean" if x.dtype.kind != "f":
            return reduce("mean", precise(b, x))
    return reduce(kind.lower(), x)


@converts(
    *(f"Reduce{k}" for k in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"))
)
def reduce_(
    b: GraphBuilder,
    x: Value,
    axes: Value | None,
    *,
    op: Operation,
    keepdims: bool = True,
    noop_with_empty_axes: bool = False,
) -> Value:
    kind = op.type.removeprefix("Reduce")
    given = () if axes is None or axes.type.size == 0 else b.dims(axes)
    chosen = resolve_axes(b, given or range(0 if noop_with_empty_axes else x.rank), x.rank)
    fixed = [axis for axis in chosen if isinstance(axis, int)]
    if len(fixed) == len(chosen):
        return b.cast(_reduced(b, kind, x, fixed, keepdims), x.dtype)
    # The axes come with the data: split each into a part that is kept and a part that is reduced, one of them 1.
    shape = x.shape
    kept = per_axis(chosen, [1] * len(chosen), shape)
    pairs = b.reshape(x, [size for new, old in zip(kept, shape) for size in (new, select(equal(new, old), 1, old))])
    rows = b.transpose(pairs, (*range(0, pairs.rank, 2), *range(1, pairs.rank, 2)))
    rows = b.reshape(rows, (math.prod(kept), math.prod(pairs.shape[1::2])))
    result = b.cast(_reduced(b, kind, rows, [1], False), x.dtype)
    return b.reshape(result, kept if keepdims else without_axes(shape, chosen))


@converts("ArgMax", "ArgMin")
def arg_reduce(
    b: GraphBuilder, x: Value, *, op: Operation, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> Value:
    axis = resolve_axis(axis, x.rank)
    param = ops.ArgReduceParam(axis, keepdims, op="arg_max" if op.type == "ArgMax" else "arg_min")
    return b.sub(x.shape[axis] - 1, b.apply(param, flipped(b, x, axis))) if select_last_index else b.apply(param, x)


@converts("Softmax", "LogSoftmax")
def softmax(b: GraphBuilder, x: Value, *, op: Operation, axis: int = -1) -> Value:
    name = "softmax" if op.type == "Softmax" else "log_softmax"
    return b.apply(ops.SoftmaxParam(resolve_axis(axis, x.rank), op=name), x)


@converts("Hardmax")
def hardmax(b: GraphBuilder, x: Value, *, axis: int = -1) -> Value:
    best = b.apply(ops.ArgReduceParam(resolve_axis(axis, x.rank), keep_dims=True), x)
    return b.cast(b.binary("equal", positions(b, x.shape, axis), best), x.dtype)


@converts("CumSum", "CumProd")
def accumulate(
    b: GraphBuilder, x: Value, axis: Value, *, op: Operation, exclusive: bool = False, reverse: bool = False
) -> Value:
    shape, [along] = x.shape, resolve_axes(b, [one_size(b, axis, "axis")], x.rank)
    if not isinstance(along, int):
        sides = (lambda i: less(i, along), lambda i: equal(i, along), lambda i: less(along, i))
        x = b.reshape(x, [math.prod(select(side(i), size, 1) for i, size in enumerate(shape)) for side in sides])
    position = along if isinstance(along, int) else 1
    x = flipped(b, x, position) if reverse else x
    if exclusive:
        before = per_axis([position], [1], [0] * x.rank)
        x = b.narrow(b.pad(x, before, [0] * x.rank, value=int(op.type == "CumProd")), position, 0, x.shape[position])
    x = b.apply(ops.CumsumParam(position) if op.type == "CumSum" else AccumulateParam(position, op="cumprod"), x)
    return b.reshape(flipped(b, x, position) if reverse else x, shape)


@converts("LogCumSumExp")
def log_cum_sum_exp(b: GraphBuilder, x: Value, *, axis: int = 0) -> Value:
    return b.apply(AccumulateParam(resolve_axis(axis, x.rank), op="logcumsumexp"), x)


@converts("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    b: GraphBuilder,
    x: Value,
    target: Value,
    weight: Value | None,
    *,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> Value:
    counts = b.full(target.shape, True, bool) if ignore_index is None else b.binary("not_equal", target, ignore_index)
    target = b.where(counts, target, 0)
    picked = b.squeeze(b.apply(ops.TakeAlongAxisParam(1), x, b.unsqueeze(target, [1])), [1])
    weights = b.cast(counts, x.dtype) if weight is None else b.where(counts, b.gather(weight, target), 0)
    losses = b.where(counts, b.mul(b.unary("negative", picked), weights), 0)
    if reduction == "none":
        return losses
    total, weight = (b.reduce("sum", precise(b, value), range(value.rank)) for value in (losses, weights))
    return b.cast(total if reduction == "sum" else b.div(total, weight), x.dtype)


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    b: GraphBuilder,
    scores: Value,
    labels: Value,
    weight: Value | None,
    *,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> tuple[Value, Value]:
    logs = b.apply(ops.SoftmaxParam(1, op="log_softmax"), scores)
    return negative_log_likelihood(b, logs, labels, weight, ignore_index=ignore_index, reduction=reduction), logs
