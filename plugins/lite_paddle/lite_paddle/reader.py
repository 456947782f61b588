"""From a model's files to a graph of core ops."""

import functools
from collections.abc import Mapping

import numpy as np

from lite_core import LiteError, ModelError, TensorType
from lite_core.graph import DeclaredInput, GraphBuilder, Model, Port, specialisable
from lite_core.sizes import symbol
from lite_paddle.formats.files import Source, read_files
from lite_paddle.formats.program import MAX_LOD_LEVELS, Program, Weights
from lite_paddle.operation import Converter, Converters
from lite_paddle.scope import Binding
from lite_paddle.translation import Translation, converters_for


def read_model(program_source: Source, weights_source: Source | None = None, *, converters: Converters) -> Model:
    """Read a program and its combined weights, each a `Path` or `bytes`. A program file's weights may be left out."""
    return model_of(*read_files(program_source, weights_source), converters)


def model_of(program: Program, weights: Weights, converters: Converters, *, shapes_are_hints: bool = False) -> Model:
    """With `shapes_are_hints`, inputs may have any shape that the operators take, as on Paddle's own engines."""
    translate = functools.partial(_translate, program, converters_for(converters, program))
    inputs = [_declared(program, name, variable, shapes_are_hints) for name, variable in program.inputs]
    return specialisable(translate, weights, inputs)


def _declared(program: Program, name: str, variable: str, is_hint: bool) -> DeclaredInput:
    try:
        declared = program.variables.get(variable)
        if declared is None or declared.is_array or not 0 <= declared.lod_level <= MAX_LOD_LEVELS:
            raise ModelError("it is not declared as a tensor")
        shape = tuple(symbol(f"{name}[{axis}]") if size < 0 else size for axis, size in enumerate(declared.shape))
        return DeclaredInput(name, declared.dtype, shape, is_hint=is_hint)
    except LiteError as error:
        raise type(error)(f'input "{name}": {error}') from None


def _translate(
    program: Program,
    converters: Mapping[str, Converter],
    builder: GraphBuilder,
    types: Mapping[str, TensorType],
    weights: Mapping[str, np.ndarray],
) -> Model:
    translation = Translation(builder, program, converters)
    scope = translation.scope
    for name, array in weights.items():
        with builder.source("parameter", name):
            scope.bindings[name] = Binding(builder.constant(array))
    for name, variable in program.inputs:
        with builder.source("input", name):
            scope.add_input(name, variable, types[name])
    translation.run(program.block)
    outputs = []
    for name, variable in program.outputs:
        with builder.source("output", name):
            binding = scope.held(variable)
            outputs.append(Port(name, binding.tensor, binding.lod))
    return builder.model(scope.inputs, outputs)
