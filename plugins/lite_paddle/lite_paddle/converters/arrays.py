"""Tensor arrays: lists of tensors, which loops fill."""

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


def _slot_sizes(b: GraphBuilder, array: Value, axis: int) -> Value:
    def measure(i: Value) -> list[Value]:
        return [b.constant(True), b.sizes([b.apply(ops.ReadFromArrayParam(), array, i).shape[axis]], np.int32, ())]

    return b.counted_loop(b.apply(ops.ArrayLengthParam(), array), [], measure, scan_outputs=1)[0]


def _some_slots(b: GraphBuilder, array: Value, start: Value, count: Value) -> Value:
    def copy(i: Value, new: Value) -> list[Value]:
        slot = b.apply(ops.ReadFromArrayParam(), array, b.add(i, start))
        return [b.constant(True), b.apply(ops.WriteToArrayParam(), slot, i, new)]

    return b.counted_loop(count, [b.apply(ops.CreateArrayParam(array.dtype))], copy)[0]


def _from_the_front(b: GraphBuilder, position: Value, length: Value) -> Value:
    return b.where(less(b, position, 0), b.add(position, length), position)


@converts(pir="slice_array slice_array_dense(Input StartsTensor EndsTensor)")
def slice_array(b: GraphBuilder, op: Operation) -> Value:
    array, start = op.input("Input"), op.scalar("StartsTensor StartsTensorList starts", np.int64)
    if op.type == "slice_array_dense" or op.integers("decrease_axis", []):
        return b.apply(ops.ReadFromArrayParam(), array, start)
    length, stop = b.apply(ops.ArrayLengthParam(), array), op.scalar("EndsTensor EndsTensorList ends", np.int64)
    start, stop = (b.clip(_from_the_front(b, bound, length), 0, length) for bound in (start, stop))
    return _some_slots(b, array, start, b.sub(stop, start))


@converts(pir="array_pop(X)", outputs="Array Out")
def array_pop(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    array, position = op.input(), op.scalar("index", np.int64, -1)
    return b.apply(ops.SpliceArrayParam(), array, position), b.apply(ops.ReadFromArrayParam(), array, position)
