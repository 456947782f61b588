"""RNN, GRU and LSTM as a loop of ordinary ops, for the cells that the core's recurrent op does not cover."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lite_core.graph import GraphBuilder, Value
from lite_core.toolkit.formulas import counting, flipped
from lite_onnx.converters.common import upcast
from lite_onnx.converters.control import counted_loop
from lite_onnx.converters.indexing import reverse_sequence
from lite_onnx.converters.quantised import dequantised, dynamic_quantize

Function = Callable[[Value], Value]

_HEADROOM = 4096  # keeps integer sums within the range of float16. A power of two changes no rounding


def quantised_product(b: GraphBuilder, x: Value, integers: Value, scale: Value) -> Value:
    """x, quantised by its own range, times the transpose of a weight that is `integers` with a `scale` for each row."""
    quantised, x_scale, zero_point = dynamic_quantize(b, x)
    sums = b.linear(
        dequantised(b, quantised, b.constant(1 / _HEADROOM, np.float32), zero_point), integers, transposed=True
    )
    return b.mul(sums, b.mul(x_scale, b.mul(scale, _HEADROOM)))


class Cell(NamedTuple):
    """One direction of a layer. Gates are in the core's order: r, z, c for a GRU, and i, f, g, o for an LSTM."""

    kind: str
    """As `RecurrentParam.cell`, or `rnn`, or `coupled_lstm` where the forget gate is one minus the input gate."""
    activations: Sequence[Function]
    weight: Value
    bias: Value | None
    peepholes: Value | None
    clip: float | None
    scale: Value | None = None
    """For an LSTM that quantises its hidden state at each step: the scale of `weight`, which holds whole numbers."""
    keeps_ended: bool = False
    """As in `QuantisedLstmParam`."""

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
        if self.scale is not None:
            return quantised_product(b, h, self.weight, self.scale)
        units = h.shape[1]
        rows = start * units, stop and stop * units
        product = b.linear(h, b.slice(self.weight, 0, *rows), transposed=True)
        return product if self.bias is None else b.add(product, b.slice(self.bias, 0, *rows))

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


def of_direction(b: GraphBuilder, index: int, x: Value, axis: int = 0) -> Value:
    return upcast(b, b.squeeze(b.narrow(x, axis, index, 1), [axis]))


def step_directions(
    b: GraphBuilder,
    cells: Sequence[Cell],
    reverse: Sequence[bool],
    x: Value,
    initial: Sequence[Value],
    lengths: Value | None,
) -> list[Value]:
    """For x[time, batch, directions, gates * units]: y[time, directions, batch, units], then the last state."""
    results = []
    for index, (cell, is_reverse) in enumerate(zip(cells, reverse)):
        own = [of_direction(b, index, state) for state in initial]
        results.append(_step_through(b, cell, of_direction(b, index, x, 2), own, lengths, reverse=is_reverse))
    histories, *states = zip(*results)
    return [b.cast(each, x.dtype) for each in (b.stack(histories, 1), *(b.stack(state, 0) for state in states))]


def _step_through(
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
        live, h = b.gather(is_live, t), state[0]
        if cell.scale is not None:  # zeros leave the quantisation range as it is
            shortest = b.clip(t, None, 1) if cell.keeps_ended else t
            h = b.where(b.binary("greater_equal", column, shortest), h, 0)
        following = cell.step(b, b.gather(ordered, t), h, *state[1:])
        return [*(b.where(live, new, old) for new, old in zip(following, state)), b.where(live, following[0], 0)]

    time, ordered = x.shape[0], in_order(x)
    column = b.unsqueeze(lengths or b.full([x.shape[1]], time, np.int64), [1])
    is_live = lengths and b.binary("less_than", counting(b, time, np.int64, 2), column)
    *final, history = counted_loop(b, time, initial, 1, step)
    return [in_order(b.reshape(history, (time, *initial[0].shape))), *final]
