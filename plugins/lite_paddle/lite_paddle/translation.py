"""Running a program's operators through their converters, which turns overwritten variables into data flow."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lite_core import ModelError, TensorType, UnsupportedError, ops, raise_if_from_signal
from lite_core.graph import Fork, GraphBuilder, Port, Value
from lite_core.sizes import Size, broadcast, symbol
from lite_paddle.formats.program import MAX_LOD_LEVELS, Block, Operator, Program, walk
from lite_paddle.formats.variables import count_reads, read_first, written
from lite_paddle.operation import Binding, Converter, Operation

_MAIN_OUTPUTS = ("Out", "Output", "Y")
_DEFAULT_OPERANDS = ("X", "Y", "Z")

# Paddle's optimisers write these into ordinary operators. Each changes the result unless it is false or empty.
_FUSIONS = frozenset(
    [
        "fuse_relu",
        "fuse_brelu",
        "fuse_activation",
        "fuse_with_relu",
        "fuse_relu_before_depthwise_conv",
        "fuse_residual_connection",
        "fused_reshape_X",
        "fused_reshape_Y",
        "fused_reshape_Out",
        "fused_transpose_X",
        "fused_transpose_Y",
        "fused_transpose_Out",
        "fused_squeeze2_axes",
        "fused_unsqueeze2_axes",
        "fused_reshape2_shape",
        "with_act",
        "enable_int8",
        "padding_weights",
    ]
)
# What a converter raises when an attribute has the wrong type or length.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def _converters_for(converters: Mapping[str, Any], program: Program) -> dict[str, Converter]:
    """The converter for each type of operator in the program."""
    counts = Counter(operator.type for operator in walk(program.block))
    found = {name: converter for name in counts if (converter := _find_converter(converters, name))}
    if missing := sorted(counts.keys() - found):
        listed = ", ".join(name if counts[name] == 1 else f"{name} (x{counts[name]})" for name in missing)
        raise UnsupportedError(
            f"the model uses Paddle operators that Lite does not implement: {listed}. "
            'A plugin can add them through the hook lite_converters("paddle")'
        )
    return found


def _find_converter(converters: Mapping[str, Any], operator_type: str) -> Converter | None:
    """A plain function serves its name in both formats. Ours do not, as one name can mean two operators."""
    bare = converters.get(operator_type.rpartition(".")[2])
    found = converters.get(operator_type) if bare is None or isinstance(bare, Converter) else bare
    return found if found is None or isinstance(found, Converter) else Converter(found, operands=_DEFAULT_OPERANDS)


class Translation:
    """The state of one model's conversion: what each variable holds at this point of the program."""

    def __init__(self, builder: GraphBuilder, program: Program, converters: Mapping[str, Any]) -> None:
        self.builder = builder
        self.program = program
        self._converters = _converters_for(converters, program)
        self.inputs: list[Port] = []
        self.scope: dict[str, Binding] = {}

    @functools.cached_property
    def reads(self) -> Counter[str]:
        """How often each variable is read, as an output too."""
        return count_reads(self.program.block) + Counter(variable for _, variable in self.program.outputs)

    def add_input(self, name: str, variable: str) -> None:
        declared = self.program.variables.get(variable)
        if declared is None or declared.is_array or not 0 <= declared.lod_level <= MAX_LOD_LEVELS:
            raise ModelError("it is not declared as a tensor")
        shape = [symbol(f"{name}[{axis}]") if size < 0 else size for axis, size in enumerate(declared.shape)]
        value = self.builder.input(TensorType(declared.dtype, shape))
        lod = tuple(self._offsets(name, level) for level in range(declared.lod_level))
        self.inputs.append(Port(name, value, lod))
        self.scope[variable] = Binding(value, lod)

    def lod_of(self, name: str) -> tuple[Value, ...]:
        """A variable's LoD. Paddle lets an input bring one that it does not declare, so that one is declared now."""
        for i, port in enumerate(self.inputs):
            binding = self.lookup(name)
            is_at_top = port.value.graph is self.builder.graph
            if is_at_top and not (binding.lod or port.lod) and has_rows_of(binding.value, port.value):
                self.inputs[i] = port = Port(port.name, port.value, [self._offsets(port.name, 0)])
                for other, held in self.scope.items():
                    if not (held.lod or held.value.is_constant) and has_rows_of(held.value, port.value):
                        self.scope[other] = Binding(held.value, port.lod, held.imaginary)
        if not self.lookup(name).lod:
            raise ModelError(f'it needs sequences, and its input "{name}" has no LoD')
        return self.lookup(name).lod

    def _offsets(self, name: str, level: int) -> Value:
        return self.builder.input(TensorType(np.int64, [symbol(f"{name}.lod[{level}]")]))

    def lookup(self, name: str) -> Binding:
        """What a variable holds, as an operator can read it."""
        binding = self.held(name)
        value = self.builder.ranked(binding.value)
        return binding if value is binding.value else Binding(value)

    def held(self, name: str) -> Binding:
        """What a variable holds, which may be a union."""
        if name in self.scope:
            return self.scope[name]
        declared = self.program.variables.get(name)
        if declared is None or not declared.is_array:
            raise ModelError(f'it reads "{name}", which no supported output of an earlier operator gives')
        return Binding(
            self.builder.apply(ops.CreateArrayParam(declared.dtype))
        )  # in protobuf, declaring one creates it

    def run(self, block: Block) -> None:
        for position, operator in enumerate(block):
            converter = self._converters[operator.type]
            op = self._operation(operator, converter)
            names = op.operator.outputs.get(op.output_slots[0]) if op.output_slots else None
            try:
                with self.builder.source(operator.type, names[0] if names else ""):
                    try:
                        self._convert(converter, op)
                    except _MALFORMED as error:
                        raise_if_from_signal(error)
                        raise ModelError(f"its inputs or attributes are malformed ({error!r})") from error
            except Fork as fork:
                return self._run_for_each_case(fork, block[position:])
        return None

    def results_of(self, block: Block, names: Sequence[str], given: Mapping[str, Binding]) -> list[Any]:
        """What `names` hold after the block, or None. The variables outside keep their values."""
        outer, self.scope = self.scope, {**self.scope, **given}
        try:
            self.run(block)
            return [self.scope.get(name) for name in names]
        finally:
            self.scope = outer

    def lasting(self, blocks: Sequence[Block]) -> list[str]:
        """The variables that the blocks write, and whose values are needed beyond one run of a block."""
        inside = count_reads(tuple(operator for block in blocks for operator in block))
        carried_in = self.carried_in(blocks)
        return [name for name in written(blocks) if self.reads[name] > inside[name] or name in carried_in]

    def carried_in(self, blocks: Sequence[Block]) -> set[str]:
        """The variables whose values from before the blocks they may read. Arrays exist once declared."""
        names, variables = set().union(*map(read_first, blocks)), self.program.variables
        return {name for name in names if name in self.scope or (name in variables and variables[name].is_array)}

    def _run_for_each_case(self, fork: Fork, rest: Block) -> None:
        names = self.lasting([rest])

        def finish() -> list[Value]:
            bindings = self.results_of(rest, names, {})
            if any(binding is None or binding.lod for binding in bindings):
                raise UnsupportedError("a variable is unset or has a LoD, after a rank that varies within a call")
            return [binding.tensor for binding in bindings]

        self.scope.update(zip(names, map(Binding, self.builder.each_case(fork, finish))))

    def _operation(self, operator: Operator, converter: Converter) -> Operation:
        slots = converter.outputs
        if "." in operator.type:
            slots = slots or ("Out", *list(operator.outputs)[1:])
            inputs, outputs = (
                _named(operator.inputs, converter.operands),
                _named(operator.outputs, converter.results or slots),
            )
            operator = operator._replace(inputs=inputs, outputs=outputs)
        elif not slots:
            slots = tuple(sorted(operator.outputs, key=lambda slot: slot not in _MAIN_OUTPUTS))
        return Operation(self, operator, slots)

    def _convert(self, converter: Converter, op: Operation) -> None:
        for name in _FUSIONS.intersection(op.operator.attributes):
            if op.operator.attributes[name]:
                op.refuse(name, op.operator.attributes[name])
        results = converter(self.builder, op)
        self.scope.update([(name, self._bind(op, name, result)) for name, result in _assignments(op, results)])

    def _bind(self, op: Operation, name: str, result: Value | Binding) -> Binding:
        if isinstance(result, Binding):
            return result
        if not isinstance(result.type, TensorType):
            return Binding(result)
        if result.rank:
            return Binding(result, self._inherited_lod(op, result))
        # Paddle had no tensors without axes before 2.5, and some operators kept their [1] for longer.
        declared = self.program.variables.get(name)
        is_vector = op.predates(2, 5) or (declared is not None and declared.shape == (1,))
        return Binding(self.builder.reshape(result, [1]) if is_vector else result)

    def _inherited_lod(self, op: Operation, result: Value) -> tuple[Value, ...]:
        """A result with as many rows as an input has that input's sequences."""
        for name in (*op.operator.inputs.get("X", ()), *op.operator.read):
            source = self.scope.get(name)
            if source is not None and source.lod and has_rows_of(result, source.value):
                return source.lod
        return ()


def has_rows_of(value: Value, source: Value) -> bool:
    if not (isinstance(value.type, TensorType) and value.rank and isinstance(source.type, TensorType) and source.rank):
        return False
    rows, source_rows = value.shape[0], source.shape[0]
    return rows == (broadcast(rows, source_rows) if isinstance(rows, Size) and source_rows != 1 else source_rows)


def _named(slots: Mapping[str, tuple[str, ...]], names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Positional slots under their names, where they have one."""
    return {names[i] if i < len(names) else slot: variables for i, (slot, variables) in enumerate(slots.items())}


def _assignments(op: Operation, results: Any) -> Iterator[tuple[str, Any]]:
    """Pair variables with results: a tuple fills several slots, a list fills one, and None leaves a slot out."""
    for slot, result in zip(op.output_slots, results if isinstance(results, tuple) else (results,)):
        names, values = op.operator.outputs.get(slot, ()), result if isinstance(result, list) else [result]
        if names and result is not None:
            if len(names) != len(values):
                raise ModelError(f"it gives {len(values)} results, and the program expects {len(names)}")
            yield from zip(names, values)
