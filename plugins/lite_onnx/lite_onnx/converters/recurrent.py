"""RNN, GRU and LSTM: as the core's recurrent op where it has the cell, and else as a loop."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lite_core import UnsupportedError, ops
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim, equal
from lite_onnx.arguments import Floats
from lite_onnx.converters.common import require_none
from lite_onnx.converters.recurrent_steps import Cell, Function, of_direction, step_directions
from lite_onnx.converters.registry import converts
from lite_onnx.operation import Operation

REVERSE = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# For each of the core's gates, its place among ONNX's.
GATE_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
PEEPHOLE_ORDER = [0, 2, 1]
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Each activation, with the settings that it takes and ONNX Runtime's defaults for them.
_SETTINGS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "Affine": {"alpha": 0.0, "beta": 0.0},
    "ScaledTanh": {"alpha": 0.0, "beta": 0.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 0.0},
    "Elu": {"alpha": 1.0},
}
_SPELLINGS = {name.lower(): name for name in _SETTINGS}


class _Activation(NamedTuple):
    operator: str
    settings: dict[str, float]


def read_activations(
    kind: str, names: Sequence[str], alphas: Floats, betas: Floats, directions: int
) -> list[list[_Activation]]:
    """For each direction, its activations."""
    each = len(_DEFAULT_ACTIVATIONS[kind])
    names = names or _DEFAULT_ACTIVATIONS[kind] * directions
    if len(names) not in (each * directions, each * 2) or not all(name.lower() in _SPELLINGS for name in names):
        raise UnsupportedError(f"activations={list(names)} is not supported")
    unused = {"alpha": iter(alphas), "beta": iter(betas)}
    found = []
    for operator in (_SPELLINGS[name.lower()] for name in names):
        settings = {name: next(unused[name], default) for name, default in _SETTINGS[operator].items()}
        found.append(_Activation(operator, settings))
    return [found[direction * each : (direction + 1) * each] for direction in range(directions)]


def core_cell_for(cell: str, activations: list[list[_Activation]]) -> str | None:
    """The core's name for the cell with these activations, if it has that."""
    used = {tuple(each.operator for each in direction) for direction in activations}
    if cell == "rnn":
        return "tanh" if used == {("Tanh",)} else "relu" if used == {("Relu",)} else None
    return (
        cell
        if cell != "coupled_lstm"
        and used in ({tuple(_DEFAULT_ACTIVATIONS["GRU"])}, {tuple(_DEFAULT_ACTIVATIONS["LSTM"])})
        else None
    )


def reordered(b: GraphBuilder, weights: Value, order: list[int]) -> Value:
    """The same [directions, gates * hidden, ...], with the gates in this order."""
    gates = b.reshape(weights, (weights.shape[0], len(order), -1))
    return b.reshape(b.gather(gates, b.constant(order), 1), weights.shape)


def as_functions(op: Operation, activations: Sequence[_Activation]) -> list[Function]:
    return [functools.partial(op.convert, each.operator, **each.settings) for each in activations]


def effective_clip(clip: float | None) -> float | None:
    return None if clip is None or not 0 <= clip < np.finfo(np.float32).max else clip


def check_lengths(b: GraphBuilder, lengths: Value, time: Dim) -> None:
    is_wrong = b.binary("not_equal", b.clip(lengths, 0, time), lengths)
    require_none(b, is_wrong, "a sequence is longer than the input, or its length is negative")


def zeroed_if_empty(b: GraphBuilder, states: list[Value], lengths: Value | None) -> list[Value]:
    """ONNX Runtime ends an empty sequence with zeros, not its initial state."""
    if lengths is None:
        return states
    is_empty = b.binary("equal", b.reshape(lengths, (states[0].shape[1], 1)), 0)
    return [b.where(is_empty, 0, state) for state in states]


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
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
) -> tuple[Value, ...]:
    kind, reverse, dtype = op.type, REVERSE[direction], x.dtype
    functions = read_activations(kind, activations, activation_alpha, activation_beta, len(reverse))
    cell = {
        "RNN": "rnn",
        "GRU": "gru" if linear_before_reset else "gru_reset_first",
        "LSTM": "coupled_lstm" if input_forget else "lstm",
    }[kind]
    clip = effective_clip(clip)
    core_cell = None if clip is not None else core_cell_for(cell, functions)
    lengths = lengths and b.cast(lengths, np.int64)

    (directions, width, units), (first, second, features) = recurrence.shape, x.shape
    b.require(equal(units, hidden_size or units), "its weights have {} units, not {}", units, hidden_size)
    b.require(equal(directions, len(reverse)), "its weights have {} directions, not {}", directions, len(reverse))
    time, batch = (second, first) if layout else (first, second)
    biases = b.split(bias or b.full((directions, 2 * width), 0, dtype), 1, [width, width])
    order = GATE_ORDER[kind]
    weight, recurrence, input_bias, state_bias = (reordered(b, w, order) for w in (weight, recurrence, *biases))
    peepholes = peepholes and b.reshape(reordered(b, peepholes, PEEPHOLE_ORDER), (directions, 3, units))
    rows = b.reshape(x, (first * second, features))
    rows = b.linear(rows, b.reshape(weight, (directions * width, -1)), transposed=True)
    rows = b.add(rows, b.reshape(input_bias, [-1]))

    swapped = (1, 0, 2) if layout else (0, 1, 2)
    given = (hidden, cell_state) if kind == "LSTM" else (hidden,)
    zeros = b.full((directions, batch, units), 0, dtype)
    initial = [zeros if value is None else b.transpose(value, swapped) for value in given]
    if lengths is not None and (layout or core_cell is None):  # otherwise the core's op checks this
        check_lengths(b, lengths, time)

    if core_cell is not None:
        y, final = b.apply_all(
            ops.RecurrentParam(core_cell, reverse, stride=1 if layout else batch),
            *(rows, recurrence, state_bias, b.stack(initial, 0)),
            b.mul(b.arange(batch), time) if layout else b.arange(batch),
            lengths or b.full([batch], time, np.int64),
            *filter(None, [peepholes]),
        )
        y = b.reshape(y, (first, second, directions, units))
        y = y if layout else b.transpose(y, (0, 2, 1, 3))
        finals = [b.squeeze(part, [0]) for part in b.split(final, 0, [1] * len(given))]
    else:
        cells = []
        for index in range(len(reverse)):
            own, activate = functools.partial(of_direction, b, index), as_functions(op, functions[index])
            cells.append(Cell(cell, activate, own(recurrence), own(state_bias), peepholes and own(peepholes), clip))
        steps = b.transpose(b.reshape(rows, (first, second, directions, width)), (*swapped, 3))
        y, *finals = step_directions(b, cells, reverse, steps, initial, lengths)
        y = b.transpose(y, (2, 0, 1, 3)) if layout else y

    if any(given):
        finals = zeroed_if_empty(b, finals, lengths)
    return y, *(b.transpose(state, swapped) for state in finals)
