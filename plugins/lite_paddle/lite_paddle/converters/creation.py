"""Operators that make a tensor from attributes and sizes."""

import numpy as np

from lite_core import sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit import formulas
from lite_core.toolkit.formulas import counting
from lite_core.toolkit.host_ops import RandomParam
from lite_paddle.converters.common import affine, less, literal
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation
from lite_paddle.scope import Binding

_SHAPE = "ShapeTensor ShapeTensorList shape"
_DISTRIBUTIONS = {"uniform": "random_uniform", "gaussian": "random_normal", "randint": "random_integers"}


def _fill_value(b: GraphBuilder, op: Operation, dtype: np.dtype) -> Value:
    """`value` is only a float32 in protobuf, so its text form wins."""
    text = "" if op.has("ValueTensor") else op.attribute("str_value", "")
    if not text:
        return op.scalar("ValueTensor value", dtype, 0)
    return b.constant(int(text) if text.lstrip("-").isdigit() and dtype.kind != "f" else float(text), dtype)


@converts("fill_constant empty", pir="full empty(shape)")
@converts(pir="full_with_tensor(ValueTensor ShapeTensor)")
def full(b: GraphBuilder, op: Operation) -> Value:
    dtype = op.dtype("dtype", np.float32)
    return b.full(op.sizes(_SHAPE, []), _fill_value(b, op, dtype), dtype)


@converts("fill_any_like fill_zeros_like fill_any", pir="full_like empty_like fill(X ValueTensor)")
def full_like(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    dtype = op.dtype("dtype", x.dtype)
    return b.full(x.shape, _fill_value(b, op, dtype), dtype)


@converts("fill_constant_batch_size_like", pir="full_batch_size_like(Input)")
def full_with_batch_size(b: GraphBuilder, op: Operation) -> Value:
    like, axis = op.binding("Input"), op.integer("input_dim_idx", 0)
    shape, dtype = op.sizes("shape"), op.dtype("dtype", np.float32)
    # The batch size of sequences is their number, not that of their rows.
    batch = like.lod[-1].shape[0] - 1 if like.lod and axis == 0 else like.value.shape[axis]
    shape[op.integer("output_dim_idx", 0)] = batch
    return b.full(shape, _fill_value(b, op, dtype), dtype)


@converts(pir="full_int_array()")
def integer_list(b: GraphBuilder, op: Operation) -> Value:
    return b.constant(np.array(op.integers("value"), np.int64), op.dtype("dtype", np.int64))


@converts("assign_value", pir="assign_value()")
def assign_value(b: GraphBuilder, op: Operation) -> Value:
    return literal(b, op, op.integers("shape"), op.dtype("dtype"))


@converts(
    "assign share_data memcpy memcpy_d2h memcpy_h2d", pir="assign assign_out share_data memcpy memcpy_d2h memcpy_h2d(X)"
)
@converts("print", pir="print(In)")
def assign(b: GraphBuilder, op: Operation) -> Binding:
    return op.binding("X In")


@converts(pir="builtin.copy(X)")
def copy(b: GraphBuilder, op: Operation) -> list[Binding]:
    return op.bindings("X")


@converts("shape", pir="shape shape64(Input)")
def shape(b: GraphBuilder, op: Operation) -> Binding:
    return Binding(b.sizes(op.binding("Input").value.shape, np.int64 if op.type == "shape64" else np.int32))


@converts("size", pir="numel(Input)")
def element_count(b: GraphBuilder, op: Operation) -> Value:
    return b.sizes([op.input("Input").type.size], shape=())


@converts("is_empty", pir="is_empty(X)")
def is_empty(b: GraphBuilder, op: Operation) -> Value:
    return b.sizes([sizes.equal(op.input().type.size, 0)], bool, shape=())


def _whole_size(value: Value) -> sizes.Size | int | None:
    """The integer or open size that a scalar holds, even if it was cast to a float on the way."""
    while value.producer is not None and value.producer.op in ("cast", "reshape"):
        if value.producer.inputs[0].dtype.kind == "f" and value.dtype.kind != "f":
            break
        value = value.producer.inputs[0]
    if value.scalar is not None:
        return int(value.scalar) if float(value.scalar).is_integer() else None
    return None if value.sizes is None else value.sizes.item()


@converts("range", pir="arange range_v2(Start End Step)")
def arange(b: GraphBuilder, op: Operation) -> Value:
    dtype = op.dtype("dtype", op.input("Start").dtype)
    start, end, step = bounds = [b.reshape(op.input(name), ()) for name in ("Start", "End", "Step")]
    known = [_whole_size(value) if value.dtype.kind == "f" else b.dims(value)[0] for value in bounds]
    first, last, stride = known
    if first is None or last is None or stride is None:
        start, end, step = (b.cast(value, start.dtype if dtype.kind == "f" else np.float64) for value in bounds)
        [count] = b.dims(b.cast(b.unary("ceil", b.div(b.sub(end, start), step)), np.int64))
    else:
        b.require(1 - sizes.equal(stride, 0), "a range's step cannot be zero")
        count = -((first - last) // stride)
    working = np.float32 if dtype == np.float16 else dtype
    positions = counting(b, sizes.maximum(count, 0), working)
    return b.cast(affine(b, positions, b.cast(step, working), b.cast(start, working)), dtype)


@converts("linspace", pir="linspace(Start Stop Num)")
def linspace(b: GraphBuilder, op: Operation) -> Value:
    dtype, count = op.dtype("dtype", op.input("Start").dtype), op.size("Num")
    working = np.promote_types(dtype, np.float32) if dtype.kind == "f" else np.float64
    start, stop = (b.cast(op.scalar(name, dtype), working) for name in ("Start", "Stop"))
    step, positions = b.div(b.sub(stop, start), sizes.maximum(count - 1, 1)), counting(b, count, working)
    # Each half counts from its own end, so that both ends are exact.
    rising, falling = affine(b, positions, step, start), b.sub(stop, b.mul(b.sub(count - 1, positions), step))
    return b.cast(b.where(less(b, positions, sizes.maximum(count // 2, 1)), rising, falling), dtype)


@converts("eye", pir="eye(num_rows num_columns)")
def eye(b: GraphBuilder, op: Operation) -> Value:
    rows, columns = op.size("num_rows"), op.size("num_columns", -1)
    ones = b.binary("equal", formulas.diagonal_numbers(b, rows, rows if columns == -1 else columns), 0)
    return b.cast(ones, op.dtype("dtype", np.float32))


@converts("sequence_mask", pir="sequence_mask(X MaxLenTensor)")
def sequence_mask(b: GraphBuilder, op: Operation) -> Value:
    lengths, width = b.cast(op.input(), np.int64), op.size("MaxLenTensor maxlen", -1)
    if isinstance(width, int) and width < 0:
        width = sizes.maximum(b.dims(b.reduce("max", lengths, range(lengths.rank)))[0], 0)
    return b.cast(less(b, b.arange(width), b.unsqueeze(lengths, [-1])), op.dtype("out_dtype", np.int64))


@converts("one_hot one_hot_v2", pir="one_hot(X depth_tensor)")
def one_hot(b: GraphBuilder, op: Operation) -> Value:
    ids, classes = op.input(), b.arange(op.size("depth_tensor depth"))
    if not op.flag("allow_out_of_range"):
        ids = b.gather(classes, ids, wraps=False)  # fails on an id that is out of range
    ids = ids if op.type == "one_hot" and not op.is_pir else b.unsqueeze(ids, [-1])
    return b.cast(b.binary("equal", b.cast(ids, np.int64), classes), op.dtype("dtype", np.float32))


@converts("uniform_random gaussian_random randint", pir="uniform gaussian randint(ShapeTensor min max)")
def random(b: GraphBuilder, op: Operation) -> Value:
    """From the same distribution as Paddle's, but not the same numbers."""
    op.choice("diag_num", [0], 0)
    name, shape = _DISTRIBUTIONS[op.type.removesuffix("_random")], tuple(op.sizes(_SHAPE, []))
    bounds = op.number("min mean low", -(name == "random_uniform")), op.number("max std high", 1)
    dtype = op.dtype("dtype", np.int64 if name == "random_integers" else np.float32)
    return b.apply(RandomParam(shape, dtype, *bounds, abs(op.integer("seed", 0)) or None, op=name))
