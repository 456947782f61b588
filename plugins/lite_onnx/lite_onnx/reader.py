"""From an ONNX file to a graph of core ops."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from lite_core import LiteError, ModelError, UnsupportedError
from lite_core.graph import Model, Port
from lite_core.sizes import Size
from lite_core.toolkit.protobuf import text
from lite_onnx import tensors
from lite_onnx.files import Parsed, parse_bytes, parse_file
from lite_onnx.operation import Converter
from lite_onnx.ports import input_type, with_declared_names
from lite_onnx.translation import Scope, Translation, opset_version


def read_file(file: Path, converters: Mapping[str, Converter]) -> Model:
    try:
        return _read(parse_file(file), converters)
    except LiteError as error:
        raise type(error)(f"{file}: {error}") from error


def read_bytes(content: bytes, converters: Mapping[str, Converter]) -> Model:
    """Without the file that it came from, a model can have no external weights."""
    return _read(parse_bytes(content), converters)


def _read(parsed: Parsed, converters: Mapping[str, Converter]) -> Model:
    model, graph, initializers, external = parsed
    if not model.opsets:
        raise ModelError("the model is truncated or damaged: it names no opset")
    translation = Translation(model, converters, external)
    try:
        with np.errstate(all="ignore"):
            return _translate(translation, model, graph, initializers)
    except UnsupportedError as error:
        from lite_onnx.survey import Survey

        weights = (tensor for tensor, _ in initializers)
        raise UnsupportedError(Survey(translation).report(model, graph, weights, error)) from None


def _translate(translation: Translation, model: Any, graph: Any, initializers: Any) -> Model:
    b, scope = translation.builder, Scope(opset_version(model.opsets), ChainMap(), {})
    translation.add_weights(graph, initializers, scope)
    named_axes: dict[str, Size] = {}
    trusts_names = len(graph.inferred) > 0  # an exporter that worked out every shape may have relied on them
    inputs = []
    for port in [port for port in graph.inputs if port.name not in scope.values]:  # old files list weights here too
        with b.source("input", text(port.name)):
            inputs.append(Port(text(port.name), b.input(input_type(port, named_axes, trusts_names=trusts_names))))
            scope.define(port.name, inputs[-1].value)
    translation.add_nodes(graph.nodes, (port.name for port in graph.outputs), scope)
    if not graph.outputs:
        raise ModelError("the model has no outputs")
    outputs = [_output(translation, port, scope) for port in graph.outputs]
    built = b.model(inputs, outputs, {text(entry.key): text(entry.value) for entry in model.metadata})
    return attrs.evolve(built, outputs=tuple(map(with_declared_names, built.outputs, graph.outputs)))


def _output(translation: Translation, port: Any, scope: Scope) -> Port:
    with translation.builder.source("output", text(port.name)):
        value = translation.result(port.name, scope)
        if isinstance(value, list) or port.type.HasField("sequence") or port.type.HasField("optional"):
            raise UnsupportedError("only tensors are supported as outputs")
        if (code := port.type.tensor.element) and (declared := tensors.element_type(code)) != value.dtype:
            raise ModelError(f"it is declared as {declared}, and the graph gives {value.dtype}")
    return Port(text(port.name), value)
