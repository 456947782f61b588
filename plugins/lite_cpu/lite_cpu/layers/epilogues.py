"""Splitting a layer's epilogue into what the registers can do and a chain for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.graph import Value
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import Chain, Literal, Step
from lite_core.toolkit.fusion import operand_kind
from lite_core.toolkit.strided import broadcast_strides, dense_strides
from lite_cpu.chains import Operand, compile_chain
from lite_cpu.device import CpuDevice
from lite_cpu.layers.params import ONCE, Repeats
from lite_cpu.table import Record, constant

_ACTIVATIONS = {"relu": "relu", "clip": "clamp", "hard_swish": "hard_swish"}


class Epilogue:
    """Registers take, in this order: a residual, an activation, and a constant scale and shift per channel."""

    def __init__(
        self,
        chain: Chain,
        operands: Sequence[Value],
        repeats: Sequence[Repeats],
        shape: Sequence[Dim],
        device: CpuDevice,
    ) -> None:
        self._chain, self._operands, self._repeats, self._shape = chain, operands, repeats, shape
        self._taken = 0  # steps
        self._fields: Record = {}
        self._residual = self._take_operand("elementwise_add", self._as_residual)
        if (step := self._next_step()) and step.op in _ACTIVATIONS and step.args[0] == self._current:
            bounds: Any = step.args[1:]
            self._fields["activation"] = constant("activation", _ACTIVATIONS[step.op])
            self._fields.update(zip(("low", "high"), (bound.value for bound in bounds)))
            self._taken += 1
        scale = self._take_operand("elementwise_mul", self._per_channel)
        shift = self._take_operand("elementwise_add", self._per_channel)
        if scale is not None or shift is not None:
            self._fields["scale"] = device.constant(np.ones_like(shift) if scale is None else scale)
            self._fields["shift"] = device.constant(np.full_like(scale, -0.0) if shift is None else shift)
        self._rest = self._remaining_chain()

    def fields(self, operands: Sequence[View], shape: Sequence[Dim]) -> Record:
        fields = dict(self._fields)
        if self._residual is not None:
            fields["residual"] = operands[self._residual]
        if self._rest is not None:
            strided = [_strided(view, repeats, shape) for view, repeats in zip(operands, self._repeats)]
            fields["chain"] = compile_chain(self._rest, [None, *strided], None)
        return fields

    @property
    def _current(self) -> int:
        return len(self._chain.inputs) + self._taken - 1 if self._taken else 0

    def _next_step(self) -> Step | None:
        """The next step, if no later one needs the value that it would replace."""
        step, *later = self._chain.steps[self._taken :] or [None]
        return None if any(other and self._current in other.args for other in later) else step

    def _take_operand(self, op: str, accept: Any) -> Any:
        step = self._next_step()
        if step is None or step.op != op or step.args.count(self._current) != 1:
            return None
        other = step.args[1 - step.args.index(self._current)]
        found = accept(other) if isinstance(other, Literal) or other < len(self._chain.inputs) else None
        self._taken += found is not None
        return found

    def _as_residual(self, arg: int | Literal) -> int | None:
        if isinstance(arg, Literal) or self._repeats[arg - 1] != ONCE:
            return None
        varying = [[not same(size, 1) for size in shape] for shape in (self._operands[arg - 1].shape, self._shape)]
        return arg - 1 if varying[0] == varying[1] else None

    def _per_channel(self, arg: int | Literal) -> np.ndarray | None:
        channels = self._shape[-1]
        if not isinstance(channels, int) or isinstance(arg, Literal):
            return np.full(channels, arg.value) if isinstance(channels, int) and isinstance(arg, Literal) else None
        value = self._operands[arg - 1]
        is_vector = value.is_constant and operand_kind(value.shape, self._shape) == "channel"
        return value.constant.reshape(-1) if is_vector else None

    def _remaining_chain(self) -> Chain | None:
        def renamed(arg: int | Literal) -> int | Literal:
            if isinstance(arg, Literal) or arg < len(self._chain.inputs):
                return arg
            return 0 if arg == self._current else arg - self._taken

        steps = [attrs.evolve(step, args=tuple(map(renamed, step.args))) for step in self._chain.steps[self._taken :]]
        return Chain(self._chain.inputs, tuple(steps)) if steps else None


def _strided(view: View, repeats: Repeats, shape: Sequence[Dim]) -> Operand:
    if repeats == ONCE:
        return view, shape, broadcast_strides(view.shape, shape)
    batch, rows, columns, channels = view.shape
    image, row, column, _ = dense_strides(view.shape)
    return view, (batch, rows, repeats[0], columns, repeats[1], channels), (image, row, 0, column, 0, 1)
