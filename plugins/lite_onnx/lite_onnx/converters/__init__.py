"""Converters from ONNX's operators, in their newest versions, to the core's ops: one module for each family."""

from collections.abc import Callable
from typing import TypeVar

from lite_core.toolkit.converter_table import ConverterTable
from lite_onnx.operation import Converter

_FAMILIES = """
    creation elementwise windows shapes norms resizing products reductions indexing angles quantised control sequences
    recurrent attention detection signals random microsoft microsoft_quantised microsoft_attention
    group_query_attention classical experimental
"""
CONVERTERS = ConverterTable(__name__, _FAMILIES.split())

_Function = TypeVar("_Function", bound=Converter)


def converts(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        CONVERTERS.add(names, function)
        return function

    return register
