"""Sequences within a model.

A sequence is a list of values for as long as its length is known at load, and a tensor array after that.
"""

import numpy as np

from lite_core import ShapeError, TensorType, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import ceil_div, equal, less, maximum, minimum
from lite_onnx.arguments import Item, Subgraph, as_value
from lite_onnx.converters.common import FLOAT32, one_size, require_none, scalar
from lite_onnx.converters.registry import converts

_MAX_LIST_LENGTH = 256  # each part of a list costs an op


def _is_sequence(item: Item) -> bool:
    return isinstance(item, list) or not isinstance(item.type, TensorType)


def _sequence(item: Item) -> Item:
    if not _is_sequence(item):
        raise ShapeError(f"it takes a sequence, not {item}")
    return item


def _fixed_position(sequence: list[Value], position: Value | None, default: int, room: int = 0) -> int | None:
    """The position counted from the front, or None if it is known only at run time."""
    index = default if position is None else position.scalar
    if index is None:
        return None
    if not -len(sequence) <= index < len(sequence) + room:
        raise ShapeError(f"a sequence of {len(sequence)} has no position {index}")
    return int(index + len(sequence) if index < 0 else index)


@converts("SequenceEmpty")
def empty(b: GraphBuilder, *, dtype: np.dtype = FLOAT32) -> Item:
    return []


@converts("SequenceConstruct")
def construct(b: GraphBuilder, *values: Value) -> Item:
    return list(values)


@converts("SequenceLength")
def length(b: GraphBuilder, sequence: Item) -> Value:
    sequence = _sequence(sequence)
    return b.constant(len(sequence)) if isinstance(sequence, list) else b.apply(ops.ArrayLengthParam(), sequence)


@converts("SequenceAt")
def at(b: GraphBuilder, sequence: Item, position: Value) -> Value:
    if isinstance(sequence, list) and (index := _fixed_position(sequence, position, 0)) is not None:
        return sequence[index]
    if isinstance(sequence, list) and len({value.type for value in sequence}) == 1:  # no array to build on each step
        return b.gather(b.stack(sequence, 0), scalar(b, position))
    return b.apply(ops.ReadFromArrayParam(), as_value(b, _sequence(sequence)), position)


@converts("SequenceInsert")
def insert(b: GraphBuilder, sequence: Item, value: Value, position: Value | None) -> Item:
    if isinstance(sequence, list) and (index := _fixed_position(sequence, position, len(sequence), room=1)) is not None:
        return [*sequence[:index], value, *sequence[index:]]
    param = ops.SpliceArrayParam(from_end=position is None)
    return b.apply(param, as_value(b, sequence), position or b.constant(0), value)


@converts("SequenceErase")
def erase(b: GraphBuilder, sequence: Item, position: Value | None) -> Item:
    if isinstance(sequence, list) and (index := _fixed_position(sequence, position, -1)) is not None:
        return [*sequence[:index], *sequence[index + 1 :]]
    return b.apply(ops.SpliceArrayParam(), as_value(b, _sequence(sequence)), position or b.constant(-1))


@converts("ConcatFromSequence")
def concat(b: GraphBuilder, sequence: Item, *, axis: int, new_axis: bool = False) -> Value:
    sequence = _sequence(sequence)
    if isinstance(sequence, list):
        return b.stack(sequence, axis) if new_axis else b.concat(sequence, axis)
    return b.apply(ops.ArrayToTensorParam(axis, new_axis), sequence)


def _only_number(sizes: Value) -> int | None:
    """The number that fills a vector, if that is known at load. The vector's length need not be."""
    while sizes.producer is not None and sizes.producer.op in ("expand", "reshape", "cast"):
        sizes = sizes.producer.inputs[0]
    numbers = set(sizes.constant.flat) if sizes.is_constant else set()
    return int(numbers.pop()) if len(numbers) == 1 else None


def _split_by_sizes(b: GraphBuilder, x: Value, sizes: Value, axis: int) -> Item:
    total, [count] = x.shape[axis], sizes.shape
    if isinstance(count, int) and count <= _MAX_LIST_LENGTH:
        widths = b.dims(sizes)
        b.require(equal(sum(widths), total), "parts of {} do not fill an axis of {}", widths, total)
        return b.split(x, axis, widths)
    if not (width := _only_number(sizes)):
        return b.apply(ops.TensorToArrayParam(axis), x, sizes)
    b.require(equal(count * width, total), "{} parts of {} do not fill an axis of {}", count, width, total)
    return b.apply(ops.TensorToArrayParam(axis, width), x)


@converts("SplitToSequence")
def split(b: GraphBuilder, x: Value, sizes: Value | None, *, axis: int = 0, keepdims: bool = True) -> Item:
    axis = resolve_axis(axis, x.rank)
    if sizes is not None and sizes.rank == 1:
        return _split_by_sizes(b, x, sizes, axis)
    total, each = x.shape[axis], 1 if sizes is None else one_size(b, scalar(b, sizes), "split")
    b.require(less(0, each), "cannot split {} into parts of {}", total, each)
    # The specification ignores keepdims if a split is given. ONNX Runtime heeds it for a split of 1, as unbind needs.
    if not keepdims and not isinstance(each, int):
        b.require(equal(each, 1), "parts of {} cannot do without their axis", each)
        each = 1
    count, unstack = ceil_div(total, maximum(each, 1)), not keepdims and each == 1
    if isinstance(count, int) and count <= _MAX_LIST_LENGTH:
        parts = [b.narrow(x, axis, i * each, minimum(each, total - i * each)) for i in range(count)]
        return [b.squeeze(part, [axis]) for part in parts] if unstack else parts
    if isinstance(each, int) and total % each == 0:
        return b.apply(ops.TensorToArrayParam(axis, each, unstack), x)
    left = b.sub(total, b.mul(b.arange(count), each))
    return b.apply(ops.TensorToArrayParam(axis), x, b.clip(left, None, each))


@converts("SequenceMap")
def map_(b: GraphBuilder, first: Item, *others: Item, body: Subgraph) -> tuple[Item, ...]:
    """A tensor among the `others` goes whole to every step."""
    inputs = [_sequence(first), *others]
    count, *lengths = (length(b, item) for item in inputs if _is_sequence(item))
    for other in lengths:
        require_none(b, b.binary("not_equal", other, count), "its sequences differ in length")

    def step(index: Value) -> list[Value]:
        return [b.ranked(as_value(b, y)) for y in body(*(at(b, x, index) if _is_sequence(x) else x for x in inputs))]

    if isinstance(first, list):
        steps = [step(b.constant(index)) for index in range(len(first))]
        return tuple([results[output] for results in steps] for output in range(body.output_count))

    def loop_body(index: Value, *arrays: Value) -> list[Value]:
        written = [b.apply(ops.WriteToArrayParam(), y, index, array) for y, array in zip(step(index), arrays)]
        return [b.constant(True), *written]

    return b.counted_loop(count, [as_value(b, []) for _ in range(body.output_count)], loop_body)
