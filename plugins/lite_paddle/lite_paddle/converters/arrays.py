"""Tensor arrays: lists of tensors, which loops fill."""

from collections.abc import Callable

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_paddle.converters.common import less
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


@converts(pir="create_array()")
def create_array(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(ops.CreateArrayParam(op.dtype("dtype", np.float32)))


@converts("write_to_array", pir="array_write(Array X I)")
def write_to_array(b: GraphBuilder, op: Operation) -> Value:
    array = op.optional("Array") or op.scope.lookup(op.operator.written[0]).tensor
    return b.apply(ops.WriteToArrayParam(), op.input(), op.input("I"), array)


@converts("read_from_array", pir="array_read(X I)")
def read_from_array(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(ops.ReadFromArrayParam(), op.input(), op.input("I"))


@converts("lod_array_length", pir="array_length(X)")
def array_length(b: GraphBuilder, op: Operation) -> Value:
    return b.apply(ops.ArrayLengthParam(), op.input())


@converts("tensor_array_to_tensor", pir="array_to_tensor(X)", outputs="Out OutIndex")
def array_to_tensor(b: GraphBuilder, op: Operation) -> tuple[Value, Value | None]:
    array, axis = op.input(), op.integer("axis", 0)
    joined = b.apply(ops.ArrayToTensorParam(axis, op.flag("use_stack")), array)
    return joined, _slot_sizes(b, array, axis) if op.is_read("OutIndex") else None


def _counted_loop(b: GraphBuilder, count: Value, initial: Value, step: Callable[[Value, Value], Value]) -> Value:
    """Apply `step(i, value)` for each i below `count`."""

    def body(i: Value, value: Value) -> list[Value]:
        following = b.add(i, 1)
        return [less(b, following, count), following, step(i, value)]

    return b.loop(less(b, 0, count), [b.constant(0, np.int64), initial], body)[1]


def _slot_sizes(b: GraphBuilder, array: Value, axis: int) -> Value:
    def measure(i: Value, found: Value) -> Value:
        return b.concat([found, b.sizes([b.apply(ops.ReadFromArrayParam(), array, i).shape[axis]], np.int32)], 0)

    return _counted_loop(b, b.apply(ops.ArrayLengthParam(), array), b.full([0], 0, np.int32), measure)


def _some_slots(b: GraphBuilder, array: Value, count: Value, source: Callable[[Value], Value]) -> Value:
    """A new array of `count` slots, where slot i is the old one's `source(i)`."""

    def copy(i: Value, new: Value) -> Value:
        return b.apply(ops.WriteToArrayParam(), b.apply(ops.ReadFromArrayParam(), array, source(i)), i, new)

    return _counted_loop(b, count, b.apply(ops.CreateArrayParam(array.dtype)), copy)


def _from_the_front(b: GraphBuilder, position: Value, length: Value) -> Value:
    return b.where(less(b, position, 0), b.add(position, length), position)


@converts(pir="slice_array slice_array_dense(Input StartsTensor EndsTensor)")
def slice_array(b: GraphBuilder, op: Operation) -> Value:
    array, start = op.input("Input"), op.scalar("StartsTensor StartsTensorList starts", np.int64)
    if op.type == "slice_array_dense" or op.integers("decrease_axis", []):
        return b.apply(ops.ReadFromArrayParam(), array, start)
    length, stop = b.apply(ops.ArrayLengthParam(), array), op.scalar("EndsTensor EndsTensorList ends", np.int64)
    start, stop = (b.clip(_from_the_front(b, bound, length), 0, length) for bound in (start, stop))
    return _some_slots(b, array, b.sub(stop, start), lambda i: b.add(i, start))


@converts(pir="array_pop(X)", outputs="Array Out")
def array_pop(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    array = op.input()
    length = b.apply(ops.ArrayLengthParam(), array)
    gone = _from_the_front(b, op.scalar("index", np.int64, -1), length)
    rest = _some_slots(b, array, b.sub(length, 1), lambda i: b.where(less(b, i, gone), i, b.add(i, 1)))
    return rest, b.apply(ops.ReadFromArrayParam(), array, gone)
