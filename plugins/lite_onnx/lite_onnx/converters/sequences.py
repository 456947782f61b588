"""Sequences and optionals within a model.

A sequence is a list of values for as long as its length is known at load, and a tensor array after that.
"""

from typing import Any

import numpy as np

from lite_core import ShapeError, TensorType, UnsupportedError, limits, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_onnx.converters import converts
from lite_onnx.converters.common import FLOAT32, one_size, scalar
from lite_onnx.operation import NOTHING, Item, as_value, nothing


def _sequence(item: Item) -> Item:
    if isinstance(item, Value) and isinstance(item.type, TensorType):
        raise ShapeError(f"it takes a sequence, not {item}")
    return item


def _fixed_position(sequence: Item, position: Value | None, default: int, room: int = 0) -> int | None:
    """None if the sequence or the position is known only at run time."""
    index = default if position is None else position.scalar
    if not isinstance(sequence, list) or index is None:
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
def at(b: GraphBuilder, sequence: Any, position: Value) -> Value:
    if (index := _fixed_position(_sequence(sequence), position, 0)) is not None:
        return sequence[index]
    return b.apply(ops.ReadFromArrayParam(), as_value(b, sequence), position)


@converts("SequenceInsert")
def insert(b: GraphBuilder, sequence: Any, value: Value, position: Value | None) -> Item:
    end = length(b, sequence)
    if (index := _fixed_position(sequence, position or end, 0, room=1)) is not None:
        return [*sequence[:index], value, *sequence[index:]]
    if position is not None:
        raise UnsupportedError("inserting at a position that is not known at load is not supported")
    return b.apply(ops.WriteToArrayParam(), value, end, sequence)


@converts("SequenceErase")
def erase(b: GraphBuilder, sequence: Any, position: Value | None) -> Item:
    if (index := _fixed_position(_sequence(sequence), position, -1)) is None:
        raise UnsupportedError("erasing at a position that is not known at load is not supported")
    return [*sequence[:index], *sequence[index + 1 :]]


@converts("ConcatFromSequence")
def concat(b: GraphBuilder, sequence: Item, *, axis: int, new_axis: bool = False) -> Value:
    sequence = _sequence(sequence)
    if isinstance(sequence, list):
        return b.stack(sequence, axis) if new_axis else b.concat(sequence, axis)
    return b.apply(ops.ArrayToTensorParam(axis, new_axis), sequence)


@converts("SplitToSequence")
def split(b: GraphBuilder, x: Value, sizes: Value | None, *, axis: int = 0, keepdims: bool = True) -> Item:
    if sizes is not None and sizes.rank == 1:
        return b.split(x, axis, b.dims(sizes))
    total, each = x.shape[resolve_axis(axis, x.rank)], 1 if sizes is None else one_size(b, scalar(b, sizes), "split")
    if not (isinstance(total, int) and isinstance(each, int)):
        raise UnsupportedError("splitting into a number of parts that is not known at load is not supported")
    b.require(each > 0 and total // each <= limits.loop_steps, "cannot split {} into parts of {}", total, each)
    parts = [b.narrow(x, axis, start, min(each, total - start)) for start in range(0, total, each)]
    return parts if keepdims or sizes is not None else [b.squeeze(part, [axis]) for part in parts]


def _is_nothing(optional: Item | None) -> bool:
    return optional is None or (isinstance(optional, Value) and optional.type == NOTHING)


@converts("Optional")
def optional_of(b: GraphBuilder, element: Item | None, *, type: Any = None) -> Item:
    return nothing(b) if element is None else element


@converts("OptionalHasElement")
def has_element(b: GraphBuilder, optional: Item | None) -> Value:
    return b.constant(not _is_nothing(optional))


@converts("OptionalGetElement")
def element_of(b: GraphBuilder, optional: Item) -> Item:
    if _is_nothing(optional):
        raise ShapeError("the optional has no element")
    return optional
