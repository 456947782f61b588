"""From an ONNX file to a graph of core ops."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np

from lite_core import LiteError, ModelError, ShapeError, TensorType, UnsupportedError
from lite_core.graph import DeclaredInput, Graph, GraphBuilder, Model, Port, specialisable
from lite_core.sizes import Size
from lite_core.toolkit.protobuf import text
from lite_onnx import tensors
from lite_onnx.arguments import Converter, empty_optional
from lite_onnx.files import Parsed, parse_bytes, parse_file
from lite_onnx.messages import ModelProto, TensorProto, ValueInfoProto
from lite_onnx.operation import RandomGenerators
from lite_onnx.overrides import Overrides
from lite_onnx.ports import declared_input, declared_output, with_declared_names
from lite_onnx.support_report import SupportReport
from lite_onnx.translation import Scope, Translation, opset_version

_FIRST_WITH_DEFAULTS = 4  # older files list every weight among the inputs


def read_file(file: Path, converters: Mapping[str, Converter]) -> Model:
    Overrides.current().file = file
    try:
        return _read(*parse_file(file), converters)
    except LiteError as error:
        raise type(error)(f"{file}: {error}") from error


def read_bytes(content: bytes, converters: Mapping[str, Converter]) -> Model:
    """Without the file that it came from, a model can have no external weights."""
    return _read(*parse_bytes(content), converters)


def _read(parsed: Parsed, weights: tensors.Weights, converters: Mapping[str, Converter]) -> Model:
    model, graph = parsed
    if not model.opsets:
        raise ModelError("the model is truncated or damaged: it names no opset")
    if not graph.outputs:
        raise ModelError("the model has no outputs")

    def support_report(first: UnsupportedError | None) -> str | None:
        translation = Translation(GraphBuilder(), model, converters, weights, {})
        return SupportReport(translation).report(model, graph, first)

    def untranslated() -> Model:
        return Model(Graph(), (), tuple(map(declared_output, graph.outputs)), _metadata(model))

    overrides = Overrides.current()
    try:
        inputs = _inputs(parsed)
        if overrides.scalars_take_any_rank:
            inputs = [attrs.evolve(port, is_hint=port.shape == ()) for port in inputs]
        read = specialisable(functools.partial(_translate, parsed, converters, {}), weights, inputs, untranslated)
    except UnsupportedError as error:
        raise UnsupportedError(support_report(error)) from None
    except (ModelError, ShapeError):
        if report := support_report(None):  # which would stop the load in any case
            raise UnsupportedError(report) from None
        raise
    if not read.graph.outputs and (report := support_report(None)):
        raise UnsupportedError(report)
    overrides.shapes_are_guessed = bool(read.decisions)
    return read


def _inputs(parsed: Parsed) -> list[DeclaredInput]:
    model, graph = parsed
    weights = {tensor.name: tensor for tensor in graph.initializers}
    weights |= {sparse.values.name: sparse.values for sparse in graph.sparse_initializers}
    named_axes: dict[str, Size] = {}
    trusts_names = len(graph.value_info) > 0  # an exporter that worked out every shape may have relied on them
    inputs = []
    for port in graph.inputs:
        weight = weights.get(port.name)
        if weight is None or (model.ir_version >= _FIRST_WITH_DEFAULTS and _can_replace(port, weight)):
            with GraphBuilder().source("input", text(port.name)):
                has_default = weight is not None
                inputs.append(declared_input(port, named_axes, trusts_names=trusts_names, has_default=has_default))
    return inputs


def _can_replace(port: ValueInfoProto, weight: TensorProto) -> bool:
    return port.type.tensor.element == weight.element and weight.element not in tensors.STORAGE_ONLY


def _translate(
    parsed: Parsed,
    converters: Mapping[str, Converter],
    random_generators: RandomGenerators,
    b: GraphBuilder,
    types: Mapping[str, TensorType],
    weights: tensors.Weights,
) -> Model:
    model, graph = parsed
    translation = Translation(b, model, converters, weights, random_generators)
    scope = Scope(opset_version(model.opsets), ChainMap(), {})
    inputs = [Port(name, b.input(kind)) for name, kind in types.items()]
    given = {port.name: port.value for port in inputs}
    with np.errstate(all="ignore"):
        translation.add_weights(graph, scope)
        for port in graph.inputs:
            scope.values[port.name] = given.get(text(port.name)) or scope.values.get(port.name) or empty_optional(b)
        translation.add_nodes(graph.nodes, [port.name for port in graph.outputs], scope)
        built = b.model(inputs, [_output(translation, port, scope) for port in graph.outputs], _metadata(model))
    return attrs.evolve(built, outputs=tuple(map(with_declared_names, built.outputs, graph.outputs)))


def _metadata(model: ModelProto) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in model.metadata}


def _output(translation: Translation, port: ValueInfoProto, scope: Scope) -> Port:
    with translation.builder.source("output", text(port.name)):
        value = translation.result(port.name, scope)
        if isinstance(value, list) or port.type.HasField("sequence") or port.type.HasField("optional"):
            raise UnsupportedError("only tensors are supported as outputs")
        if (code := port.type.tensor.element) and (declared := tensors.element_type(code)) != value.dtype:
            raise ModelError(f"it is declared as {declared}, and the graph gives {value.dtype}")
    return Port(text(port.name), value)
