"""Quantised models. Paddle passes quantised values on as whole floats, which here are a `dequantise` with a scale of 1.

What Paddle calls a scale is the largest magnitude that can be represented. ONNX's scale is that divided by qmax.
"""

import math

import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value, lowering
from lite_paddle.converters.common import as_floats, less, round_half_away
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


def _qmax(op: Operation) -> int:
    """The largest quantised value: 127 for 8 bits."""
    return op.integer("qmax", 2 ** (op.choice("bit_length", range(2, 33), 8) - 1) - 1)


def _float_type(x: Value) -> np.dtype:
    return x.dtype if x.dtype.kind == "f" else np.dtype(np.float32)


def _broadcastable(b: GraphBuilder, scale: Value, x: Value, axis: int) -> Value:
    scale = b.cast(scale, _float_type(x))
    return b.reshape(scale, ()) if scale.type.size == 1 else lowering.per_channel(b, scale, x, axis)


def _quantised(b: GraphBuilder, op: Operation, x: Value, scale: Value, round_type: int) -> Value:
    qmax = _qmax(op)
    factor = b.mul(b.div(1, b.where(less(b, 1e-30, scale), scale, b.add(scale, 1e-6))), qmax)
    to_even = op.choice("round_type", (0, 1), round_type) == 0
    qmin = op.integer("qmin", -qmax - 1) if to_even else -qmax
    if x.dtype == np.float32 and -128 <= qmin <= qmax <= 127:
        param = ops.QuantiseParam((qmin, qmax), "even" if to_even else "away", multiplies=True)
        return _whole_floats(b, b.apply(param, x, factor, b.constant(0, np.int8)))
    scaled = b.mul(x, factor)
    return b.clip(b.unary("round", scaled) if to_even else round_half_away(b, scaled), qmin, qmax)


def _whole_floats(b: GraphBuilder, integers: Value) -> Value:
    return lowering.dequantise(b, integers, b.constant(1, np.float32), b.constant(0, np.int8))


def _integers(b: GraphBuilder, x: Value) -> Value | None:
    """x as int8, if it is that, a quantiser's result, or weights that are whole floats."""
    if x.dtype != np.float32:
        return x if x.dtype == np.int8 else None
    if x.is_constant:
        integers = b.cast(x, np.int8)
        return integers if np.array_equal(integers.constant, x.constant) else None
    node = x.producer
    return node.inputs[0] if node and node.op == "dequantise" and node.inputs[1].scalar == 1 else None


def _dequantised(b: GraphBuilder, x: Value, step: Value) -> Value:
    if (integers := _integers(b, x)) is None or step.rank > x.rank:
        return b.mul(as_floats(b, x), step)
    return lowering.dequantise(b, integers, step, b.constant(0, np.int8))


def stored_weight(b: GraphBuilder, op: Operation, slot: str, axis: int) -> Value:
    """A layer's weight. `WeightQuantization` stores integers, and gives the layer their steps along `axis`."""
    weight = op.input(slot)
    if weight.dtype not in (np.int8, np.int16) or op.is_pir:
        return weight
    if not (steps := op.numbers(f"{op.operator.inputs[slot][0]}_quant_scale", [])):
        return weight
    step = _broadcastable(b, b.constant(steps, np.float32), weight, axis)
    return lowering.dequantise(b, weight, step, b.constant(0, weight.dtype))


def layer_weight(b: GraphBuilder, x: Value, weight: Value) -> Value:
    """In older models, a layer multiplies a quantiser's result by whole floats, and its sums are dequantised."""
    is_quantised = weight.is_constant and not x.is_constant and x.dtype == weight.dtype and _integers(b, x)
    return _whole_floats(b, integers) if is_quantised and (integers := _integers(b, weight)) else weight


@converts("quantize_linear dequantize_linear", pir="quantize_linear dequantize_linear(X Scale ZeroPoint)")
def linear(b: GraphBuilder, op: Operation) -> Value:
    """Paddle does not read the zero point."""
    x = op.input()
    if op.flag("only_observer"):
        return as_floats(b, x)
    scale = _broadcastable(b, op.input("Scale"), x, op.integer("quant_axis", 0))
    if op.type == "quantize_linear":
        return _quantised(b, op, as_floats(b, x), scale, 0)
    return _dequantised(b, x, b.div(scale, _qmax(op)))


_WITH_STORED_SCALE = (
    "fake_quantize_range_abs_max fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"
)
_WITH_MEASURED_SCALE = (
    "fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max"
)


@converts("fake_channel_wise_quantize_abs_max", outputs="Out OutScale")
@converts(
    f"{_WITH_STORED_SCALE} {_WITH_MEASURED_SCALE}",
    pir=f"{_WITH_STORED_SCALE} {_WITH_MEASURED_SCALE}(X InScale)",
    outputs="Out OutScale",
)
def fake_quantise(b: GraphBuilder, op: Operation) -> tuple[Value, Value | None]:
    x, axis, measured = op.input(), op.integer("quant_axis", 0), None
    if op.type == "fake_channel_wise_quantize_abs_max" and op.flag("is_test"):
        measured = op.scope.lookup(op.operator.outputs["OutScale"][0]).tensor  # saved by training
    elif not op.has("InScale"):
        axes = [i for i in range(x.rank) if i != axis or "channel_wise" not in op.type]
        measured = b.reshape(b.reduce("max", b.unary("abs", x), axes), [-1])
    scale = _broadcastable(b, measured or op.input("InScale"), x, axis)
    quantised = _quantised(b, op, x, scale, 1)
    return _dequantised(b, quantised, b.div(scale, _qmax(op))) if "dequantize" in op.type else quantised, measured


@converts("fake_dequantize_max_abs dequantize_abs_max", pir="fake_dequantize_max_abs dequantize_abs_max(X Scale)")
def dequantise(b: GraphBuilder, op: Operation) -> Value:
    x = op.input()
    return _dequantised(b, x, b.div(op.scalar("Scale", _float_type(x)), op.number("max_range")))


@converts("fake_channel_wise_dequantize_max_abs", pir="fake_channel_wise_dequantize_max_abs(X Scales)")
def dequantise_channels(b: GraphBuilder, op: Operation) -> Value:
    """With one scale, X is a weight. With two, X is a layer's result, and they are its weight's and its input's."""
    x, (channel_scale, *others) = op.input(), op.inputs("Scales")
    rows, bits = op.integer("x_num_col_dims", 1), op.integers("quant_bits", [8])[: 1 + len(others)]
    if not all(2 <= count <= 32 for count in bits):
        op.refuse("quant_bits", bits)
    scale = _broadcastable(b, channel_scale, x, rows if others or rows > 1 else op.integer("quant_axis", 0))
    for other in others:
        scale = b.mul(scale, b.reshape(other, ()))
    return _dequantised(b, x, b.div(scale, math.prod(2 ** (count - 1) - 1 for count in bits)))


@converts("moving_average_abs_max_scale", pir="moving_average_abs_max_scale(X)")
def observe(b: GraphBuilder, op: Operation) -> Value:
    return op.input()
