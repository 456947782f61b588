"""Sums, norms, rankings and scans along axes."""

import math

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import flat, square
from lite_paddle.converters.common import widened
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_KINDS = {"all": "min", "any": "max", "amin": "min", "amax": "max"}


def _axes(op: Operation, x: Value) -> list[int]:
    """No axes at all means every axis."""
    axes = [] if op.flag("reduce_all") else op.integers("AxisTensor AxisTensorList dim axis", [0])
    return axes if axes and x.rank else list(range(x.rank))


def _norm(b: GraphBuilder, x: Value, order: float, axes: list[int], *, keep_dims: bool) -> Value:
    return b.cast(formulas.vector_norm(b, widened(b, x), order, axes, keep_dims=keep_dims), x.dtype)


def _keeps_axes(op: Operation) -> bool:
    return op.flag("keep_dim keepdim keepdims")


@converts(
    "reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_all reduce_any reduce_amax reduce_amin",
    pir="sum mean max min prod all any amax amin(X axis)",
)
def reduce(b: GraphBuilder, op: Operation) -> Value:
    x, name = op.input(), op.type.removeprefix("reduce_")
    dtype = x.dtype
    if name in ("all", "any"):
        dtype = np.dtype(bool)
    elif name == "sum":
        widens = x.dtype in (np.bool_, np.int32) and not op.predates(2, 3)
        dtype = op.dtype("out_dtype dtype", np.int64 if widens else dtype)
    working = np.float64 if name == "mean" and dtype.kind != "f" else dtype
    reduced = b.reduce(_KINDS.get(name, name), b.cast(x, working), _axes(op, x), keep_dims=_keeps_axes(op))
    return b.cast(reduced, dtype)


@converts("mean", pir="mean_all(X)")
def mean_of_all(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.reduce("mean", x, range(x.rank))


@converts("logsumexp", pir="logsumexp(X)")
def log_sum_exp(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return b.cast(formulas.log_sum_exp(b, widened(b, x), _axes(op, x), keep_dims=_keeps_axes(op)), x.dtype)


@converts(pir="var std variance(X)")
def variance(b: GraphBuilder, op: Operation) -> Value:
    x = widened(b, op.input())
    axes = _axes(op, x)
    squares = square(b, b.sub(x, b.reduce("mean", x, axes, keep_dims=True)))
    count = b.operand(math.prod(x.shape[axis] for axis in axes), x.dtype)
    degrees = b.clip(b.sub(count, op.number("correction", op.flag("unbiased"))), 0, None)
    result = b.div(b.reduce("sum", squares, axes, keep_dims=_keeps_axes(op)), degrees)
    return b.cast(b.unary("sqrt", result) if op.type == "std" else result, op.input().dtype)


@converts("p_norm", pir="p_norm(X)")
def p_norm(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    axes = list(range(x.rank)) if op.flag("asvector") else [op.integer("axis", -1)]
    return _norm(b, x, op.number("porder", 2), axes, keep_dims=_keeps_axes(op))


@converts("frobenius_norm", pir="frobenius_norm(X axis)")
def frobenius_norm(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return _norm(b, x, 2, _axes(op, x), keep_dims=_keeps_axes(op))


@converts("dist", pir="dist(X Y)")
def distance(b: GraphBuilder, op: Operation) -> Value:
    gap = b.sub(op.input(), op.input("Y"))
    return _norm(b, gap, op.number("p", 2), list(range(gap.rank)), keep_dims=False)


@converts("norm", pir="norm(X)", outputs="Out Norm")
def l2_normalise(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    x, dtype = widened(b, op.input()), op.input().dtype
    total = b.reduce("sum", square(b, x), [op.integer("axis")], keep_dims=True)
    length = b.unary("sqrt", b.add(total, op.number("epsilon", 1e-10)))
    return b.cast(b.div(x, length), dtype), b.cast(length, dtype)


@converts("cos_sim")
def cosine_similarity(b: GraphBuilder, op: Operation) -> Value:
    x, y = (b.reshape(rows, (rows.shape[0], math.prod(rows.shape[1:]))) for rows in (op.input(), op.input("Y")))
    x, y = widened(b, x), widened(b, y)
    products = b.reduce("sum", b.mul(x, y), [1], keep_dims=True)
    lengths = b.mul(formulas.vector_norm(b, x, 2, [1]), formulas.vector_norm(b, y, 2, [1]))
    return b.cast(b.div(products, lengths), op.input().dtype)


@converts("arg_max arg_min", pir="argmax argmin(X axis)")
def arg_extreme(b: GraphBuilder, op: Operation) -> Value:
    x, name = op.input(), f"arg_{op.type[-3:]}"
    if x.dtype.kind == "f":  # Paddle passes over a NaN
        x = b.where(b.binary("equal", x, x), x, -math.inf if name == "arg_max" else math.inf)
    if op.flag("flatten") or not x.rank:
        position = b.apply(ops.ArgReduceParam(0, op=name), flat(b, x))
        position = b.reshape(position, [1] * x.rank) if _keeps_axes(op) else position
    else:
        axis = ops.resolve_axis(op.integer("axis"), x.rank)
        position = b.apply(ops.ArgReduceParam(axis, _keeps_axes(op), op=name), x)
    return b.cast(position, op.dtype("dtype", np.int64))


@converts("top_k top_k_v2", pir="topk(X K)", outputs="Out Indices")
def top_k(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    x = op.input()
    axis = ops.resolve_axis(op.integer("axis", -1), x.rank)
    return b.apply_all(ops.TopKParam(op.size("K k", 1), axis, op.flag("largest", True)), x)


@converts("argsort", pir="argsort(X)", outputs="Out Indices")
def sort(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    x = op.input()
    axis = ops.resolve_axis(op.integer("axis", -1), x.rank)
    return b.apply_all(ops.TopKParam(x.shape[axis], axis, op.flag("descending")), x)


@converts("kthvalue", pir="kthvalue(X)", outputs="Out Indices")
def kth_value(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    x, k = op.input(), op.integer("k", 1)
    axis = ops.resolve_axis(op.integer("axis", -1), x.rank)
    last = [b.narrow(ranked, axis, k - 1, 1) for ranked in b.apply_all(ops.TopKParam(k, axis, largest=False), x)]
    return tuple(value if _keeps_axes(op) else b.squeeze(value, [axis]) for value in last)


@converts("searchsorted", pir="searchsorted(SortedSequence Values)")
def search_sorted(b: GraphBuilder, op: Operation) -> Value:
    boundaries, values = op.input("SortedSequence"), op.input("Values")
    boundaries, values = b.unsqueeze(boundaries, [-2]) if boundaries.rank > 1 else boundaries, b.unsqueeze(values, [-1])
    passed = b.binary("less_equal" if op.flag("right") else "less_than", boundaries, b.cast(values, boundaries.dtype))
    return b.reduce("sum", b.cast(passed, np.int32 if op.flag("out_int32") else np.int64), [-1])


@converts("cumsum cumprod logcumsumexp", pir="cumsum cumprod logcumsumexp(X axis)")
def scan(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    x = flat(b, x) if op.flag("flatten") or not x.rank else x
    axis = 0 if op.flag("flatten") else op.integer("dim axis", -1)
    return formulas.scan(b, op.type, x, axis, exclusive=op.flag("exclusive"), reverse=op.flag("reverse"))
