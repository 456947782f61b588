"""From a model's files to a graph of core ops."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from lite_core import UnsupportedError
from lite_core.graph import GraphBuilder, Model, Port
from lite_paddle.formats.files import Source, Weights, read_files
from lite_paddle.formats.program import Program, walk
from lite_paddle.operation import Binding
from lite_paddle.translation import Translation, find_converter


def read_model(program: Source, weights: Source | None = None, *, converters: Mapping[str, Any]) -> Model:
    """Read a program and its combined weights, each a `Path` or `bytes`. A program file's weights may be left out."""
    parsed, arrays = read_files(program, weights)
    _require_converters(parsed, converters)
    return _build(parsed, arrays, converters)


def _require_converters(program: Program, converters: Mapping[str, Any]) -> None:
    missing = Counter(op.type for op in walk(program.block) if find_converter(converters, op.type) is None)
    if missing:
        listed = ", ".join(name if count == 1 else f"{name} (x{count})" for name, count in sorted(missing.items()))
        raise UnsupportedError(
            f"the model uses Paddle operators that Lite does not implement: {listed}. "
            'A plugin can add them through the hook lite_converters("paddle")'
        )


def _build(program: Program, weights: Weights, converters: Mapping[str, Any]) -> Model:
    builder = GraphBuilder()
    translation = Translation(builder, program, converters)
    for name, array in weights.items():
        with builder.source("parameter", name):
            translation.scope[name] = Binding(builder.constant(array))
    for name, variable in program.inputs:
        with builder.source("input", name):
            translation.add_input(name, variable)
    translation.run(program.block)
    outputs = []
    for name, variable in program.outputs:
        with builder.source("output", name):
            binding = translation.lookup(variable)
            outputs.append(Port(name, binding.tensor, binding.lod))
    return builder.model(translation.inputs, outputs)
