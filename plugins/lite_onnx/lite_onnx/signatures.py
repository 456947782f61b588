"""What a converter is: a function whose signature describes an operator.

    def leaky_relu(b: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value: ...

Positional parameters are the inputs, with None for one left out. Keyword-only parameters are the attributes, and
their annotations say what a file may give. One named `op` receives the `Operation`.
"""

import functools
import inspect
import types
import typing
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lite_core import ModelError, PluginError, UnsupportedError
from lite_core.graph import Value
from lite_core.sizes import Size
from lite_onnx.arguments import Attribute, Converter, Item, Subgraph
from lite_onnx.tensors import element_type

# What a file may give for each annotation. Any other annotation takes anything.
_ACCEPTED: dict[object, type | tuple[type, ...]] = {
    int: (int, Size),  # only another converter passes an open size
    float: (int, float),
    str: str,
    np.dtype: (int, np.dtype),
    np.ndarray: np.ndarray,
    Subgraph: Subgraph,
}


class _ExpectedInput(NamedTuple):
    name: str
    is_optional: bool
    is_tensor: bool


class _ExpectedAttribute(NamedTuple):
    kind: object
    is_list: bool
    choices: tuple[object, ...]


class ConverterSignature:
    """What a converter takes."""

    def __init__(self, converter: Converter) -> None:
        if not callable(converter):
            raise PluginError(f'lite_converters("onnx") gave {converter!r} in place of a function')
        try:
            _builder, *parameters = inspect.signature(converter, eval_str=True).parameters.values()
        except NameError:  # names that are imported only for type checkers
            _builder, *parameters = inspect.signature(converter).parameters.values()
        keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.takes_operation = keywords.pop("op", None) is not None
        self.inputs = [_input(p) for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.attributes = {name: _attribute(p.annotation) for name, p in keywords.items()}
        self.required = frozenset(name for name, p in keywords.items() if p.default is p.empty)
        self._variadic = [_input(p) for p in parameters if p.kind is p.VAR_POSITIONAL]
        self._takes_other_attributes = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def checked_inputs(self, given: Sequence[Item | None]) -> list[Item | None]:
        """The inputs, with None for those left out at the end."""
        surplus = len(given) - len(self.inputs)
        if surplus > 0 and not self._variadic:
            raise ModelError(f"it takes at most {len(self.inputs)} inputs, not {len(given)}")
        values = [*given, *[None] * -surplus]
        for position, (value, expected) in enumerate(zip(values, self.inputs + self._variadic * surplus)):
            if value is None and not expected.is_optional:
                raise ModelError(f"its input {position} ({expected.name}) is missing")
            if isinstance(value, list) and expected.is_tensor:
                raise ModelError(f"its input {position} ({expected.name}) must be a tensor, not a sequence")
        return values

    def checked_attribute(self, name: str, value: Attribute) -> Attribute:
        """The value as the converter wants it. None stands for the default."""
        if name not in self.attributes:
            if self._takes_other_attributes:
                return value
            raise UnsupportedError(f"attribute {name} is not supported")
        kind, is_list, choices = self.attributes[name]
        is_given_as_list = isinstance(value, list | tuple)
        items = value if is_list and is_given_as_list else (value,)
        if choices and not all(isinstance(item, int | str) and item in choices for item in items):
            raise UnsupportedError(f"{name}={value!r} is not supported")
        if (is_list and not is_given_as_list) or (items and not isinstance(items[0], _ACCEPTED.get(kind, object))):
            raise ModelError(f"its attribute {name} is of the wrong kind ({type(value).__name__})")
        if kind is np.dtype and isinstance(value, int):
            return element_type(value) if value or name in self.required else None
        return bool(value) if kind is bool and not is_list else value


signature_of = functools.lru_cache(maxsize=1024)(ConverterSignature)


def _options(annotation: object) -> tuple[object, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _input(parameter: inspect.Parameter) -> _ExpectedInput:
    options = set(_options(parameter.annotation))
    is_optional = parameter.default is None or not options.isdisjoint((parameter.empty, type(None)))
    return _ExpectedInput(parameter.name, is_optional, is_tensor=options - {type(None)} == {Value})


def _attribute(annotation: object) -> _ExpectedAttribute:
    kind = next((option for option in _options(annotation) if option is not type(None)), None)
    if is_list := typing.get_origin(kind) is Sequence:
        [kind] = typing.get_args(kind) or [object]
    # A flag must be 0 or 1, since engines disagree on whether 2 is true.
    choices = (0, 1) if kind is bool else typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    return _ExpectedAttribute(kind, is_list, choices)
