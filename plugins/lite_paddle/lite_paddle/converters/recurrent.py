"""Recurrent layers, on padded batches and on LoD sequences."""

from collections.abc import Callable, Sequence

import numpy as np

from lite_core import ModelError, ops, sizes
from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.formulas import flat
from lite_paddle.converters.common import equal_parts, pick
from lite_paddle.converters.ragged import Ragged
from lite_paddle.converters.registry import converts
from lite_paddle.operation import Operation

_CELL_OF_MODE = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}
# `gru_unit` gives its activations by number.
_ACTIVATIONS = {"identity": "", "": "", "sigmoid": "sigmoid", "tanh": "tanh", "relu": "relu"} | dict(
    enumerate(("", "sigmoid", "tanh", "relu"))
)

_Step = Callable[..., Sequence[Value]]


@converts("rnn", pir="rnn(Input PreState WeightList SequenceLength) -> Out DropoutState State", outputs="Out State")
def rnn(b: GraphBuilder, op: Operation) -> tuple[Value, list[Value]]:
    x, weights, layers = op.input("Input"), op.inputs("WeightList"), op.integer("num_layers", 1)
    reverse = (False, True) if op.flag("is_bidirec") else (False,)
    directions = len(reverse)
    if len(weights) != 4 * layers * directions:
        raise ModelError(f"{layers} layers in {directions} directions do not take {len(weights)} weights")
    steps, batch, features = x.shape
    lengths = b.full([batch], steps, np.int64)
    if op.has("SequenceLength"):
        lengths = b.cast(op.input("SequenceLength"), np.int64)
    # The list holds all the matrices, then all the biases; in each half, the input's and the state's alternate.
    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    param, initial = (
        ops.RecurrentParam(op.choice("mode", _CELL_OF_MODE, "RNN_TANH"), reverse, batch),
        b.stack(op.inputs("PreState"), 0),
    )
    rows, states = b.reshape(x, (steps * batch, features)), []
    for layer in range(layers):
        own = slice(2 * directions * layer, 2 * directions * (layer + 1))
        projected = b.linear(rows, b.transpose(b.concat(matrices[own][::2], 0), (1, 0)))
        rows, state = b.apply_all(
            param,
            b.add(projected, b.concat(biases[own][::2], 0)),
            b.stack(matrices[own][1::2], 0),
            b.stack(biases[own][1::2], 0),
            b.narrow(initial, 1, layer * directions, directions),
            b.arange(batch),
            lengths,
        )
        states.append(state)
    final = b.concat(states, 1)
    return b.reshape(rows, (steps, batch, rows.shape[1])), [
        pick(b, final, 0, i) for i in range(len(op.inputs("PreState")))
    ]


def _activation(b: GraphBuilder, op: Operation, name: str, default: str) -> Callable[[Value], Value]:
    function = op.choice(name, _ACTIVATIONS, default)
    return lambda x: b.unary(function, x) if function else x


def _has_default_activations(op: Operation, *tanh_names: str) -> bool:
    return op.attribute("gate_activation", "sigmoid") == "sigmoid" and all(
        op.attribute(name, "tanh") == "tanh" for name in tanh_names
    )


def _initial(b: GraphBuilder, op: Operation, slot: str, ragged: Ragged, width: sizes.Dim) -> Value:
    return op.optional(slot) or b.full((ragged.count, width), 0, op.input("Input").dtype)


def _step_by_step(b: GraphBuilder, op: Operation, ragged: Ragged, step: _Step, *initial: Value) -> list[Value]:
    """Every step's states as LoD rows, from a loop of ordinary ops. For cells that the core's op does not cover."""
    in_order = ragged.reversed if op.flag("is_reverse") else lambda rows: rows
    count = sizes.maximum(ragged.longest, 1)
    padded = ragged.padded(in_order(op.input("Input")), 0, count)

    def body(t: Value, *carried: Value) -> list[Value]:
        states = step(b.gather(padded, t, 1), *carried)
        return [b.constant(True), *states, *states]

    results = b.counted_loop(b.operand(count, np.int64), initial, body, scan_outputs=len(initial))
    histories = [b.transpose(steps, (1, 0, 2)) for steps in results[len(initial) :]]
    return [in_order(ragged.unpadded(history)) for history in histories]


def _reordered_gates(b: GraphBuilder, x: Value, reorder: Callable[[Value], Value]) -> Value:
    """`reorder(x)`. Since that is linear, if x comes from a projection, its weights are reordered instead, at load."""
    node = x.producer
    if node is not None and node.op == "fc" and all(value.is_constant for value in node.inputs[1:]):
        return b.apply(node.param, node.inputs[0], *map(reorder, node.inputs[1:]))
    if node is not None and node.op == "elementwise_add":
        first, second = node.inputs
        if second.is_constant and first.shape[-1:] == second.shape[-1:]:
            return b.add(_reordered_gates(b, first, reorder), reorder(second))
    return reorder(x)


def _as_core_op(
    b: GraphBuilder,
    op: Operation,
    ragged: Ragged,
    cell: str,
    reorder: Callable[[Value], Value],
    weight: Value,
    bias: Value,
    states: list[Value],
    *peepholes: Value,
) -> Value:
    """The core's recurrent op. `reorder` puts the gates, which are on the last axis, in the core's order."""
    is_only_consumer = op.scope.reads[op.operator.inputs["Input"][0]] == 1
    y, _ = b.apply_all(
        ops.RecurrentParam(cell, [op.flag("is_reverse")]),
        _reordered_gates(b, op.input("Input"), reorder) if is_only_consumer else reorder(op.input("Input")),
        b.unsqueeze(b.transpose(reorder(weight), (1, 0)), [0]),
        b.unsqueeze(reorder(bias), [0]),
        b.unsqueeze(b.stack(states, 0), [1]),
        ragged.starts,
        ragged.lengths,
        *peepholes,
    )
    return y


def _gru_weights(b: GraphBuilder, op: Operation) -> tuple[Value, Value, Value]:
    """The gates' matrix, the candidate's, and the bias. `Weight`, declared [H, 3H], holds the two end to end."""
    weight = op.input("Weight")
    hidden = weight.shape[0]
    gates, candidate = b.split(flat(b, weight), 0, [2 * hidden * hidden, hidden * hidden])
    bias = flat(b, op.input("Bias")) if op.has("Bias") else b.full([3 * hidden], 0, weight.dtype)
    return b.reshape(gates, (hidden, 2 * hidden)), b.reshape(candidate, (hidden, hidden)), bias


def _gru_step(b: GraphBuilder, op: Operation, x: Value, h: Value) -> tuple[Value, Value, Value]:
    """The new state, the old one after the reset gate, and the three gates."""
    gate_weight, candidate_weight, bias = _gru_weights(b, op)
    x_gates, x_candidate = b.split(b.add(x, bias), 1, [gate_weight.shape[1], candidate_weight.shape[1]])
    gates = _activation(b, op, "gate_activation", "sigmoid")(b.add(x_gates, b.linear(h, gate_weight)))
    update, reset = equal_parts(b, gates, 1, 2)
    reset_state = b.mul(reset, h)
    candidate = _activation(b, op, "activation", "tanh")(b.add(x_candidate, b.linear(reset_state, candidate_weight)))
    at_zero, at_one = (candidate, h) if op.flag("origin_mode") else (h, candidate)
    return b.add(at_zero, b.mul(update, b.sub(at_one, at_zero))), reset_state, b.concat([gates, candidate], 1)


@converts("gru_unit", outputs="Hidden ResetHiddenPrev Gate")
@converts(
    pir="gru_unit(Input HiddenPrev Weight Bias) -> Gate ResetHiddenPrev Hidden", outputs="Hidden ResetHiddenPrev Gate"
)
def gru_unit(b: GraphBuilder, op: Operation) -> tuple[Value, Value, Value]:
    return _gru_step(b, op, op.input("Input"), op.input("HiddenPrev"))


@converts("gru", outputs="Hidden")
def gru(b: GraphBuilder, op: Operation) -> Value:
    ragged = Ragged.of(b, op, "Input")
    *matrices, bias = _gru_weights(b, op)
    initial = _initial(b, op, "H0", ragged, matrices[0].shape[0])
    if not _has_default_activations(op, "activation"):
        return _step_by_step(b, op, ragged, lambda x, h: _gru_step(b, op, x, h)[:1], initial)[0]

    def reorder(gates: Value) -> Value:
        update, reset, candidate = equal_parts(b, gates, -1, 3)
        # The core's gate keeps the old state, and 1 - sigmoid(u) is sigmoid(-u).
        return b.concat([reset, update if op.flag("origin_mode") else b.unary("negative", update), candidate], -1)

    return _as_core_op(b, op, ragged, "gru_reset_first", reorder, b.concat(matrices, 1), bias, [initial])


@converts("lstm", outputs="Hidden Cell")
@converts("lstmp", outputs="Projection Cell")
def lstm(b: GraphBuilder, op: Operation) -> tuple[Value, ...]:
    ragged, weight, stored = Ragged.of(b, op, "Input"), op.input("Weight"), flat(b, op.input("Bias"))
    hidden = weight.shape[1] // 4
    bias = b.narrow(stored, 0, 0, 4 * hidden)
    peepholes = (
        [b.reshape(b.slice(stored, 0, 4 * hidden, None), (1, 3, hidden))] if op.flag("use_peepholes", True) else []
    )
    initial = [_initial(b, op, "H0", ragged, weight.shape[0]), _initial(b, op, "C0", ragged, hidden)]
    has_defaults = op.type == "lstm" and _has_default_activations(op, "cell_activation", "candidate_activation")
    if not has_defaults or op.is_read("Cell"):
        return tuple(_step_by_step(b, op, ragged, _lstm_step(b, op, bias, *peepholes), *initial))

    def reorder(gates: Value) -> Value:
        candidate, input_and_forget, output = b.split(gates, -1, [hidden, 2 * hidden, hidden])
        return b.concat([input_and_forget, candidate, output], -1)

    return (_as_core_op(b, op, ragged, "lstm", reorder, weight, bias, initial, *peepholes),)


def _lstm_step(b: GraphBuilder, op: Operation, bias: Value, peepholes: Value | None = None) -> _Step:
    def gate(total: Value, cell: Value, position: int) -> Value:
        peeked = total if peepholes is None else b.add(total, b.mul(cell, pick(b, peepholes, 1, position)))
        return _activation(b, op, "gate_activation", "sigmoid")(peeked)

    def clipped(value: Value, name: str) -> Value:
        limit = op.number(name, 0)
        return b.clip(value, -limit, limit) if limit > 0 else value

    def step(x: Value, h: Value, cell: Value) -> tuple[Value, Value]:
        candidate, i, f, o = equal_parts(b, b.add(b.add(x, bias), b.linear(h, op.input("Weight"))), 1, 4)
        candidate = _activation(b, op, "candidate_activation", "tanh")(candidate)
        cell = clipped(b.add(b.mul(gate(i, cell, 0), candidate), b.mul(gate(f, cell, 1), cell)), "cell_clip")
        h = b.mul(gate(o, cell, 2), _activation(b, op, "cell_activation", "tanh")(cell))
        if op.type == "lstmp":
            # Paddle reads `proj_activation` only to see whether there is one, and then applies the cell's.
            h = b.linear(h, op.input("ProjWeight"))
            if op.choice("proj_activation", _ACTIVATIONS, "tanh"):
                h = _activation(b, op, "cell_activation", "tanh")(h)
            h = clipped(h, "proj_clip")
        return h, cell

    return step


@converts("lstm_unit", outputs="C H")
def lstm_unit(b: GraphBuilder, op: Operation) -> tuple[Value, Value]:
    i, f, o, candidate = equal_parts(b, op.input(), 1, 4)
    carried = b.mul(b.unary("sigmoid", b.add(f, op.number("forget_bias", 0))), op.input("C_prev"))
    cell = b.add(carried, b.mul(b.unary("sigmoid", i), b.unary("tanh", candidate)))
    return cell, b.mul(b.unary("sigmoid", o), b.unary("tanh", cell))


@converts("search_grnn")
def search_grnn(b: GraphBuilder, op: Operation) -> Value:
    param = ops.SearchGrnnParam(op.integer("num_input"), op.integer("num_hidden"))
    return b.apply(param, op.input(), op.input("Wi"), op.input("Wh"), op.lod()[0])
