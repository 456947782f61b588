"""Quantised models, computed in float. A scale is the largest magnitude, not the step."""

import math

from lite_core.graph import GraphBuilder, Value, lowering
from lite_paddle.converters.common import as_floats, less, round_half_away
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation


def _levels(op: Operation) -> int:
    """The whole number that a value as large as the scale becomes."""
    return op.integer("qmax", 2 ** (op.choice("bit_length", range(2, 33), 8) - 1) - 1)


def _along(b: GraphBuilder, scale: Value, x: Value, axis: int) -> Value:
    scale = b.cast(scale, x.dtype)
    return b.reshape(scale, ()) if scale.type.size == 1 else lowering.per_channel(b, scale, x, axis)


def _quantised(b: GraphBuilder, op: Operation, x: Value, scale: Value, round_type: int) -> Value:
    levels = _levels(op)
    steps = b.mul(x, b.mul(b.div(1, b.where(less(b, 1e-30, scale), scale, b.add(scale, 1e-6))), levels))
    if op.choice("round_type", (0, 1), round_type) == 0:
        return b.clip(b.unary("round", steps), op.integer("qmin", -levels - 1), levels)
    return b.clip(round_half_away(b, steps), -levels, levels)


@converts("quantize_linear dequantize_linear", pir="quantize_linear dequantize_linear(X Scale ZeroPoint)")
def linear(b: GraphBuilder, op: Operation) -> Value:
    """Paddle does not read the zero point."""
    x = as_floats(b, op.input())
    if op.flag("only_observer"):
        return x
    scale = _along(b, op.input("Scale"), x, op.integer("quant_axis", 0))
    return _quantised(b, op, x, scale, 0) if op.type == "quantize_linear" else b.mul(x, b.div(scale, _levels(op)))


_STORED = (
    "fake_quantize_range_abs_max fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max"
)
_MEASURED = "fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max"


@converts("fake_channel_wise_quantize_abs_max", outputs="Out OutScale")
@converts(f"{_STORED} {_MEASURED}", pir=f"{_STORED} {_MEASURED}(X InScale)", outputs="Out OutScale")
def fake_quantise(b: GraphBuilder, op: Operation) -> tuple[Value, Value | None]:
    x, axis, measured = op.input(), op.integer("quant_axis", 0), None
    if op.type == "fake_channel_wise_quantize_abs_max" and op.flag("is_test"):
        measured = op.scope.lookup(op.operator.outputs["OutScale"][0]).tensor  # saved by training
    elif not op.has("InScale"):
        axes = [i for i in range(x.rank) if i != axis or "channel_wise" not in op.type]
        measured = b.reshape(b.reduce("max", b.unary("abs", x), axes), [-1])
    scale = _along(b, measured or op.input("InScale"), x, axis)
    steps = _quantised(b, op, x, scale, 1)
    return b.mul(steps, b.div(scale, _levels(op))) if "dequantize" in op.type else steps, measured


@converts("fake_dequantize_max_abs dequantize_abs_max", pir="fake_dequantize_max_abs dequantize_abs_max(X Scale)")
def dequantise(b: GraphBuilder, op: Operation) -> Value:
    x = as_floats(b, op.input())
    return b.mul(x, b.div(op.scalar("Scale", x.dtype), op.number("max_range")))


@converts("fake_channel_wise_dequantize_max_abs", pir="fake_channel_wise_dequantize_max_abs(X Scales)")
def dequantise_channels(b: GraphBuilder, op: Operation) -> Value:
    """One scale: of weights, along `quant_axis`. Two: of a layer's result, by its weights' and its input's."""
    x, (channel_scale, *others) = as_floats(b, op.input()), op.inputs("Scales")
    rows, bits = op.integer("x_num_col_dims", 1), op.integers("quant_bits", [8])[: 1 + len(others)]
    if not all(2 <= count <= 32 for count in bits):
        op.refuse("quant_bits", bits)
    scale = _along(b, channel_scale, x, rows if others or rows > 1 else op.integer("quant_axis", 0))
    for other in others:
        scale = b.mul(scale, b.reshape(other, ()))
    return b.mul(x, b.div(scale, math.prod(2 ** (count - 1) - 1 for count in bits)))


@converts("moving_average_abs_max_scale", pir="moving_average_abs_max_scale(X)")
def observe(b: GraphBuilder, op: Operation) -> Value:
    return op.input()
