"""Walking a model's nodes, subgraphs and functions, and handing each node to its converter."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lite_core import LimitError, ModelError, PluginError, UnsupportedError, limits
from lite_core.graph import Fork, GraphBuilder, Value
from lite_core.toolkit.protobuf import text
from lite_onnx import tensors, versions
from lite_onnx.arguments import Attribute, Converter, Item, Subgraph, as_value
from lite_onnx.consumers import Consumers
from lite_onnx.messages import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto
from lite_onnx.operation import ModelState, Operation, RandomGenerators, call_converter

TENSOR_ATTRIBUTE, GRAPH_ATTRIBUTE, _SPARSE_ATTRIBUTE, _TYPE_ATTRIBUTE = 4, 5, 11, 13
PLAIN_ATTRIBUTES = {
    1: lambda attribute: attribute.float,
    2: lambda attribute: attribute.int,
    3: lambda attribute: text(attribute.string),
    6: lambda attribute: attribute.floats[:],
    7: lambda attribute: attribute.ints[:],
    8: lambda attribute: [text(string) for string in attribute.strings],
}
_TAKE_UNIONS = ("Identity", "If", "Loop")
_READ_STORAGE_TYPES = (
    "Cast",
    "DequantizeLinear",
    "com.microsoft.DequantizeLinear",
    "com.microsoft.GatherBlockQuantized",
)


def _domain(name: bytes) -> bytes:
    return b"" if name == b"ai.onnx" else name


def operator_name(node: NodeProto) -> str:
    """The key of a node's converter: "Conv", or "com.microsoft.Gelu" outside the default domain."""
    return text(node.domain + b"." + node.type if _domain(node.domain) else node.type)


def opset_version(opsets: Sequence[OperatorSetIdProto]) -> int | None:
    """The version of the default domain. Of several, ONNX Runtime takes the last."""
    return next((opset.version for opset in reversed(opsets) if not _domain(opset.domain)), None)


class Scope(NamedTuple):
    """What the nodes of one graph or function can see."""

    version: int | None
    values: ChainMap[bytes, Item | None]
    """None is an input of a function that the call leaves out."""
    arguments: Mapping[str, Attribute]
    """Within a function, the attributes of its call."""

    def lookup(self, name: bytes) -> Item:
        if (item := self.optional(name)) is None:
            raise ModelError(f'"{text(name)}" is read, and the call of its function leaves it out')
        return item

    def optional(self, name: bytes) -> Item | None:
        try:
            return self.values[name]
        except KeyError:
            raise ModelError(f'"{text(name)}" is read, and nothing before it gives it a value') from None

    def define(self, name: bytes, value: Item) -> None:
        if name in (local := self.values.maps[0]):
            raise ModelError(f'"{text(name)}" is given a value twice')
        local[name] = value


class Translation:
    def __init__(
        self,
        builder: GraphBuilder,
        model: ModelProto,
        converters: Mapping[str, Converter],
        weights: tensors.Weights,
        random_generators: RandomGenerators,
    ) -> None:
        self.builder = builder
        self.converters = converters
        self._state = ModelState(builder, converters, random_generators)
        self._weights = weights
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._found: dict[tuple[str, int | None], Converter] = {}
        self._depth = 0

    def function_for(self, node: NodeProto) -> FunctionProto | None:
        """The model's own definition of the node's operator, unless a converter has it."""
        if not self._functions or operator_name(node) in self.converters:
            return None
        return self._functions.get((_domain(node.domain), node.type, node.overload))

    def converter_for(self, node: NodeProto, version: int | None) -> Converter:
        key = operator_name(node), version
        if key not in self._found:
            newest = self.converters.get(key[0])
            converter = newest if _domain(node.domain) else versions.converter_at(*key, newest)
            if converter is None:
                raise UnsupportedError("the operator is not supported")
            self._found[key] = converter
        return self._found[key]

    def add_weights(self, graph: GraphProto, scope: Scope) -> None:
        for tensor in graph.initializers:
            with self.builder.source("weight", text(tensor.name)):
                if tensors.is_packed(tensor):
                    value: Value = tensors.PackedWeight(tensor, self._weights)
                else:
                    value = self.builder.constant(tensors.decode(tensor, self._weights))
            scope.values[tensor.name] = value
            if tensor.element in tensors.STORAGE_ONLY:
                self._state.widened[value] = tensor.element
        for sparse in graph.sparse_initializers:
            with self.builder.source("weight", text(sparse.values.name)):
                scope.values[sparse.values.name] = self.builder.constant(tensors.decode_sparse(sparse, self._weights))

    def add_nodes(self, nodes: Sequence[NodeProto], results: Sequence[bytes], scope: Scope) -> None:
        """`results` name what is read after the last node."""
        consumers = Consumers(nodes, results)
        for node in _topologically_sorted(nodes, scope):
            try:
                self._add_node(node, consumers, scope)
            except Fork as fork:
                return self._add_for_each_case(fork, nodes, results, scope)
        return None

    def _add_node(self, node: NodeProto, consumers: Consumers, scope: Scope) -> None:
        name, outputs = operator_name(node), node.outputs[:]
        with self.builder.source(name, text(node.name or (outputs[0] if outputs else b""))):
            values = self._convert(node, Operation(self._state, name, outputs, consumers), scope)
            for position, output in enumerate(outputs):
                if not output:
                    continue
                if position >= len(values) or (value := values[position]) is None:
                    raise UnsupportedError(f"its output {position} is not supported")
                if not isinstance(value, Value | list):
                    raise PluginError(f"the converter of {name} gave {type(value).__name__}, not a Value")
                scope.define(output, value)

    def _add_for_each_case(
        self, fork: Fork, nodes: Sequence[NodeProto], results: Sequence[bytes], scope: Scope
    ) -> None:
        """Add the remaining nodes once for each value of the size that decides a rank."""
        defined = scope.values.maps[0].keys()
        rest = [node for node in nodes if defined.isdisjoint(filter(None, node.outputs))]
        pending = [name for name in dict.fromkeys(results) if name not in defined]

        def finish() -> list[Value]:
            inner = scope._replace(values=scope.values.new_child())
            self.add_nodes(rest, pending, inner)
            return [as_value(self.builder, inner.lookup(name)) for name in pending]

        scope.values.update(zip(pending, self.builder.each_case(fork, finish)))

    def result(self, name: bytes, scope: Scope) -> Item:
        return self._readable(scope.lookup(name), "")

    def _convert(self, node: NodeProto, op: Operation, scope: Scope) -> Sequence[Item | None]:
        function = self.function_for(node)
        converter = self.converter_for(node, scope.version) if function is None else None
        inputs = [self._input(name, op.type, scope) for name in node.inputs[:]]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = self._attributes(node.attributes[:], scope)
        if converter is None:
            callers = self._state.call_stack
            self._state.call_stack = (*callers, tuple(node.outputs))
            try:
                return self._inline(function, inputs, attributes, scope)
            finally:
                self._state.call_stack = callers
        results = call_converter(converter, op, inputs, attributes)
        return results if isinstance(results, tuple) else (results,)

    def _input(self, name: bytes, operator: str, scope: Scope) -> Item | None:
        if not name or (item := scope.optional(name)) is None:
            return None
        item = self._readable(item, operator)
        return self.builder.ranked(item) if isinstance(item, Value) and operator not in _TAKE_UNIONS else item

    def _readable(self, item: Item, operator: str) -> Item:
        """Refuse a weight of a type that NumPy lacks, unless the operator is one that may read it."""
        widened = self._state.widened
        if widened and isinstance(item, Value) and item in widened and operator not in _READ_STORAGE_TYPES:
            tensors.element_type(widened[item])
        return item

    def _attributes(self, attributes: Iterable[AttributeProto], scope: Scope) -> dict[str, Attribute]:
        return {
            text(name): self._attribute(attribute, scope)
            for attribute in attributes
            if versions.is_meaningful(name := attribute.name, scope.version)
        }

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Attribute:
        kind = attribute.kind
        if attribute.reference:
            return scope.arguments.get(text(attribute.reference))
        if kind in PLAIN_ATTRIBUTES:
            return PLAIN_ATTRIBUTES[kind](attribute)
        if kind == TENSOR_ATTRIBUTE:
            tensors.element_type(attribute.tensor.element)
            return tensors.decode(attribute.tensor, self._weights)
        if kind == _SPARSE_ATTRIBUTE:
            return tensors.decode_sparse(attribute.sparse, self._weights)
        if kind == _TYPE_ATTRIBUTE:  # only Optional has one, for the element that it lacks
            return None
        if kind == GRAPH_ATTRIBUTE:
            graph = attribute.graph
            return Subgraph(functools.partial(self._subgraph, graph, scope), len(graph.outputs))
        raise UnsupportedError(f"attribute {text(attribute.name)} is of a kind that is not supported ({kind})")

    def _subgraph(self, graph: GraphProto, outer: Scope, inputs: Sequence[Item]) -> list[Item]:
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"its graph takes {len(graph.inputs)} inputs, and is given {len(inputs)}")
        scope = outer._replace(values=outer.values.new_child())
        with self._nested():
            self.add_weights(graph, scope)
            scope.values.update(zip((port.name for port in graph.inputs), inputs))
            self.add_nodes(graph.nodes, [port.name for port in graph.outputs], scope)
        return [self.result(port.name, scope) for port in graph.outputs]

    def _inline(
        self, function: FunctionProto, inputs: list[Item | None], attributes: dict[str, Attribute], caller: Scope
    ) -> list[Item | None]:
        if len(inputs) > len(function.inputs):
            raise ModelError(f"it takes at most {len(function.inputs)} inputs, not {len(inputs)}")
        version = opset_version(function.opsets) or caller.version
        given = {name: value for name, value in attributes.items() if value is not None}
        scope = Scope(version, ChainMap(), self._attributes(function.defaults, Scope(version, ChainMap(), {})) | given)
        scope.values.update(zip(function.inputs, inputs + [None] * len(function.inputs)))
        with self._nested():
            self.add_nodes(function.nodes, function.outputs, scope)
        return [scope.optional(name) for name in function.outputs]

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._depth >= limits.nesting:
            raise LimitError(f"subgraphs and functions nest more than {limits.nesting} deep (limits.nesting)")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def _topologically_sorted(nodes: Iterable[NodeProto], scope: Scope) -> Iterator[NodeProto]:
    """ONNX demands this order, but graph editors often leave nodes in another."""
    waiting: dict[bytes, list[NodeProto]] = {}
    local = scope.values.maps[0]  # which is far quicker to search than the whole chain
    for listed in nodes:
        ready = [listed]
        while ready:
            node = ready.pop()
            if missing := [name for name in node.inputs[:] if name not in local and name and name not in scope.values]:
                waiting.setdefault(missing[0], []).append(node)
                continue
            yield node
            for name in node.outputs if waiting else ():
                ready += waiting.pop(name, ())
    for stuck in waiting.values():
        yield stuck[0]  # its input is never defined, so converting it raises an error that names it
