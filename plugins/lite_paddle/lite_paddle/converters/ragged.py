"""Index arithmetic on LoD offsets, with which sequence operators become gathers."""

from __future__ import annotations

import functools

import numpy as np

from lite_core import ops, sizes
from lite_core.graph import GraphBuilder, Operand, Value
from lite_core.sizes import Dim
from lite_paddle import ops as paddle_ops
from lite_paddle.converters.common import less
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding


def running_totals(b: GraphBuilder, counts: Value) -> Value:
    """0, then the int64 sum of each prefix of a vector."""
    return b.pad(b.apply(ops.CumsumParam(0), b.cast(counts, np.int64)), [1], [0])


def lengths_of(b: GraphBuilder, offsets: Value) -> Value:
    """As int32, which Paddle's tensors of counts are."""
    return b.cast(b.sub(b.slice(offsets, 0, 1, None), b.slice(offsets, 0, 0, -1)), np.int32)


class Ragged:
    """One level of LoD over `rows` rows. Each property adds its ops to the graph the first time that it is used."""

    def __init__(self, b: GraphBuilder, offsets: Value, rows: Dim) -> None:
        self.b = b
        self.offsets = offsets
        self.rows = rows

    @classmethod
    def of(cls, b: GraphBuilder, op: Operation, slot: str = "X") -> Ragged:
        """An input's innermost level."""
        return cls(b, op.lod(slot)[-1], op.input(slot).shape[0])

    @classmethod
    def from_lengths(cls, b: GraphBuilder, lengths: Value, rows: Dim | None = None) -> Ragged:
        """Without `rows`, each run reads the total back from the lengths."""
        offsets = running_totals(b, b.reshape(lengths, [-1]))
        if rows is None:
            rows = sizes.maximum(b.dims(b.narrow(offsets, 0, offsets.shape[0] - 1, 1))[0], 0)
        return cls(b, offsets, rows)

    def checked(self) -> Ragged:
        """The same level. A call fails unless its offsets divide exactly the rows."""
        offsets = self.b.apply(paddle_ops.sequence.CheckedOffsetsParam(self.rows), self.offsets)
        return Ragged(self.b, offsets, self.rows)

    @property
    def count(self) -> Dim:
        return self.offsets.shape[0] - 1

    @functools.cached_property
    def starts(self) -> Value:
        return self.b.narrow(self.offsets, 0, 0, self.count)

    @functools.cached_property
    def ends(self) -> Value:
        return self.b.narrow(self.offsets, 0, 1, self.count)

    @functools.cached_property
    def lengths(self) -> Value:
        return self.b.sub(self.ends, self.starts)

    @functools.cached_property
    def longest(self) -> Dim:
        return sizes.maximum(self.b.dims(self.b.reduce("max", self.lengths, [0]))[0], 0)

    @functools.cached_property
    def sequence_of_row(self) -> Value:
        return self.b.apply(paddle_ops.sequence.SequenceOfRowParam(self.rows), self.offsets)

    @functools.cached_property
    def position_of_row(self) -> Value:
        return self.b.sub(self.b.arange(self.rows), self.per_row(self.starts))

    def per_row(self, per_sequence: Value) -> Value:
        return self.b.gather(per_sequence, self.sequence_of_row)

    def with_lod(self, x: Value) -> Binding:
        return Binding(x, (self.offsets,))

    def take(self, x: Value, rows: Value, present: Value, fill: Operand) -> Value:
        """Those rows of x where `present` holds, and `fill` elsewhere."""
        b = self.b
        filler = b.expand(b.operand(fill, x.dtype), (1, *x.shape[1:]))
        return b.gather(b.concat([x, filler], 0), b.where(present, rows, x.shape[0]))

    def padded(self, x: Value, fill: Operand = 0, width: Dim | None = None) -> Value:
        """[sequences, width, ...], by default as wide as the longest sequence."""
        b = self.b
        rows = b.add(b.unsqueeze(self.starts, [1]), b.arange(self.longest if width is None else width))
        return self.take(x, rows, less(b, rows, b.unsqueeze(self.ends, [1])), fill)

    def unpadded(self, padded: Value) -> Value:
        coordinates = self.b.stack([self.sequence_of_row, self.position_of_row], 1)
        return self.b.apply(ops.GatherNdParam(), padded, coordinates)

    def reversed(self, x: Value) -> Value:
        return self.b.gather(x, self.b.sub(self.b.sub(self.per_row(self.ends), 1), self.position_of_row))

    def windows(self, x: Value, first: int, count: Dim, fill: Operand = 0) -> Value:
        """[rows, count, ...]: for each row, the rows of its sequence from `first` steps away."""
        b = self.b
        rows = b.add(b.unsqueeze(b.arange(self.rows), [1]), b.add(b.arange(count), first))
        start, end = (b.unsqueeze(self.per_row(bound), [1]) for bound in (self.starts, self.ends))
        return self.take(
            x, rows, b.binary("logical_and", b.binary("less_equal", start, rows), less(b, rows, end)), fill
        )


def regions_of(b: GraphBuilder, op: Operation, slot: str) -> Ragged:
    """Which image each region belongs to: from a tensor of counts, else from the LoD, else all to the first image."""
    rows = op.input(slot).shape[0]
    if op.has("RoisNum"):
        return Ragged.from_lengths(b, op.input("RoisNum"), rows)
    if op.has("RoisLod"):
        return Ragged(b, b.cast(op.input("RoisLod"), np.int64), rows)
    return Ragged.of(b, op, slot) if op.binding(slot).lod else Ragged(b, b.sizes([0, rows]), rows)


def even_offsets(b: GraphBuilder, count: Dim, length: Dim) -> Value:
    """The offsets of `count` sequences of one length."""
    return b.mul(b.arange(count + 1), length)
