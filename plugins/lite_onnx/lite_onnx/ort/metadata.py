"""What a session says about its model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

import lite_core as lite
from lite_core.graph import Signature
from lite_core.toolkit.protobuf import text
from lite_onnx import tensors
from lite_onnx.messages import ValueInfoProto
from lite_onnx.overrides import Overrides

Axis = int | str | None
_NO_VERSION = 2**63 - 1


@attrs.frozen
class NodeArg:
    """An input or output. An open axis is its name, or None if it has none."""

    name: str
    shape: list[Axis]
    type: str

    def __str__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@attrs.frozen
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION


@attrs.frozen
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@attrs.frozen
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: Sequence[OrtEpAssignedNode]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


@attrs.frozen
class Description:
    inputs: list[NodeArg]
    overridable: list[NodeArg]
    outputs: list[NodeArg]
    model: ModelMetadata


def describe(predictor: lite.Predictor, read: Overrides) -> Description:
    """Axes have the file's own names. Where it gives an output none, Lite's inference fills them in."""
    if (model := read.model) is None:  # it is in another plugin's format
        ports = (predictor.inputs, predictor.overridable, predictor.outputs)
        inputs, overridable, outputs = ([_node_arg(port, list(port.shape)) for port in each] for each in ports)
        return Description(inputs, overridable, outputs, ModelMetadata(dict(predictor.metadata)))
    [graph] = model.graphs
    declared = {text(port.name): _declared_shape(port) for port in graph.inputs}
    names = {ours: axis for port in predictor.inputs for ours, axis in zip(port.shape, declared[port.name])}
    inputs = [_node_arg(port, declared[port.name], is_optional=port.is_optional) for port in predictor.inputs]
    overridable = [_node_arg(port, declared[port.name]) for port in predictor.overridable]
    outputs = [
        _node_arg(port, _output_shape(_declared_shape(proto), port, names, is_guess=read.shapes_are_guessed))
        for port, proto in zip(predictor.outputs, graph.outputs)
    ]
    texts = map(text, (model.producer, graph.name, model.domain, model.description, graph.description))
    producer, name, domain, description, graph_description = texts
    version = model.version if model.HasField("version") else _NO_VERSION
    metadata = ModelMetadata(dict(predictor.metadata), producer, name, domain, description, graph_description, version)
    return Description(inputs, overridable, outputs, metadata)


def _node_arg(port: Signature, shape: list[Axis], *, is_optional: bool = False) -> NodeArg:
    kind = f"tensor({tensors.element_name(tensors.element_code(port.dtype.name))})"
    return NodeArg(port.name, shape, f"optional({kind})" if is_optional else kind)


def _declared_shape(port: ValueInfoProto) -> list[Axis]:
    axes = (port.type.optional.type if port.type.HasField("optional") else port.type).tensor.shape.axes
    return [axis.size if axis.HasField("size") and axis.size >= 0 else text(axis.name) or None for axis in axes]


def _output_shape(
    declared: list[Axis], inferred: Signature, names: Mapping[int | str, Axis], *, is_guess: bool
) -> list[Axis]:
    if is_guess or not inferred.has_rank:
        return declared
    if len(declared) != len(inferred.shape):
        declared = [None] * len(inferred.shape)
    return [
        size if isinstance(size, int) else names.get(size) if axis is None else axis
        for axis, size in zip(declared, inferred.shape)
    ]
