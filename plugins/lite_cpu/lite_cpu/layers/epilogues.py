"""Splitting a layer's epilogue into the ops that its kernel applies in registers, and a chain for the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.graph import Value
from lite_core.sizes import Dim, same
from lite_core.toolkit.chain import Chain, Literal, Step
from lite_core.toolkit.strided import broadcast_strides, dense_strides
from lite_cpu.bfloat16 import STORED
from lite_cpu.chains import Operand, compile_chain
from lite_cpu.command_buffer import Record, enum_value
from lite_cpu.commands import LoadTimeCommands
from lite_cpu.layers.kinds import has_few_digits
from lite_cpu.params import NO_UPSAMPLING, Factors

_T = TypeVar("_T")
_ACTIVATIONS = {"relu": "relu", "clip": "clamp", "hard_swish": "hard_swish"}
_BFLOAT16_ACTIVATIONS = _ACTIVATIONS | {"gelu": "gelu", "silu": "silu"}


class CompiledEpilogue:
    """Matches the start of a chain, step by step, against what the kernels apply in registers.

    In order, and each optional: a residual, an activation, and a per-channel scale and shift. A layer without a
    `weight` applies none of them.
    """

    def __init__(
        self,
        chain: Chain,
        operands: Sequence[Value],
        factors: Sequence[Factors],
        shape: Sequence[Dim],
        at_load: LoadTimeCommands,
        weight: Value | None,
    ) -> None:
        self.chain, self._operands, self._factors, self._shape = chain, operands, factors, shape
        self._taken = 0  # how many of the chain's steps have been matched
        self._fields: Record = {}
        self._operand_fields: dict[str, int] = {}
        if weight is not None:
            self._take_register_ops(weight, at_load)
        self._rest = self._remaining_chain()

    def _take_register_ops(self, weight: Value, at_load: LoadTimeCommands) -> None:
        if (residual := self._take_operand("elementwise_add", self._as_residual)) is not None:
            self._operand_fields["residual"] = residual
        activations = _BFLOAT16_ACTIVATIONS if weight.dtype == STORED else _ACTIVATIONS
        if (step := self._next_step()) and step.op in activations and step.args[0] == self._current:
            self._fields["activation"] = enum_value("activation", activations[step.op])
            self._fields.update(zip(("low", "high"), _literals(step)))
            self._taken += 1
        if self._may_scale(weight):
            self._take_scale_and_shift(at_load)

    def fields(self, operands: Sequence[View], shape: Sequence[Dim]) -> Record:
        fields = self._fields | {name: operands[position] for name, position in self._operand_fields.items()}
        if "residual" in fields and fields["residual"].dtype == STORED:
            fields["rounded_residual"] = fields.pop("residual")
        if self._rest is not None:
            strided = [strided_operand(view, factors, shape) for view, factors in zip(operands, self._factors)]
            fields["chain"] = compile_chain(self._rest, [None, *strided], None)
        return fields

    @property
    def is_in_registers(self) -> bool:
        return self._rest is None

    @property
    def residual(self) -> Value | None:
        """The operand that is added as the residual, unless it is also the scale or the shift."""
        position, positions = self._operand_fields.get("residual"), list(self._operand_fields.values())
        return self._operands[position] if position is not None and positions.count(position) == 1 else None

    @property
    def _current(self) -> int:
        """The chain's register that holds the result of the steps matched so far."""
        return len(self.chain.inputs) + self._taken - 1 if self._taken else 0

    def _next_step(self) -> Step | None:
        """The next step, if no later one needs the value that it would replace."""
        step, *later = self.chain.steps[self._taken :] or [None]
        return None if any(other and self._current in other.args for other in later) else step

    def _may_scale(self, weight: Value) -> bool:
        """Kernels fold a scale into hard swish's factor 1/6. That changes rounding, which exact sums would expose."""
        if self._fields.get("activation") != enum_value("activation", "hard_swish"):
            return True
        return weight.is_constant and not (weight.dtype == np.float32 and has_few_digits(weight))

    def _take_scale_and_shift(self, at_load: LoadTimeCommands) -> None:
        scale = self._take_operand("elementwise_mul", self._per_channel)
        shift = self._take_operand("elementwise_add", self._per_channel)
        if scale is None and shift is None:
            return
        for name, vector, neutral in (("scale", scale, 1.0), ("shift", shift, -0.0)):
            if isinstance(vector, int):
                self._operand_fields[name] = vector
            else:
                self._fields[name] = at_load.constant(np.full(self._shape[-1], neutral) if vector is None else vector)

    def _take_operand(self, op: str, accept: Callable[[int | Literal], _T | None]) -> _T | None:
        """What `accept` makes of the other argument, if the next step is `op` of the current value and an input."""
        step = self._next_step()
        if step is None or step.op != op or step.args.count(self._current) != 1:
            return None
        other = step.args[1 - step.args.index(self._current)]
        found = accept(other) if isinstance(other, Literal) or other < len(self.chain.inputs) else None
        self._taken += found is not None
        return found

    def _as_residual(self, arg: int | Literal) -> int | None:
        if isinstance(arg, Literal) or self._factors[arg - 1] != NO_UPSAMPLING:
            return None
        varying = [[not same(size, 1) for size in shape] for shape in (self._operands[arg - 1].shape, self._shape)]
        return arg - 1 if varying[0] == varying[1] else None

    def _per_channel(self, arg: int | Literal) -> np.ndarray | int | None:
        """A vector, or the position of the operand that is one."""
        channels = self._shape[-1]
        if not isinstance(channels, int):
            return None
        if isinstance(arg, Literal):
            return np.full(channels, arg.value)
        value = self._operands[arg - 1]
        is_vector = (
            value.dtype == np.float32 and self._factors[arg - 1] == NO_UPSAMPLING and value.shape[-1:] == (channels,)
        )
        return arg - 1 if is_vector and same(value.type.size, channels) else None

    def _remaining_chain(self) -> Chain | None:
        def renamed(arg: int | Literal) -> int | Literal:
            if isinstance(arg, Literal) or arg < len(self.chain.inputs):
                return arg
            return 0 if arg == self._current else arg - self._taken

        steps = [attrs.evolve(step, args=tuple(map(renamed, step.args))) for step in self.chain.steps[self._taken :]]
        return Chain(self.chain.inputs, tuple(steps)) if steps else None


def _literals(step: Step) -> list[float]:
    return [arg.value for arg in step.args if isinstance(arg, Literal)]


def strided_operand(view: View, factors: Factors, shape: Sequence[Dim]) -> Operand:
    """The strides that read `view` broadcast or upsampled to `shape`. Upsampling splits each spatial axis in two."""
    if factors == NO_UPSAMPLING:
        return view, shape, broadcast_strides(view.shape, shape)
    batch, rows, columns, channels = view.shape
    image, row, column, _ = dense_strides(view.shape)
    return view, (batch, rows, factors[0], columns, factors[1], channels), (image, row, 0, column, 0, 1)
