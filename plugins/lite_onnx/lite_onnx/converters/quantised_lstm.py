"""ONNX Runtime's DynamicQuantizeLSTM, which quantises its input once and its hidden state at each step."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

from lite_core import ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import equal
from lite_core.toolkit.formulas import counting
from lite_onnx.arguments import Floats
from lite_onnx.converters import recurrent
from lite_onnx.converters.quantised import minus_zero_point
from lite_onnx.converters.recurrent_steps import Cell, Function, of_direction, quantised_product, step_directions
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation


@attrs.frozen(eq=False, repr=False)
class _ExpandableLstmParam(ops.QuantisedLstmParam):
    """The core's op, with a loop of plain ops for the targets that have no kernel for it."""

    def expand(self, builder: Any, *inputs: Any) -> list[Any]:
        functions: list[Function] = [functools.partial(builder.unary, name) for name in ("sigmoid", "tanh", "tanh")]
        return self.as_loop(builder, [functions] * len(self.reverse), *inputs)

    def as_loop(self, b: GraphBuilder, functions: Sequence[Sequence[Function]], *inputs: Value) -> list[Value]:
        """`functions` are each direction's activations."""
        x, weight, scale, zero_point, state, lengths, *peepholes = inputs
        recurrent.check_lengths(b, lengths, x.shape[0])
        integers = _as_rows(b, weight, zero_point)
        kind, clip = "coupled_lstm" if self.couples_gates else "lstm", recurrent.effective_clip(self.clip)
        cells = []
        for index, activations in enumerate(functions):
            own = functools.partial(of_direction, b, index)
            peephole = own(peepholes[0]) if peepholes else None
            cells.append(Cell(kind, activations, own(integers), None, peephole, clip, own(scale), self.keeps_ended))
        y, *finals = step_directions(b, cells, self.reverse, x, _unstacked(b, state), lengths)
        return [y, b.stack(finals, 0)]


def _unstacked(b: GraphBuilder, state: Value) -> list[Value]:
    return [b.squeeze(part, [0]) for part in b.split(state, 0, [1, 1])]


def _in_gate_order(b: GraphBuilder, x: Value) -> Value:
    """The same [..., 4 * units], with the gates in the core's order."""
    gates = b.reshape(x, (*x.shape[:-1], 4, x.shape[-1] // 4))
    return b.reshape(b.gather(gates, b.constant(recurrent.GATE_ORDER["LSTM"]), x.rank - 1), x.shape)


def _signed_weights(b: GraphBuilder, weight: Value, scale: Value, zero_point: Value) -> list[Value]:
    """int8[directions, depth, 4 * units], then a scale and an int32 zero point for each direction and channel."""
    b.require(weight.dtype in (np.int8, np.uint8), "its weights must be int8 or uint8, not {}", weight.dtype)
    (directions, _, width), zero_point = weight.shape, b.cast(zero_point, np.int32)
    if weight.dtype == np.uint8:
        weight, zero_point = b.cast(b.sub(b.cast(weight, np.int16), 128), np.int8), b.sub(zero_point, 128)
    per_channel = (b.expand(b.reshape(each, (directions, -1)), (directions, width)) for each in (scale, zero_point))
    return [_in_gate_order(b, each) for each in (weight, *per_channel)]


def _as_rows(b: GraphBuilder, weight: Value, zero_point: Value) -> Value:
    """The weights less their zero points, as float32[directions, 4 * units, depth]."""
    return minus_zero_point(b, b.transpose(weight, (0, 2, 1)), b.unsqueeze(zero_point, [2]))


def _project_input(b: GraphBuilder, x: Value, weight: Value, scale: Value, zero_point: Value) -> Value:
    """The product of the quantised input and every direction's weights, as [time * batch, directions * 4 * units]."""
    directions, features, width = weight.shape
    rows = b.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
    by_output = b.reshape(b.transpose(weight, (0, 2, 1)), (directions * width, features))
    integers = minus_zero_point(b, by_output, b.reshape(b.cast(zero_point, np.int8), (directions * width, 1)))
    return quantised_product(b, rows, integers, b.reshape(scale, [-1]))


def _without_unread_steps(b: GraphBuilder, x: Value, lengths: Value | None) -> Value:
    """Zeros in the steps after the longest sequence's end, so that they do not widen the quantisation range."""
    if lengths is None:
        return x
    return b.where(b.binary("less_than", counting(b, x.shape[0], axes_after=2), b.reduce("max", lengths, [0])), x, 0)


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell_state: Value | None,
    peepholes: Value | None,
    weight_scale: Value,
    weight_zero_point: Value,
    recurrence_scale: Value,
    recurrence_zero_point: Value,
    *,
    op: Operation,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0] = 0,
) -> tuple[Value, ...]:
    """As ONNX Runtime on one thread. With more it quantises each thread's share of the batch by its own range."""
    reverse, (time, batch, _), (directions, units, width) = recurrent.REVERSE[direction], x.shape, recurrence.shape
    b.require(equal(units, hidden_size or units), "its weights have {} units, not {}", units, hidden_size)
    b.require(equal(directions, len(reverse)), "its weights have {} directions, not {}", directions, len(reverse))
    lengths = lengths and b.cast(lengths, np.int64)
    input_weights = _signed_weights(b, weight, weight_scale, weight_zero_point)
    rows = _project_input(b, _without_unread_steps(b, x, lengths), *input_weights)
    if bias is not None:
        rows = b.add(rows, b.reshape(_in_gate_order(b, b.add(*b.split(bias, 1, [width, width]))), [-1]))
    zeros = b.full((directions, batch, units), 0, x.dtype)
    inputs = [
        b.reshape(rows, (time, batch, directions, width)),
        *_signed_weights(b, recurrence, recurrence_scale, recurrence_zero_point),
        b.stack([hidden or zeros, cell_state or zeros], 0),
        lengths or b.full([batch], time, np.int64),
    ]
    if peepholes is not None:
        inputs.append(b.reshape(recurrent.reordered(b, peepholes, recurrent.PEEPHOLE_ORDER), (directions, 3, units)))

    # ONNX Runtime reads the hidden states from Y, which has zeros after a sequence's end, or without it from Y_h.
    clip, keeps_ended = recurrent.effective_clip(clip), not op.wants(0)
    param = _ExpandableLstmParam(reverse, np.inf if clip is None else clip, input_forget, keeps_ended)
    functions = recurrent.read_activations("LSTM", activations, activation_alpha, activation_beta, len(reverse))
    if recurrent.core_cell_for("lstm", functions):
        y, final = b.apply_all(param, *inputs)
    else:
        y, final = param.as_loop(b, [recurrent.as_functions(op, each) for each in functions], *inputs)
    return y, *recurrent.zeroed_if_empty(b, _unstacked(b, final), lengths)
