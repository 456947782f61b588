"""RNN, GRU and LSTM, all as the core's one recurrence."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from lite_core import UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import equal
from lite_onnx.converters import converts
from lite_onnx.converters.common import forbid
from lite_onnx.operation import Floats, Operation

_REVERSE = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# For each of the core's gates, its place among ONNX's.
_GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_PEEPHOLE_ORDER = [0, 2, 1]
_CELLS = {
    ("RNN", "tanh"): "tanh",
    ("RNN", "relu"): "relu",
    ("GRU", "sigmoid", "tanh"): "gru",
    ("LSTM", "sigmoid", "tanh", "tanh"): "lstm",
}


def _cell(kind: str, activations: Sequence[str], directions: int) -> str:
    names = [name.lower() for name in activations]
    for (operator, *functions), cell in _CELLS.items():
        if operator == kind and names in ([], functions * directions, functions * 2):
            return cell
    raise UnsupportedError(f"activations={list(activations)} is not supported")


def _reordered(b: GraphBuilder, weights: Value, order: list[int]) -> Value:
    """The same [directions, gates * hidden, ...], with the gates in this order."""
    gates = b.reshape(weights, (weights.shape[0], len(order), -1))
    return b.reshape(b.gather(gates, b.constant(order), 1), weights.shape)


@converts("RNN", "GRU", "LSTM")
def recurrent(
    b: GraphBuilder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell_state: Value | None,
    peepholes: Value | None,
    *,
    op: Operation,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),  # none of the supported activations has a parameter
    activation_beta: Floats = (),
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
) -> tuple[Value, ...]:
    reverse, order = _REVERSE[direction], _GATE_ORDER[op.type]
    cell = _cell(op.type, activations, len(reverse))
    cell = "gru_reset_first" if cell == "gru" and not linear_before_reset else cell
    (directions, width, units), (first, second, features) = recurrence.shape, x.shape
    b.require(equal(units, hidden_size or units), "its weights have {} units, not {}", units, hidden_size)
    time, batch = (second, first) if layout else (first, second)

    biases = b.split(bias or b.full((directions, 2 * width), 0, x.dtype), 1, [width, width])
    weight, recurrence, input_bias, state_bias = (_reordered(b, w, order) for w in (weight, recurrence, *biases))
    rows = b.reshape(x, (first * second, features))
    rows = b.linear(rows, b.reshape(weight, (directions * width, -1)), transposed=True)
    rows = b.add(rows, b.reshape(input_bias, [-1]))

    swapped = (1, 0, 2) if layout else (0, 1, 2)
    given = (hidden, cell_state) if cell == "lstm" else (hidden,)
    zeros = b.full((directions, batch, units), 0, x.dtype)
    state = b.stack([zeros if value is None else b.transpose(value, swapped) for value in given], 0)
    if lengths is None:
        lengths = b.full([batch], time, np.int64)
    elif layout:  # a sequence that is too long would run into the next one
        forbid(b, b.binary("greater_than", lengths, time), "a sequence is longer than the input")
    y, final = b.apply_all(
        ops.RecurrentParam(cell, reverse, stride=1 if layout else batch),
        *(rows, recurrence, state_bias, state),
        b.mul(b.arange(batch), time) if layout else b.arange(batch),
        b.cast(lengths, np.int64),
        *([] if peepholes is None else [b.reshape(_reordered(b, peepholes, _PEEPHOLE_ORDER), (directions, 3, units))]),
    )
    y = b.reshape(y, (first, second, directions, units))
    finals = (b.transpose(b.squeeze(part, [0]), swapped) for part in b.split(final, 0, [1] * len(given)))
    return y if layout else b.transpose(y, (0, 2, 1, 3)), *finals
