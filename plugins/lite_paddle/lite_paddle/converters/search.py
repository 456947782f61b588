"""The text-matching family: `search_*`, and the operators on matrices whose sizes differ within a batch."""

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.formulas import flat
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import affine, less
from lite_paddle.converters.ragged import Ragged, even_offsets
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


def _as_batch(b: GraphBuilder, op: Operation, slot: str) -> Value:
    """[sequences, length, width], of an input whose sequences are all as long."""
    x, ragged = op.input(slot), Ragged.of(b, op, slot)
    b.require(sizes.equal(ragged.longest * ragged.count, ragged.rows), "its sequences must all have one length")
    return b.reshape(x, (ragged.count, ragged.longest, x.shape[1]))


@converts("search_fc search_seq_fc")
def search_fc(b: GraphBuilder, op: Operation) -> Value:
    y = b.linear(op.input(), b.transpose(op.input("W"), (1, 0)))
    return b.add(y, op.input("b")) if op.has("b") and op.flag("has_bias", True) else y


@converts("search_seq_softmax")
def search_softmax(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(ops.SoftmaxParam(1), op.input())


@converts("search_aligned_mat_mul")
def aligned_matmul(b: GraphBuilder, op: Operation) -> Binding:
    x, y = _as_batch(b, op, "X"), _as_batch(b, op, "Y")
    product = b.matmul(x, y, transpose_x=op.flag("transpose_X"), transpose_y=op.flag("transpose_Y"))
    count, rows, columns = product.shape
    return Binding(
        b.reshape(affine(b, product, op.number("alpha", 1)), (count * rows, columns)), (even_offsets(b, count, rows),)
    )


@converts("search_group_padding", outputs="Out_emb_padding Out_new Out_padding")
def group_padding(b: GraphBuilder, op: Operation) -> tuple[Binding, ...]:
    x, ragged = op.input(), Ragged.of(b, op)
    zeros, lod = b.full((ragged.rows, 1), 0, x.dtype), (even_offsets(b, ragged.count, ragged.longest),)
    padded, marks = (
        Binding(b.reshape(ragged.padded(rows, fill), (ragged.count * ragged.longest, rows.shape[1])), lod)
        for rows, fill in ((x, 0), (zeros, op.integer("pad_id")))
    )
    return padded, ragged.with_lod(zeros), marks


@converts("search_seq_depadding")
def depadding(b: GraphBuilder, op: Operation) -> Binding:
    padded, source = Ragged.of(b, op, "Pad"), Ragged.of(b, op, "Src")
    rows = b.add(source.per_row(padded.starts), source.position_of_row)
    # A row beyond its sequence becomes an index that the gather refuses.
    rows = b.where(less(b, rows, source.per_row(padded.ends)), rows, -1)
    return source.with_lod(b.gather(op.input("Pad"), rows, wraps=False))


@converts("search_attention_padding_mask", outputs="Out pad_begin")
def padding_mask(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    """Overwrite the scores of the trailing positions that Y marks as padding."""
    marks, scores = b.squeeze(_as_batch(b, op, "Y"), [2]), Ragged.of(b, op)
    count, width = marks.shape
    is_valid = b.binary("not_equal", b.cast(marks, np.int64), op.integer("pad_id"))
    lengths = b.reduce("max", b.where(is_valid, b.add(b.arange(width), 1), 0), [1])
    per_row = b.gather(lengths, b.binary("elementwise_mod", scores.sequence_of_row, count))
    masked = b.where(less(b, b.arange(width), b.unsqueeze(per_row, [1])), op.input(), op.number("mask"))
    return masked, b.cast(lengths, np.int32)


@converts("sequence_arithmetic search_seq_arithmetic")
def sequence_arithmetic(b: GraphBuilder, op: Operation) -> Value:
    """Combine matching sequences from their starts. Where Y's is shorter, X stays as it is."""
    name = op.choice("op_type", {1: "elementwise_add", 2: "elementwise_sub", 3: "elementwise_mul"}, 1)
    left, right = Ragged.of(b, op), Ragged.of(b, op, "Y")
    rows = b.add(left.per_row(right.starts), left.position_of_row)
    matched = right.take(op.input("Y"), rows, less(b, rows, left.per_row(right.ends)), name == "elementwise_mul")
    return b.binary(name, op.input(), matched)


def _matrix_offsets(op: Operation) -> tuple[Value, Value]:
    """The heights and widths of the matrices in X, as the offsets of other inputs or as X's own inner levels."""
    if op.has("ROW"):
        return op.lod("ROW")[0], op.lod("COLUMN")[0]
    _, rows, columns = op.lod()
    return rows, columns


@converts("match_matrix_tensor", outputs="Out Tmp")
def match_matrix(b: GraphBuilder, op: Operation) -> tuple[Binding, Value]:
    x, y, channels = op.input(), op.input("Y"), op.integer("dim_t", 1)
    projected = b.linear(x, b.reshape(op.input("W"), (x.shape[1], channels * y.shape[1])))
    left = b.reshape(projected, (x.shape[0], channels, y.shape[1]))
    matches, offsets = b.apply_all(paddle_ops.sequence.MatchMatrixParam(), left, y, op.lod()[0], op.lod("Y")[0])
    return Binding(matches, (offsets,)), b.reshape(projected, (projected.type.size, 1))


@converts("var_conv_2d")
def variable_conv(b: GraphBuilder, op: Operation) -> Binding:
    shape = [op.integer(name, 1) for name in ("OutputChannel", "InputChannel", "KernelH", "KernelW")]
    param = paddle_ops.sequence.VariableConvParam((op.integer("StrideH", 1), op.integer("StrideW", 1)))
    y, offsets = b.apply_all(param, flat(b, op.input()), b.reshape(op.input("W"), shape), *_matrix_offsets(op))
    return Binding(y, (offsets,))


@converts("sequence_topk_avg_pooling")
def top_k_average(b: GraphBuilder, op: Operation) -> Binding:
    rows, columns = _matrix_offsets(op)
    param = paddle_ops.sequence.TopKAverageParam(
        op.integer("channel_num"), tuple(op.integers("topks")), op.input("ROW").shape[0]
    )
    return Binding(b.apply(param, flat(b, op.input()), rows, columns), (rows,))
