"""Operators that summarise or accumulate along axes."""

import math
from collections.abc import Sequence
from typing import Literal

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import equal, select
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import flipped, square
from lite_onnx.converters.common import one_size, per_axis, positions, resolve_axes, sizes_around, upcast, without_axes
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation

LossReduction = Literal["none", "sum", "mean"]


def _reduced(b: GraphBuilder, kind: str, x: Value, axes: Sequence[int], keep_dims: bool) -> Value:
    def reduce(how: str, operand: Value) -> Value:
        return b.reduce(how, operand, axes, keep_dims=keep_dims)

    match kind:
        case "L1":
            return reduce("sum", b.unary("abs", x))
        case "L2":
            return formulas.vector_norm(b, upcast(b, x), 2, axes, keep_dims=keep_dims)
        case "SumSquare":
            return reduce("sum", square(b, x))
        case "LogSum":
            return b.unary("log", reduce("sum", upcast(b, x)))
        case "LogSumExp":
            return formulas.log_sum_exp(b, upcast(b, x), axes, keep_dims=keep_dims)
        case "Mean" if x.dtype.kind != "f":
            return reduce("mean", upcast(b, x))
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
    static_axes = [axis for axis in chosen if isinstance(axis, int)]
    if len(static_axes) == len(chosen):
        return b.cast(_reduced(b, kind, x, static_axes, keepdims), x.dtype)
    # The axes are known only at run time. So each axis becomes two, a kept one and a reduced one, one of which is 1.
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
    [along] = resolve_axes(b, [one_size(b, axis, "axis")], x.rank)
    lines, position = (x, along) if isinstance(along, int) else (b.reshape(x, sizes_around(x.shape, along)), 1)
    return b.reshape(formulas.scan(b, op.type.lower(), lines, position, exclusive=exclusive, reverse=reverse), x.shape)


@converts("LogCumSumExp")
def log_cum_sum_exp(b: GraphBuilder, x: Value, *, axis: int = 0) -> Value:
    return formulas.scan(b, "logcumsumexp", x, axis)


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
    is_counted = (
        b.full(target.shape, True, bool) if ignore_index is None else b.binary("not_equal", target, ignore_index)
    )
    target = b.where(is_counted, target, 0)
    picked = b.squeeze(b.apply(ops.TakeAlongAxisParam(1), x, b.unsqueeze(target, [1])), [1])
    weights = b.cast(is_counted, x.dtype) if weight is None else b.where(is_counted, b.gather(weight, target), 0)
    losses = b.where(is_counted, b.mul(b.unary("negative", picked), weights), 0)
    if reduction == "none":
        return losses
    total, weight = (b.reduce("sum", upcast(b, value), range(value.rank)) for value in (losses, weights))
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
