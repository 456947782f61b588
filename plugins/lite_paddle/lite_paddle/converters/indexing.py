"""Reading and writing at positions that data gives."""

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas
from lite_core.toolkit.boxes import true_positions
from lite_core.toolkit.formulas import flat, move_axis
from lite_paddle.converters.common import pick
from lite_paddle.converters.ragged import Ragged
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


def _index_list(b: GraphBuilder, index: Value) -> Value:
    """Paddle accepts indices of shape [n, 1] as well as [n]."""
    return b.squeeze(index, [1]) if index.rank == 2 else index


@converts("lookup_table lookup_table_v2", pir="embedding(Ids W)")
def embedding(b: GraphBuilder, op: Operation) -> Value:
    table, ids, padding = op.input("W"), op.input("Ids"), op.integer("padding_idx", -1)
    ids = b.squeeze(ids, [-1]) if op.type == "lookup_table" else ids
    if padding == -1:
        return b.gather(table, ids, wraps=False)
    if not table.is_constant:
        return b.where(b.unsqueeze(b.binary("equal", ids, padding), [-1]), 0, b.gather(table, ids, wraps=False))
    if table.constant[padding].any():
        rows = table.constant.copy()
        rows[padding] = 0
        table = b.constant(rows)
    return b.gather(table, ids, wraps=False)


@converts("gather", pir="gather(X Index Axis)")
@converts("index_select", pir="index_select(X Index)")
def gather(b: GraphBuilder, op: Operation) -> Value:
    return b.gather(op.input(), _index_list(b, op.input("Index")), op.integer("Axis axis dim", 0))


@converts("gather_nd", pir="gather_nd(X Index)")
def gather_nd(b: GraphBuilder, op: Operation) -> Value:
    x, index = op.input(), op.input("Index")
    return b.expand(x, index.shape[:-1] + x.shape) if index.shape[-1] == 0 else b.apply(ops.GatherNdParam(), x, index)


@converts("take_along_axis", pir="take_along_axis(Input Index)", outputs="Result")
@converts("index_sample", pir="index_sample(X Index)")
def take_along_axis(b: GraphBuilder, op: Operation) -> Value:
    x = op.input("Input X")
    return b.apply(ops.TakeAlongAxisParam(ops.resolve_axis(op.integer("Axis axis", 1), x.rank)), x, op.input("Index"))


@converts("put_along_axis", pir="put_along_axis(Input Index Value)", outputs="Result")
def put_along_axis(b: GraphBuilder, op: Operation) -> Value:
    x, index, updates = op.input("Input"), op.input("Index"), op.input("Value")
    reductions = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
    axis, reduction = (
        ops.resolve_axis(op.integer("Axis axis"), x.rank),
        op.choice("Reduce reduce", reductions, "assign"),
    )
    for i, size in enumerate(index.shape):
        updates = b.narrow(updates, i, 0, size)
    if reduction != "none" and not op.flag("Include_self include_self", True):
        neutral = updates if reduction in ("max", "min") else b.full(index.shape, reduction == "mul", x.dtype)
        x = b.apply(ops.PutAlongAxisParam(axis), x, index, neutral)
    return b.apply(ops.PutAlongAxisParam(axis, reduction), x, index, updates)


@converts("scatter", pir="scatter(X Ids Updates)")
def scatter(b: GraphBuilder, op: Operation) -> Value:
    x, rows = op.input(), b.unsqueeze(flat(b, op.input("Ids")), [1])
    updates = b.narrow(b.reshape(op.input("Updates"), (-1, *x.shape[1:])), 0, 0, rows.shape[0])
    if op.flag("overwrite", True):
        return b.apply(ops.ScatterNdParam(), x, rows, updates)
    cleared = b.apply(ops.ScatterNdParam(), x, rows, b.full(updates.shape, 0, x.dtype))
    return b.apply(ops.ScatterNdParam("add"), cleared, rows, updates)


@converts("scatter_nd_add", pir="scatter_nd_add(X Index Updates)")
def scatter_add(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(ops.ScatterNdParam("add"), op.input(), op.input("Index"), op.input("Updates"))


@converts("index_add", pir="index_add(X Index AddValue)")
def index_add(b: GraphBuilder, op: Operation) -> Value:
    axis = op.integer("axis", 0)
    x, updates = (move_axis(b, op.input(name), axis, 0) for name in ("X", "AddValue"))
    return move_axis(b, b.apply(ops.ScatterNdParam("add"), x, b.unsqueeze(op.input("Index"), [1]), updates), 0, axis)


def _coordinates(b: GraphBuilder, indices: list[Value]) -> Value:
    """NumPy-style index tensors, masks among them, as rows of coordinates."""
    lists = []
    for index in indices:
        if index.dtype.kind == "b":
            found = formulas.nonzero(b, index)
            lists += [pick(b, found, 1, axis) for axis in range(index.rank)]
        else:
            lists.append(b.cast(index, np.int64))
    shape = sizes.broadcast_shapes(*(index.shape for index in lists))
    return b.stack([b.expand(index, shape) for index in lists], -1)


@converts("index_put", pir="index_put(x indices value)", outputs="out")
def index_put(b: GraphBuilder, op: Operation) -> Value:
    x, indices, adds = op.input("x"), op.inputs("indices"), op.flag("accumulate")
    value = b.cast(op.input("value"), x.dtype)
    if len(indices) == 1 and indices[0].dtype.kind == "b" and value.type.size == 1 and not adds:
        mask = b.reshape(indices[0], indices[0].shape + (1,) * (x.rank - indices[0].rank))
        return b.where(mask, b.reshape(value, ()), x)
    rows = _coordinates(b, indices)
    shape = rows.shape[:-1] + x.shape[sum(index.rank if index.dtype.kind == "b" else 1 for index in indices) :]
    updates = b.expand(b.reshape(value, value.shape[max(value.rank - len(shape), 0) :]), shape)
    return b.apply(ops.ScatterNdParam("add" if adds else "none"), x, rows, updates)


@converts("where_index", pir="nonzero(Condition)")
def nonzero(b: GraphBuilder, op: Operation) -> Value:
    return formulas.nonzero(b, op.input("Condition"))


@converts("masked_select", pir="masked_select(X Mask)")
def masked_select(b: GraphBuilder, op: Operation) -> Value:
    x, mask = op.input(), op.input("Mask")
    shape = sizes.broadcast_shapes(x.shape, mask.shape)
    return b.gather(flat(b, b.expand(x, shape)), true_positions(b, b.expand(mask, shape)))


@converts(
    "unique unique_with_counts", pir="unique(X) -> Out Indices Index Counts", outputs="Out Index Indices Counts Count"
)
def unique(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    x, axes, dtype = op.input(), op.integers("axis", []), op.dtype("dtype", np.int64)
    distinct, firsts, inverse, counts = formulas.unique(
        b, x, next(iter(axes), None), is_sorted=op.flag("is_sorted", op.is_pir)
    )
    return distinct, *(b.cast(value, dtype) for value in (inverse, firsts, counts, counts))


@converts("repeat_interleave", pir="repeat_interleave repeat_interleave_with_tensor_index(X RepeatsTensor)")
def repeat_interleave(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    axis = ops.resolve_axis(op.integer("dim axis", 0), x.rank)
    if not op.has("RepeatsTensor"):
        return formulas.repeat(b, x, axis, op.integer("Repeats repeats"))
    runs = Ragged.from_lengths(b, b.expand(op.input("RepeatsTensor"), [x.shape[axis]]))
    return b.gather(x, runs.sequence_of_row, axis)
