"""RNN, GRU and LSTM as a loop of ordinary ops, for the cells that the core's recurrence does not cover."""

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
    rounding: Function | None
    """Applied to the hidden state before its product with the weight."""

    def step(self, b: GraphBuilder, x: Value, h: Value, *memory: Value) -> list[Value]:
        """The next state. `x` is already multiplied by the input weights."""
        if self.kind.startswith("gru"):
            return [self._gru(b, x, h)]
        total = b.add(x, self._recalled(b, h))
        return self._lstm(b, total, *memory) if memory else [self._activated(b, 0, total)]

    def _activated(self, b: GraphBuilder, which: int, x: Value) -> Value:
        return self.activations[which](x if self.clip is None else b.clip(x, -self.clip, self.clip))

    def _recalled(self, b: GraphBuilder, h: Value, start: int = 0, stop: int | None = None) -> Value:
        """What the hidden state adds to the gates from `start` to `stop`."""
        units = h.shape[1]
        weight, bias = (b.slice(w, 0, start * units, stop and stop * units) for w in (self.weight, self.bias))
        return b.add(b.linear(self.rounding(h) if self.rounding else h, weight, transposed=True), bias)

    def _gru(self, b: GraphBuilder, x: Value, h: Value) -> Value:
        units = h.shape[1]
        x_gates, x_candidate = b.split(x, 1, [2 * units, units])
        reset, kept = b.split(self._activated(b, 0, b.add(x_gates, self._recalled(b, h, 0, 2))), 1, [units] * 2)
        recalled = (
            b.mul(reset, self._recalled(b, h, 2)) if self.kind == "gru" else self._recalled(b, b.mul(reset, h), 2)
        )
        return b.add(b.mul(b.sub(1, kept), self._activated(b, 1, b.add(x_candidate, recalled))), b.mul(kept, h))

    def _lstm(self, b: GraphBuilder, total: Value, memory: Value) -> list[Value]:
        def gate(x: Value, peephole: int, seen: Value) -> Value:
            if self.peepholes is not None:
                x = b.add(x, b.mul(seen, b.narrow(self.peepholes, 0, peephole, 1)))
            return self._activated(b, 0, x)

        i, f, g, o = b.split(total, 1, [memory.shape[1]] * 4)
        admitted = gate(i, 0, memory)
        kept = b.sub(1, admitted) if self.kind == "coupled_lstm" else gate(f, 1, memory)
        memory = b.add(b.mul(kept, memory), b.mul(admitted, self._activated(b, 1, g)))
        return [b.mul(gate(o, 2, memory), self.activations[2](memory)), memory]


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
        # ONNX Runtime's range for rounding takes in a sequence's state until one step after its end.
        h = b.where(b.gather(is_live, b.clip(b.sub(t, 1), 0, None)), state[0], 0) if cell.rounding else state[0]
        following = cell.step(b, b.gather(ordered, t), h, *state[1:])
        return [*(b.where(live, new, old) for new, old in zip(following, state)), b.where(live, following[0], 0)]

    time, ordered = x.shape[0], in_order(x)
    is_live = lengths and b.binary("less_than", counting(b, time, np.int64, 2), b.unsqueeze(lengths, [1]))
    *final, history = counted_loop(b, time, initial, 1, step)
    return [in_order(b.reshape(history, (time, *initial[0].shape))), *final]
