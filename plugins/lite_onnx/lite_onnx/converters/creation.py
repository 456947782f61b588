"""Operators that make tensors from attributes and sizes."""

import numpy as np

from lite_core import ModelError
from lite_core.graph import GraphBuilder, Value
from lite_core.ops import resolve_axis
from lite_core.sizes import equal, maximum
from lite_core.toolkit import formulas
from lite_onnx.arguments import Floats, Ints
from lite_onnx.converters.common import one_size, positions, scalar, upcast
from lite_onnx.converters.elementwise import cast_value
from lite_onnx.converters.registry import converts

_CONSTANT_TYPES = (None, None, np.float32, np.float32, np.int64, np.int64)


@converts("Constant")
def constant(
    b: GraphBuilder,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    forms = zip((value, sparse_value, value_float, value_floats, value_int, value_ints), _CONSTANT_TYPES)
    given = [b.constant(form, dtype) for form, dtype in forms if form is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, not {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(b: GraphBuilder, shape: Value, *, value: np.ndarray | None = None) -> Value:
    fill = b.constant(np.float32(0) if value is None else value)
    return b.full(b.dims(shape), fill, fill.dtype)


@converts("Range")
def range_(b: GraphBuilder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    dtype = start.dtype
    start, limit, delta = (scalar(b, value) for value in (start, limit, delta))
    if dtype.kind == "f":
        start, limit, delta = (upcast(b, value) for value in (start, limit, delta))
        count = one_size(
            b, cast_value(b, b.unary("ceil", b.div(b.sub(limit, start), delta)), np.dtype(np.int64)), "count"
        )
    else:
        first, last, step = (one_size(b, value, "bound") for value in (start, limit, delta))
        b.require(1 - equal(step, 0), "its step is zero")
        count = -((first - last) // step)
    steps = b.cast(b.arange(maximum(count, 0)), start.dtype)
    return b.cast(b.add(b.mul(steps, delta), start), dtype)


@converts("EyeLike")
def eye_like(b: GraphBuilder, x: Value, *, dtype: np.dtype | None = None, k: int = 0) -> Value:
    b.require(x.rank == 2, "it takes a matrix, not {}", x.shape)
    return b.cast(b.binary("equal", formulas.diagonal_numbers(b, *x.shape), k), dtype or x.dtype)


@converts("Trilu")
def triangle(b: GraphBuilder, x: Value, k: Value | None, *, upper: bool = True) -> Value:
    return formulas.triangle(b, x, 0 if k is None else scalar(b, k, np.int64), upper=upper)


@converts("OneHot")
def one_hot(b: GraphBuilder, index: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = one_size(b, b.cast(depth, np.int64), "depth")
    index = b.unsqueeze(b.cast(index, np.int64), [axis])
    index = b.where(b.binary("less_than", index, 0), b.add(index, count), index)
    axis = resolve_axis(axis, index.rank)
    classes = positions(b, (*index.shape[:axis], count, *index.shape[axis + 1 :]), axis)
    off, on = b.split(b.reshape(values, [2]), 0, [1, 1])
    return b.where(b.binary("equal", index, classes), on, off)
