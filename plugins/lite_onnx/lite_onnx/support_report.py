"""Listing everything in a model that Lite does not support, so that one error names it all."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from lite_core import LiteError, UnsupportedError
from lite_core.toolkit.protobuf import text
from lite_onnx import tensors, versions
from lite_onnx.messages import GraphProto, ModelProto, NodeProto, TensorProto
from lite_onnx.ports import declared_type
from lite_onnx.signatures import signature_of
from lite_onnx.translation import (
    GRAPH_ATTRIBUTE,
    PLAIN_ATTRIBUTES,
    TENSOR_ATTRIBUTE,
    Translation,
    operator_name,
    opset_version,
)

_MAX_NAMES_SHOWN = 3
_Result = TypeVar("_Result")


class SupportReport:
    """Checks each input, weight and node by itself, without converting any."""

    def __init__(self, translation: Translation) -> None:
        self._translation = translation
        self._found: dict[tuple[str, str], list[str]] = {}

    def report(self, model: ModelProto, graph: GraphProto, first: UnsupportedError | None) -> str | None:
        """The report, or None if all is supported. `first` is the error that stopped a translation, if one did.

        It is listed too, since only a converter may be able to find it.
        """
        for port in graph.inputs:
            self._attempt("input", port.name, declared_type, port)
        for port in graph.outputs:
            if port.type.ListFields() and (port.type.tensor.element or not port.type.HasField("tensor")):
                self._attempt("output", port.name, declared_type, port)
        self._weights(graph.initializers)
        self._nodes(graph.nodes, opset_version(model.opsets))
        for function in model.functions:
            self._nodes(function.nodes, opset_version(function.opsets) or opset_version(model.opsets))
        is_listed = any(str(first).endswith(problem) and subject in str(first) for subject, problem in self._found)
        lines = [str(first)] * (first is not None and not is_listed)
        for (subject, problem), names in self._found.items():
            more = f" and {len(names) - _MAX_NAMES_SHOWN} more" * (len(names) > _MAX_NAMES_SHOWN)
            quoted = ", ".join(f'"{name}"' for name in names[:_MAX_NAMES_SHOWN])
            lines.append(f"{subject} {quoted}{more}: {problem}")
        return "\n  ".join(["the model uses what Lite does not support:", *lines]) if lines else None

    def _weights(self, weights: Iterable[TensorProto]) -> None:
        for tensor in weights:
            if tensor.element not in tensors.STORAGE_ONLY:
                self._attempt("weight", tensor.name, tensors.element_type, tensor.element)

    def _nodes(self, nodes: Iterable[NodeProto], version: int | None) -> None:
        for node in nodes:
            where = operator_name(node), node.name or next(iter(node.outputs), b"")
            is_call = self._translation.function_for(node) is not None
            converter = None if is_call else self._attempt(*where, self._translation.converter_for, node, version)
            for attribute in (each for each in node.attributes if versions.is_meaningful(each.name, version)):
                if attribute.kind == GRAPH_ATTRIBUTE:
                    self._weights(attribute.graph.initializers)
                    self._nodes(attribute.graph.nodes, version)
                elif attribute.kind == TENSOR_ATTRIBUTE and not attribute.reference:
                    self._attempt(*where, tensors.element_type, attribute.tensor.element)
                elif converter and attribute.kind in PLAIN_ATTRIBUTES and not attribute.reference:
                    name, value = text(attribute.name), PLAIN_ATTRIBUTES[attribute.kind](attribute)
                    signature = signature_of(converter)
                    if name not in signature.attributes:  # an old version passes the others on to the newest
                        signature = signature_of(self._translation.converters.get(where[0], converter))
                    self._attempt(*where, signature.checked_attribute, name, value)

    def _attempt(self, subject: str, name: bytes, check: Callable[..., _Result], *arguments: object) -> _Result | None:
        """The result of the check, or None after noting why it failed."""
        try:
            return check(*arguments)
        except LiteError as error:
            self._found.setdefault((subject, str(error)), []).append(text(name))
            return None
