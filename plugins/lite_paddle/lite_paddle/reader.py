"""From a model's files to a graph of core ops."""

from collections.abc import Mapping

import numpy as np

from lite_core.graph import GraphBuilder, Model, Port, specialisable
from lite_paddle.formats.files import Source, read_files
from lite_paddle.formats.program import Program
from lite_paddle.operation import Converters
from lite_paddle.scope import Binding
from lite_paddle.translation import Translation


def read_model(program_source: Source, weights_source: Source | None = None, *, converters: Converters) -> Model:
    """Read a program and its combined weights, each a `Path` or `bytes`. A program file's weights may be left out."""
    program, weights = read_files(program_source, weights_source)
    return specialisable(lambda builder, _, arrays: _translate(builder, program, arrays, converters), weights)


def _translate(
    builder: GraphBuilder, program: Program, weights: Mapping[str, np.ndarray], converters: Converters
) -> Model:
    translation = Translation(builder, program, converters)
    scope = translation.scope
    for name, array in weights.items():
        with builder.source("parameter", name):
            scope.bindings[name] = Binding(builder.constant(array))
    for name, variable in program.inputs:
        with builder.source("input", name):
            scope.add_input(name, variable)
    translation.run(program.block)
    outputs = []
    for name, variable in program.outputs:
        with builder.source("output", name):
            binding = scope.held(variable)
            outputs.append(Port(name, binding.tensor, binding.lod))
    return builder.model(scope.inputs, outputs)
