"""Operators on LoD tensors."""

import math

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Value, lowering
from lite_core.toolkit.boxes import true_positions
from lite_core.toolkit.formulas import flat
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import less
from lite_paddle.converters.ragged import Ragged, even_offsets, running_totals
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


@converts("lod_reset")
def lod_reset(b: GraphBuilder, op: Operation) -> Binding:
    x = op.binding()
    if op.has("Y") and (op.binding("Y").lod or op.input("Y").dtype != np.int32):  # only int32 can be offsets itself
        *outer, offsets = op.lod("Y")
    else:
        outer = list(x.lod) if op.flag("append") else []
        offsets = b.cast(flat(b, op.optional("Y") or b.constant(op.integers("target_lod"))), np.int64)
    return Binding(x.tensor, (*outer, b.apply(paddle_ops.sequence.CheckedOffsetsParam(x.value.shape[0]), offsets)))


@converts("sequence_pool", pir="sequence_pool(X)")
def sequence_pool(b: GraphBuilder, op: Operation) -> Binding:
    x, ragged, fill = op.input(), Ragged.of(b, op), op.number("pad_value", 0)
    kind = op.choice("pooltype", ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"), "AVERAGE")
    present = less(b, 0, ragged.lengths)
    if kind in ("FIRST", "LAST"):
        rows = ragged.starts if kind == "FIRST" else b.sub(ragged.ends, 1)
        return Binding(ragged.take(x, rows, present, fill), op.lod()[:-1])
    y = b.reduce("max" if kind == "MAX" else "sum", ragged.padded(x, -math.inf if kind == "MAX" else 0), [1])
    if kind in ("AVERAGE", "SQRT"):
        lengths = lowering.per_channel(b, b.cast(ragged.lengths, x.dtype), x, 0)
        y = b.div(y, lengths if kind == "AVERAGE" else b.unary("sqrt", lengths))
    return Binding(b.where(lowering.per_channel(b, present, x, 0), y, fill), op.lod()[:-1])


@converts("sequence_softmax", pir="sequence_softmax(X)")
def sequence_softmax(b: GraphBuilder, op: Operation) -> Value:
    x, ragged = op.input(), Ragged.of(b, op)
    weights = b.apply(ops.SoftmaxParam(1), ragged.padded(b.reshape(x, [ragged.rows]), -math.inf))
    return b.reshape(ragged.unpadded(weights), x.shape)


@converts("sequence_conv", pir="sequence_conv(X PaddingData Filter)")
def sequence_conv(b: GraphBuilder, op: Operation) -> Value:
    op.choice("contextStride context_stride", [1], 1)
    op.choice("paddingTrainable padding_trainable", [False], False)
    x, count = op.input(), op.integer("contextLength context_length")
    windows = Ragged.of(b, op).windows(x, op.integer("contextStart context_start", 0), count)
    return b.linear(b.reshape(windows, (x.shape[0], count * x.shape[1])), op.input("Filter"))


@converts("row_conv", pir="row_conv(X Filter)")
def lookahead_conv(b: GraphBuilder, op: Operation) -> Value:
    x, weight = op.input(), op.input("Filter")
    if x.rank == 2:
        ragged, rows = Ragged.of(b, op), x
    else:
        rows = b.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
        ragged = Ragged(b, even_offsets(b, x.shape[0], x.shape[1]), rows.shape[0])
    return b.reshape(b.reduce("sum", b.mul(ragged.windows(rows, 0, weight.shape[0]), weight), [1]), x.shape)


@converts("sequence_enumerate")
def sequence_enumerate(b: GraphBuilder, op: Operation) -> Value:
    return Ragged.of(b, op).windows(flat(b, op.input()), 0, op.integer("win_size"), op.integer("pad_value", 0))


@converts("sequence_reverse")
def sequence_reverse(b: GraphBuilder, op: Operation) -> Value:
    return Ragged.of(b, op).reversed(op.input())


@converts("sequence_pad", outputs="Out Length")
def sequence_pad(b: GraphBuilder, op: Operation) -> tuple[Binding, Binding]:
    x, ragged, width = op.input(), Ragged.of(b, op), op.integer("padded_length", -1)
    if width >= 0:
        b.require(sizes.less(ragged.longest, width + 1), "a sequence of {} does not fit in {}", ragged.longest, width)
    fill = op.input("PadValue")
    padded = ragged.padded(x, b.reshape(fill, ()) if fill.type.size == 1 else fill, width if width >= 0 else None)
    return Binding(padded), Binding(ragged.lengths)


@converts("sequence_unpad")
def sequence_unpad(b: GraphBuilder, op: Operation) -> Binding:
    ragged = Ragged.from_lengths(b, op.input("Length"))
    rows = ragged.unpadded(op.input())
    return ragged.with_lod(rows if rows.rank > 1 else b.unsqueeze(rows, [1]))


@converts("sequence_expand_as")
def sequence_expand_as(b: GraphBuilder, op: Operation) -> Binding:
    x, ragged = op.input(), Ragged.of(b, op, "Y")
    _require_one_each(b, x.shape[0], ragged)
    return ragged.with_lod(ragged.per_row(x))


def _require_one_each(b: GraphBuilder, count: sizes.Dim, ragged: Ragged) -> None:
    b.require(sizes.equal(count, ragged.count), "{} items do not match {} sequences", count, ragged.count)


@converts("sequence_expand", pir="sequence_expand(X Y)")
def sequence_expand(b: GraphBuilder, op: Operation) -> Value | Binding:
    """Repeat each sequence of X, or each row if it has no LoD, once for each item in the matching sequence of Y."""
    x, lod = op.binding(), op.lod("Y")
    level = ops.resolve_axis(op.integer("ref_level", -1), len(lod))
    repeats = Ragged(b, lod[level], op.input("Y").shape[0] if level == len(lod) - 1 else lod[level + 1].shape[0] - 1)
    if not x.lod:
        _require_one_each(b, x.value.shape[0], repeats)
        return repeats.per_row(x.tensor)
    source = Ragged.of(b, op)
    _require_one_each(b, source.count, repeats)
    copies = Ragged.from_lengths(b, repeats.per_row(source.lengths))
    return copies.with_lod(
        b.gather(x.tensor, b.add(copies.per_row(repeats.per_row(source.starts)), copies.position_of_row))
    )


@converts("sequence_concat")
def sequence_concat(b: GraphBuilder, op: Operation) -> Binding:
    parts = op.bindings("X")
    if not all(part.lod for part in parts):
        op.refuse("X", "an input without LoD")
    levels = [Ragged(b, part.lod[-1], part.value.shape[0]) for part in parts]
    rows = b.concat([part.tensor for part in parts], 0)
    starts = [b.add(level.starts, sum(earlier.rows for earlier in levels[:i])) for i, level in enumerate(levels)]
    pieces = Ragged.from_lengths(b, b.stack([level.lengths for level in levels], 1), rows.shape[0])
    order = b.add(pieces.per_row(flat(b, b.stack(starts, 1))), pieces.position_of_row)
    return Binding(b.gather(rows, order), (b.narrow(pieces.offsets, 0, 0, levels[0].count + 1, len(parts)),))


@converts("sequence_slice")
def sequence_slice(b: GraphBuilder, op: Operation) -> Binding:
    source, kept = Ragged.of(b, op), Ragged.from_lengths(b, op.input("Length"))
    rows = b.add(kept.per_row(b.add(source.starts, flat(b, op.input("Offset")))), kept.position_of_row)
    # A row beyond its sequence becomes an index that the gather refuses.
    return kept.with_lod(b.gather(op.input(), b.where(less(b, rows, kept.per_row(source.ends)), rows, -1), wraps=False))


@converts("sequence_reshape")
def sequence_reshape(b: GraphBuilder, op: Operation) -> Binding:
    x, width = op.input(), op.integer("new_dim")
    y = b.reshape(x, (x.type.size // width, width))
    return Binding(y, (b.apply(paddle_ops.sequence.CheckedOffsetsParam(y.shape[0], x.shape[1], width), op.lod()[-1]),))


def _filtered(b: GraphBuilder, x: Value, offsets: Value, keep: Value) -> Binding:
    kept_before = running_totals(b, keep)
    return Binding(b.gather(x, true_positions(b, keep)), (b.gather(kept_before, offsets),))


@converts("sequence_erase")
def sequence_erase(b: GraphBuilder, op: Operation) -> Binding:
    x = op.input()
    differs = b.binary("not_equal", b.reshape(x, (x.shape[0], 1)), b.constant(op.integers("tokens"), x.dtype))
    kept = _filtered(b, x, op.lod()[-1], b.reduce("min", differs, [1]))
    return Binding(kept.value, (*op.lod()[:-1], *kept.lod))


@converts("sequence_scatter")
def sequence_scatter(b: GraphBuilder, op: Operation) -> Binding:
    places = b.stack([Ragged.of(b, op, "Ids").sequence_of_row, b.cast(flat(b, op.input("Ids")), np.int64)], 1)
    return Binding(b.apply(ops.ScatterNdParam("add"), op.input(), places, flat(b, op.input("Updates"))))


@converts("ctc_align", pir="ctc_align(Input InputLength)", outputs="Output OutputLength")
def ctc_align(b: GraphBuilder, op: Operation) -> tuple[Binding, Value | None]:
    """Drop blanks, and repeats if asked, from LoD sequences or from padded rows."""
    x, is_padded = op.input("Input"), op.has("InputLength")
    ragged = Ragged.from_lengths(b, op.input("InputLength")) if is_padded else Ragged.of(b, op, "Input")
    tokens = ragged.unpadded(x) if is_padded else flat(b, x)
    keep = b.binary("not_equal", tokens, op.integer("blank", 0))
    if op.flag("merge_repeated", True):
        keep = b.binary("logical_and", keep, b.binary("not_equal", tokens, flat(b, ragged.windows(tokens, -1, 1, -1))))
    kept = _filtered(b, tokens, ragged.offsets, keep)
    left = Ragged(b, kept.lod[0], kept.value.shape[0])
    if is_padded:
        lengths = b.cast(b.unsqueeze(left.lengths, [1]), x.dtype)
        return Binding(left.padded(kept.value, op.integer("padding_value", 0), x.shape[1])), lengths
    # With nothing left, Paddle gives a single -1.
    column = b.pad(b.unsqueeze(kept.value, [1]), (0, 0), (sizes.equal(left.rows, 0), 0), value=-1)
    return left.with_lod(column), None


@converts("crf_decoding", pir="crf_decoding(Emission Transition Label Length)", outputs="ViterbiPath")
def crf_decoding(b: GraphBuilder, op: Operation) -> Value:
    emissions, is_padded = op.input("Emission"), op.has("Length")
    ragged = Ragged.from_lengths(b, op.input("Length")) if is_padded else Ragged.of(b, op, "Emission")
    rows = ragged.unpadded(emissions) if is_padded else emissions
    tags = b.apply(paddle_ops.decoding.CrfDecodingParam(), rows, op.input("Transition"), ragged.offsets)
    if op.has("Label"):
        labels = ragged.unpadded(op.input("Label")) if is_padded else op.input("Label")
        tags = b.cast(b.binary("equal", tags, flat(b, labels)), np.int64)
    return ragged.padded(tags, 0, emissions.shape[1]) if is_padded else b.unsqueeze(tags, [1])


@converts("viterbi_decode", pir="viterbi_decode(Input Transition Length)", outputs="Scores Path")
def viterbi_decode(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    inputs = [op.input(name) for name in ("Input", "Transition", "Length")]
    return b.apply_all(paddle_ops.decoding.ViterbiParam(op.flag("include_bos_eos_tag", True)), *inputs)


@converts("gather_tree", pir="gather_tree(Ids Parents)")
def gather_tree(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(
        ops.TakeAlongAxisParam(2), op.input("Ids"), b.apply(paddle_ops.decoding.BacktrackParam(), op.input("Parents"))
    )
