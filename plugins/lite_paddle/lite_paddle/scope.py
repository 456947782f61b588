"""What each of a program's variables holds while the program is translated."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lite_core import ModelError, TensorType, UnsupportedError, ops
from lite_core.graph import GraphBuilder, Port, Value
from lite_core.sizes import Size, broadcast, symbol
from lite_paddle.formats.program import Block, Program
from lite_paddle.formats.variables import count_reads, read_first, written

Translate = Callable[[Block], None]
"""Adds a block's operators to the graph, and binds the variables that they write."""


class Binding:
    """What a variable holds. The core knows only real tensors, so a complex one is two values."""

    def __init__(self, value: Value, lod: tuple[Value, ...] = (), imaginary: Value | None = None) -> None:
        self.value = value
        self.lod = lod
        self.imaginary = imaginary

    @property
    def tensor(self) -> Value:
        if self.imaginary is not None:
            raise UnsupportedError("complex tensors are not supported here")
        return self.value


class Scope:
    """The variables at one point of the program."""

    def __init__(self, builder: GraphBuilder, program: Program) -> None:
        self.builder = builder
        self.program = program
        self.inputs: list[Port] = []
        self.bindings: dict[str, Binding] = {}

    @functools.cached_property
    def reads(self) -> Counter[str]:
        """How often each variable is read, as an output too."""
        return count_reads(self.program.block) + Counter(variable for _, variable in self.program.outputs)

    def add_input(self, name: str, variable: str, type: TensorType) -> None:
        value = self.builder.input(type)
        lod = tuple(self._offsets(name, level) for level in range(self.program.variables[variable].lod_level))
        self.inputs.append(Port(name, value, lod))
        self.bindings[variable] = Binding(value, lod)

    def lod_of(self, name: str) -> tuple[Value, ...]:
        """A variable's LoD. In Paddle an input may have a LoD that it does not declare, so using it declares it."""
        for i, port in enumerate(self.inputs):
            binding = self.lookup(name)
            is_at_top = port.value.graph is self.builder.graph
            if is_at_top and not (binding.lod or port.lod) and has_rows_of(binding.value, port.value):
                self.inputs[i] = port = Port(port.name, port.value, [self._offsets(port.name, 0)])
                for other, held in self.bindings.items():
                    if not (held.lod or held.value.is_constant) and has_rows_of(held.value, port.value):
                        self.bindings[other] = Binding(held.value, port.lod, held.imaginary)
        if not self.lookup(name).lod:
            raise ModelError(f'it needs sequences, and its input "{name}" has no LoD')
        return self.lookup(name).lod

    def _offsets(self, name: str, level: int) -> Value:
        return self.builder.input(TensorType(np.int64, [symbol(f"{name}.lod[{level}]")]))

    def lookup(self, name: str) -> Binding:
        """What a variable holds, with a fixed rank. A union is specialised to its member."""
        binding = self.held(name)
        value = self.builder.ranked(binding.value)
        return binding if value is binding.value else Binding(value)

    def held(self, name: str) -> Binding:
        """What a variable holds. After a branch or a loop that may be a union of ranks or types."""
        if name in self.bindings:
            return self.bindings[name]
        declared = self.program.variables.get(name)
        if declared is None or not declared.is_array:
            raise ModelError(f'it reads "{name}", which no supported output of an earlier operator gives')
        # In a protobuf program, declaring an array creates it.
        return Binding(self.builder.apply(ops.CreateArrayParam(declared.dtype)))

    def results_of(
        self, translate: Translate, block: Block, names: Sequence[str], given: Mapping[str, Binding]
    ) -> list[Binding]:
        """What `names` hold after the block. The variables outside keep their values."""
        before = {name: self.bindings.get(name) for name in (*given, *written([block]))}
        self.bindings.update(given)
        try:
            translate(block)
            return [self.held(name) for name in names]
        finally:
            for name, binding in before.items():
                if binding is None:
                    self.bindings.pop(name, None)
                else:
                    self.bindings[name] = binding

    def live_out(self, blocks: Sequence[Block]) -> list[str]:
        """The variables that the blocks write, and whose values are needed beyond one run of a block."""
        inside = count_reads(tuple(operator for block in blocks for operator in block))
        live_in = self.live_in(blocks)
        return [name for name in written(blocks) if self.reads[name] > inside[name] or name in live_in]

    def live_in(self, blocks: Sequence[Block]) -> set[str]:
        """The variables whose values from before the blocks they may read. Arrays exist once declared."""
        names, variables = set().union(*map(read_first, blocks)), self.program.variables
        return {name for name in names if name in self.bindings or (name in variables and variables[name].is_array)}


def has_rows_of(value: Value, source: Value) -> bool:
    """Whether `value` has as many rows as `source` for every input, so that the same LoD fits both."""
    if not (isinstance(value.type, TensorType) and value.rank and isinstance(source.type, TensorType) and source.rank):
        return False
    rows, source_rows = value.shape[0], source.shape[0]
    return rows == (broadcast(rows, source_rows) if isinstance(rows, Size) and source_rows != 1 else source_rows)
