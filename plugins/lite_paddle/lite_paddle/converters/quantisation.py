"""Quantised models, computed in float.

What Paddle calls a scale is the largest magnitude that can be represented. ONNX's scale is that divided by qmax.
"""

import math

from lite_core.graph import GraphBuilder, Value, lowering
from lite_paddle.converters.common import as_floats, less, round_half_away
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


def _qmax(op: Operation) -> int:
    """The largest quantised value: 127 for 8 bits."""
    return op.integer("qmax", 2 ** (op.choice("bit_length", range(2, 33), 8) - 1) - 1)


def _broadcastable(b: GraphBuilder, scale: Value, x: Value, axis: int) -> Value:
    scale = b.cast(scale, x.dtype)
    return b.reshape(scale, ()) if scale.type.size == 1 else lowering.per_channel(b, scale, x, axis)


def _quantised(b: GraphBuilder, op: Operation, x: Value, scale: Value, round_type: int) -> Value:
    qmax = _qmax(op)
    scaled = b.mul(x, b.mul(b.div(1, b.where(less(b, 1e-30, scale), scale, b.add(scale, 1e-6))), qmax))
    if op.choice("round_type", (0, 1), round_type) == 0:
        return b.clip(b.unary("round", scaled), op.integer("qmin", -qmax - 1), qmax)
    return b.clip(round_half_away(b, scaled), -qmax, qmax)


@converts("quantize_linear dequantize_linear", pir="quantize_linear dequantize_linear(X Scale ZeroPoint)")
def linear(b: GraphBuilder, op: Operation) -> Value:
    """Paddle does not read the zero point."""
    x = as_floats(b, op.input())
    if op.flag("only_observer"):
        return x
    scale = _broadcastable(b, op.input("Scale"), x, op.integer("quant_axis", 0))
    return _quantised(b, op, x, scale, 0) if op.type == "quantize_linear" else b.mul(x, b.div(scale, _qmax(op)))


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
    return b.mul(quantised, b.div(scale, _qmax(op))) if "dequantize" in op.type else quantised, measured


@converts("fake_dequantize_max_abs dequantize_abs_max", pir="fake_dequantize_max_abs dequantize_abs_max(X Scale)")
def dequantise(b: GraphBuilder, op: Operation) -> Value:
    x = as_floats(b, op.input())
    return b.mul(x, b.div(op.scalar("Scale", x.dtype), op.number("max_range")))


@converts("fake_channel_wise_dequantize_max_abs", pir="fake_channel_wise_dequantize_max_abs(X Scales)")
def dequantise_channels(b: GraphBuilder, op: Operation) -> Value:
    """With one scale, X is a weight. With two, X is a layer's result, and they are its weight's and its input's."""
    x, (channel_scale, *others) = as_floats(b, op.input()), op.inputs("Scales")
    rows, bits = op.integer("x_num_col_dims", 1), op.integers("quant_bits", [8])[: 1 + len(others)]
    if not all(2 <= count <= 32 for count in bits):
        op.refuse("quant_bits", bits)
    scale = _broadcastable(b, channel_scale, x, rows if others or rows > 1 else op.integer("quant_axis", 0))
    for other in others:
        scale = b.mul(scale, b.reshape(other, ()))
    return b.mul(x, b.div(scale, math.prod(2 ** (count - 1) - 1 for count in bits)))


@converts("moving_average_abs_max_scale", pir="moving_average_abs_max_scale(X)")
def observe(b: GraphBuilder, op: Operation) -> Value:
    return op.input()
