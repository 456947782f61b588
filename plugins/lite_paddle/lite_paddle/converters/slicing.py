"""Reading and overwriting slices."""

from collections.abc import Sequence
from typing import NamedTuple

from lite_core import TensorType, ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_paddle.converters.arrays import slice_array
from lite_paddle.converters.common import literal
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_BEFORE_THE_START = -(2**31)


class _Span(NamedTuple):
    """Python's `start:stop:step` on one axis, or the single position `start`."""

    axis: int
    start: Dim
    stop: Dim
    step: Dim
    is_integer_index: bool

    def of(self, b: GraphBuilder, x: Value) -> Value:
        if self.is_integer_index:
            return b.narrow(x, self.axis, self.start + sizes.less(self.start, 0) * x.shape[self.axis], 1)
        return b.slice(x, self.axis, self.start, self.stop, self.step)


def _spans(op: Operation, rank: int, integer_indexed: Sequence[int]) -> list[_Span]:
    axes = [ops.resolve_axis(axis, rank) for axis in op.integers("axes")]
    starts, stops = op.sizes("StartsTensor StartsTensorList starts", []), op.sizes("EndsTensor EndsTensorList ends", [])
    steps = op.sizes("StridesTensor StridesTensorList StepsTensorList strides steps", []) or [1] * len(axes)
    if op.predates(3, 1):  # going backwards, -1 meant "through the first element"
        stops = [
            sizes.select(sizes.less(step, 0) * sizes.equal(stop, -1), _BEFORE_THE_START, stop)
            for stop, step in zip(stops, steps, strict=True)
        ]
    return [_Span(*fields, fields[0] in integer_indexed) for fields in zip(axes, starts, stops, steps, strict=True)]


@converts("slice strided_slice", pir="slice strided_slice(Input StartsTensor EndsTensor StridesTensor)")
def take_slice(b: GraphBuilder, op: Operation) -> Value:
    x = op.input("Input")
    if op.type == "slice" and not isinstance(x.type, TensorType):
        return slice_array(b, op)
    dropped = [ops.resolve_axis(axis, x.rank) for axis in op.integers("decrease_axis", [])]
    for span in _spans(op, x.rank, dropped):
        x = span.of(b, x)
    return b.squeeze(x, dropped)


@converts("crop crop_tensor", pir="crop(X Shape Offsets)")
def crop(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    shape = op.input("Y").shape if op.has("Y") else op.sizes("Shape ShapeTensor shape")
    offsets = op.sizes("Offsets OffsetsTensor offsets", []) or [0] * x.rank
    for axis, (offset, size) in enumerate(zip(offsets, shape, strict=True)):
        x = b.narrow(x, axis, offset, sizes.select(sizes.equal(size, -1), x.shape[axis] - offset, size))
    return x


@converts("set_value", pir="set_value(Input StartsTensor EndsTensor StridesTensor)")
@converts(pir="set_value_with_tensor(Input ValueTensor StartsTensor EndsTensor StridesTensor)")
def set_slice(b: GraphBuilder, op: Operation) -> Value:
    x, dropped = op.input("Input"), op.integers("decrease_axes", [])
    value = op.optional("ValueTensor") or literal(b, op, op.integers("shape", []), x.dtype)

    def overwritten(whole: Value, spans: Sequence[_Span]) -> Value:
        if not spans:
            return _broadcast_to_slice(b, b.cast(value, x.dtype), whole.shape, dropped, op.integers("none_axes", []))
        return _put(b, whole, spans[0], overwritten(spans[0].of(b, whole), spans[1:]))

    return overwritten(x, _spans(op, x.rank, dropped))


def _broadcast_to_slice(
    b: GraphBuilder, value: Value, shape: Sequence[Dim], dropped: list[int], added: list[int]
) -> Value:
    """Broadcast to a slice as the model's code saw it, with integer indices dropped and None axes added."""
    seen: list[Dim] = []
    for axis, size in enumerate(shape):
        seen += [1] * added.count(axis) + [size] * (axis not in dropped)
    seen += [1] * sum(axis >= len(shape) for axis in added)
    seen[:0] = [1] * (value.rank - len(seen))
    return b.reshape(b.expand(value, seen), shape)


def _put(b: GraphBuilder, whole: Value, span: _Span, part: Value) -> Value:
    """`whole` with `part` in the place of the span."""
    axis = span.axis
    size, count = whole.shape[axis], part.shape[axis]
    if span.step == 1 or span.is_integer_index:
        before = b.slice(whole, axis, 0, span.start)
        end = before.shape[axis] + count
        pieces = [before, part, b.narrow(whole, axis, end, size - end)]
        return b.concat([piece for piece in pieces if piece.shape[axis] != 0] or [whole], axis)
    places = b.unsqueeze(span._replace(axis=0).of(b, b.arange(size)), [1])
    sources = b.apply(ops.ScatterNdParam(), b.arange(size), places, b.add(b.arange(count), size))
    return b.gather(b.concat([whole, part], axis), sources, axis)
