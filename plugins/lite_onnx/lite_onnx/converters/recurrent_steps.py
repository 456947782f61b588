"""RNN, GRU and LSTM as a loop of ordinary ops, for the cells that the core's recurrent op does not cover."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.formulas import counting, flipped
from lite_onnx.converters.control import counted_loop
from lite_onnx.converters.indexing import reverse_sequence

Function = Callable[[Value], Value]


class Cell(NamedTuple):
    """One direction of a layer. Gates are in the core's order: r, z, c for a GRU, and i, f, g, o for an LSTM."""

    kind: str
    """As `RecurrentParam.cell`, or `rnn`, or `coupled_lstm` where the forget gate is one minus the input gate."""
    activations: Sequence[Function]
    weight: Value
    bias: Value
    peepholes: Value | None
    clip: float | None
    fake_quantise: Function | None
    """Applied to the hidden state before its product with the weight."""

    def step(self, b: GraphBuilder, x: Value, h: Value, *cell_state: Value) -> list[Value]:
        """The next state. `x` is already multiplied by the input weights."""
        if self.kind.startswith("gru"):
            return [self._gru(b, x, h)]
        total = b.add(x, self._hidden_projection(b, h))
        return self._lstm(b, total, *cell_state) if cell_state else [self._activated(b, 0, total)]

    def _activated(self, b: GraphBuilder, which: int, x: Value) -> Value:
        return self.activations[which](x if self.clip is None else b.clip(x, -self.clip, self.clip))

    def _hidden_projection(self, b: GraphBuilder, h: Value, start: int = 0, stop: int | None = None) -> Value:
        """What the hidden state adds to the gates from `start` to `stop`."""
        units = h.shape[1]
        weight, bias = (b.slice(w, 0, start * units, stop and stop * units) for w in (self.weight, self.bias))
        return b.add(b.linear(self.fake_quantise(h) if self.fake_quantise else h, weight, transposed=True), bias)

    def _gru(self, b: GraphBuilder, x: Value, h: Value) -> Value:
        units = h.shape[1]
        x_gates, x_candidate = b.split(x, 1, [2 * units, units])
        reset, update = b.split(
            self._activated(b, 0, b.add(x_gates, self._hidden_projection(b, h, 0, 2))), 1, [units] * 2
        )
        projected = (
            b.mul(reset, self._hidden_projection(b, h, 2))
            if self.kind == "gru"
            else self._hidden_projection(b, b.mul(reset, h), 2)
        )
        return b.add(b.mul(b.sub(1, update), self._activated(b, 1, b.add(x_candidate, projected))), b.mul(update, h))

    def _lstm(self, b: GraphBuilder, total: Value, cell_state: Value) -> list[Value]:
        def gate(x: Value, peephole: int, peeked: Value) -> Value:
            if self.peepholes is not None:
                x = b.add(x, b.mul(peeked, b.narrow(self.peepholes, 0, peephole, 1)))
            return self._activated(b, 0, x)

        i, f, g, o = b.split(total, 1, [cell_state.shape[1]] * 4)
        input_gate = gate(i, 0, cell_state)
        forget_gate = b.sub(1, input_gate) if self.kind == "coupled_lstm" else gate(f, 1, cell_state)
        cell_state = b.add(b.mul(forget_gate, cell_state), b.mul(input_gate, self._activated(b, 1, g)))
        return [b.mul(gate(o, 2, cell_state), self.activations[2](cell_state)), cell_state]


def step_through(
    b: GraphBuilder, cell: Cell, x: Value, initial: Sequence[Value], lengths: Value | None, *, reverse: bool
) -> list[Value]:
    """For x[time, batch, gates * units]: every step's hidden state, zero past a sequence's end, then the last state."""

    def in_order(steps: Value) -> Value:
        if not reverse:
            return steps
        return flipped(b, steps, 0) if lengths is None else reverse_sequence(b, steps, lengths)

    def step(t: Value, *state: Value) -> list[Value]:
        if is_live is None:
            following = cell.step(b, b.gather(ordered, t), *state)
            return [*following, following[0]]
        live = b.gather(is_live, t)
        # ONNX Runtime's quantisation range includes a sequence's state until one step after its end.
        h = b.where(b.gather(is_live, b.clip(b.sub(t, 1), 0, None)), state[0], 0) if cell.fake_quantise else state[0]
        following = cell.step(b, b.gather(ordered, t), h, *state[1:])
        return [*(b.where(live, new, old) for new, old in zip(following, state)), b.where(live, following[0], 0)]

    time, ordered = x.shape[0], in_order(x)
    is_live = lengths and b.binary("less_than", counting(b, time, np.int64, 2), b.unsqueeze(lengths, [1]))
    *final, history = counted_loop(b, time, initial, 1, step)
    return [in_order(b.reshape(history, (time, *initial[0].shape))), *final]
