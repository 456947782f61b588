"""Running a program's operators through their converters, which turns overwritten variables into data flow."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping

from lite_core import ModelError, TensorType, UnsupportedError, raise_if_from_signal
from lite_core.graph import Fork, GraphBuilder, Value
from lite_paddle.formats.program import Block, Operator, Program, walk
from lite_paddle.operation import Converter, Converters, Operation, Result, Results
from lite_paddle.scope import Binding, Scope, has_rows_of

_MAIN_OUTPUTS = ("Out", "Output", "Y")
_DEFAULT_OPERANDS = ("X", "Y", "Z")

# Paddle's optimisers write these into ordinary operators. Each changes the result unless it is false or empty.
_FUSION_ATTRIBUTES = frozenset(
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


def converters_for(converters: Converters, program: Program) -> dict[str, Converter]:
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


def _find_converter(converters: Converters, operator_type: str) -> Converter | None:
    """A plugin's function serves its name in both formats. Lite's do not, as one name can mean two operators."""
    bare = converters.get(operator_type.rpartition(".")[2])
    found = converters.get(operator_type) if bare is None or isinstance(bare, Converter) else bare
    return found if found is None or isinstance(found, Converter) else Converter(found, operands=_DEFAULT_OPERANDS)


class Translation:
    """Converts a program's operators in order, and binds their results in `scope`."""

    def __init__(self, builder: GraphBuilder, program: Program, converters: Mapping[str, Converter]) -> None:
        self.builder = builder
        self._converters = converters
        self.scope = Scope(builder, program)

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

    def _run_for_each_case(self, fork: Fork, rest: Block) -> None:
        names = self.scope.live_out([rest])

        def finish() -> list[Value]:
            bindings = self.scope.results_of(self.run, rest, names, {})
            if any(binding.lod for binding in bindings):
                raise UnsupportedError("a variable has a LoD after a rank that varies within a call")
            return [binding.tensor for binding in bindings]

        self.scope.bindings.update(zip(names, map(Binding, self.builder.each_case(fork, finish))))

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
        return Operation(self.scope, operator, slots, self.run)

    def _convert(self, converter: Converter, op: Operation) -> None:
        for name in _FUSION_ATTRIBUTES.intersection(op.operator.attributes):
            if op.operator.attributes[name]:
                op.refuse(name, op.operator.attributes[name])
        results = converter(self.builder, op)
        self.scope.bindings.update([(name, self._bind(op, name, result)) for name, result in _assignments(op, results)])

    def _bind(self, op: Operation, name: str, result: Result) -> Binding:
        if isinstance(result, Binding):
            return result
        if not isinstance(result.type, TensorType):
            return Binding(result)
        if result.rank:
            return Binding(result, self._inherited_lod(op, result))
        # Paddle had no tensors without axes before 2.5, and some operators kept their [1] for longer.
        declared = self.scope.program.variables.get(name)
        is_vector = op.predates(2, 5) or (declared is not None and declared.shape == (1,))
        return Binding(self.builder.reshape(result, [1]) if is_vector else result)

    def _inherited_lod(self, op: Operation, result: Value) -> tuple[Value, ...]:
        """A result with as many rows as an input keeps that input's LoD."""
        for name in itertools.chain(op.operator.inputs.get("X", ()), *op.operator.inputs.values()):
            source = self.scope.bindings.get(name)
            if source is not None and source.lod and has_rows_of(result, source.value):
                return source.lod
        return ()


def _named(slots: Mapping[str, tuple[str, ...]], names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Positional slots under their names, where they have one."""
    return {names[i] if i < len(names) else slot: variables for i, (slot, variables) in enumerate(slots.items())}


def _assignments(op: Operation, results: Results) -> Iterator[tuple[str, Result]]:
    """Each variable that the operator writes, with the converter's result for it."""
    for slot, result in zip(op.output_slots, results if isinstance(results, tuple) else (results,)):
        names, values = op.operator.outputs.get(slot, ()), result if isinstance(result, list) else [result]
        if names and result is not None:
            if len(names) != len(values):
                raise ModelError(f"it gives {len(values)} results, and the program expects {len(names)}")
            yield from zip(names, values)
