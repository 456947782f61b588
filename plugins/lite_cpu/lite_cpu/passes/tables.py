"""Elementwise functions from one tensor of bytes to another, as tables of 256 entries. Those are exact."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lite_core.graph import Node, Rewriter, Value
from lite_core.toolkit.chain import ELEMENTWISE_OPS
from lite_cpu.integer_params import IntegerLayerParam, Lookup

_BYTES = np.arange(256, dtype=np.uint8)
_MOST_TABLES_BACK = 4


class _Function(NamedTuple):
    """A value's elements, for each byte that `source` may hold at the same position."""

    source: Value
    values: np.ndarray


class MakeTables:
    """A rule that follows each function from its `dequantise`, and replaces the `quantise` that ends it."""

    # So early, a chain is another plugin's snippet, which only its own code can compute.
    ops = frozenset({*ELEMENTWISE_OPS, "dequantise", "quantise"} - {"elementwise_chain"})

    def __init__(self) -> None:
        self._functions: dict[Value, _Function] = {}
        self._tables: dict[Value, _Function] = {}

    def __call__(self, b: Rewriter, node: Node) -> Value | None:
        if (function := self._function_of(node)) is None:
            return None
        if node.op != "quantise" or node.output.dtype != np.uint8:
            self._functions[node.output] = function
            return None
        if np.array_equal(function.values, _BYTES):
            return function.source
        y = b.apply(IntegerLayerParam.of(None).followed_by(Lookup(function.values.tobytes())), function.source)
        self._tables[y] = function
        return y

    def _function_of(self, node: Node) -> _Function | None:
        varying = [value for value in node.inputs if value.scalar is None]
        if node.op == "dequantise" and varying == node.inputs[:1] and varying[0].dtype == np.uint8:
            functions = [_Function(varying[0], _BYTES)]
        elif varying and all(value in self._functions for value in varying):
            functions = self._of_one_source([self._functions[value] for value in varying])
        else:
            return None
        if not functions or functions[0].source.rank != node.output.rank:
            return None
        given = {value: function.values for value, function in zip(varying, functions)}
        with np.errstate(all="ignore"):
            values = node.param.reference(*(given[x] if x in given else x.constant.reshape(()) for x in node.inputs))
        return _Function(functions[0].source, np.asarray(values, node.output.dtype))

    def _of_one_source(self, functions: list[_Function]) -> list[_Function]:
        """The same functions of their nearest common source, as in x * sigmoid(x) whose sigmoid is quantised."""
        histories = [self._history(function) for function in functions]
        for source in histories[0]:
            if all(source in history for history in histories):
                return [_Function(source, history[source]) for history in histories]
        return []

    def _history(self, function: _Function) -> dict[Value, np.ndarray]:
        source, values = function
        history = {source: values}
        while source in self._tables and len(history) <= _MOST_TABLES_BACK:
            source, table = self._tables[source]
            history[source] = values = values[table]
        return history
