"""Diagonals and triangles of matrices."""

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import flat
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


@converts("tril_triu", pir="tril triu(X)")
def triangle(b: GraphBuilder, op: Operation) -> Value:
    return formulas.triangle(b, op.input(), op.integer("diagonal", 0), upper=not op.flag("lower", op.type == "tril"))


def _diagonal(b: GraphBuilder, x: Value, offset: int, first: int, second: int) -> Value:
    first, second = ops.resolve_axis(first, x.rank), ops.resolve_axis(second, x.rank)
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in (first, second)), first, second])
    *batch, rows, columns = x.shape
    count = sizes.maximum(sizes.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    return b.narrow(b.reshape(x, (*batch, rows * columns)), -1, start, count, columns + 1)


def _on_diagonal(b: GraphBuilder, x: Value, offset: int, background: float = 0) -> Value:
    """Matrices with the last axis of x on a diagonal."""
    leading = [0] * (x.rank - 1)
    line = b.pad(x, [*leading, max(offset, 0)], [*leading, max(-offset, 0)])
    size = line.shape[-1]
    on = b.binary("equal", formulas.diagonal_numbers(b, size, size), offset)
    return b.where(on, b.unsqueeze(line, [-2]), background)


@converts("diagonal trace", pir="diagonal trace(Input)")
def diagonal(b: GraphBuilder, op: Operation) -> Value:
    line = _diagonal(
        b, op.input("Input"), op.integer("offset", 0), op.integer("axis1 dim1", 0), op.integer("axis2 dim2", 1)
    )
    return b.reduce("sum", line, [-1]) if op.type == "trace" else line


@converts("diag diag_v2", pir="diag(X)")
def diag(b: GraphBuilder, op: Operation) -> Value:
    x, offset = op.input("X Diagonal"), op.integer("offset", 0)
    return (
        _diagonal(b, x, offset, 0, 1)
        if x.rank == 2
        else _on_diagonal(b, flat(b, x), offset, op.number("padding_value", 0))
    )


@converts("diag_embed", pir="diag_embed(Input)")
def diag_embed(b: GraphBuilder, op: Operation) -> Value:
    matrices = _on_diagonal(b, op.input("Input"), op.integer("offset", 0))
    rank = matrices.rank
    places = {
        ops.resolve_axis(op.integer("dim1", -2), rank): rank - 2,
        ops.resolve_axis(op.integer("dim2", -1), rank): rank - 1,
    }
    others = iter(range(rank))
    return b.transpose(matrices, [places[axis] if axis in places else next(others) for axis in range(rank)])
