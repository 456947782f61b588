"""What a converter is: a function whose signature describes an operator.

    def leaky_relu(b: GraphBuilder, x: Value, *, alpha: float = 0.01) -> Value: ...

Positional parameters are the inputs, with None for one left out. Keyword-only parameters are the attributes, and
their annotations say what a file may give. One named `op` receives the `Operation`.
"""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np

from lite_core import ModelError, UnsupportedError
from lite_core.graph import Value
from lite_onnx.lookahead import Readers
from lite_onnx.tensors import element_type

if TYPE_CHECKING:
    from lite_onnx.translation import Translation

Converter = Callable[..., Any]
Ints = Sequence[int]
Floats = Sequence[float]
Item = Value | list[Value]
"""What a name in a graph holds. A sequence whose length is known at load is a list."""


@attrs.frozen
class Subgraph:
    """An attribute that is a graph. Calling it with its inputs adds its nodes to the builder."""

    build: Callable[[Sequence[Item]], list[Item]]
    input_count: int
    output_count: int

    def __call__(self, *inputs: Item) -> list[Item]:
        return self.build(inputs)


@attrs.frozen
class Operation:
    """One node of a model."""

    type: str
    outputs: Sequence[bytes]
    """The names of the outputs, empty for one that is left out."""
    readers: Readers
    _translation: Translation

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def convert(self, type: str, /, *inputs: Any, **attributes: Any) -> Any:
        """The results of another operator, in its newest version."""
        operation = attrs.evolve(self, type=type)
        return self._translation.call(self._translation.converters[type], operation, inputs, attributes)


@attrs.frozen
class Signature:
    """What a converter takes."""

    inputs: tuple[inspect.Parameter, ...]
    variadic: inspect.Parameter | None
    attributes: Mapping[str, Any]
    required: frozenset[str]
    takes_other_attributes: bool
    takes_operation: bool

    def check_inputs(self, given: Sequence[Any]) -> None:
        if len(given) > len(self.inputs) and self.variadic is None:
            raise ModelError(f"it takes at most {len(self.inputs)} inputs, not {len(given)}")
        parameters: list[Any] = [*self.inputs, *[self.variadic] * (len(given) - len(self.inputs))]
        for position, parameter in enumerate(parameters):
            value = given[position] if position < len(given) else None
            is_optional = parameter.default is None or parameter.annotation is parameter.empty
            if value is None and not is_optional and type(None) not in _options(parameter.annotation):
                raise ModelError(f"its input {position} ({parameter.name}) is missing")
            if isinstance(value, list) and parameter.annotation in (Value, Value | None):
                raise ModelError(f"its input {position} ({parameter.name}) must be a tensor, not a sequence")

    def checked_attribute(self, name: str, value: Any) -> Any:
        """The value as the converter wants it. None stands for the default."""
        if name not in self.attributes:
            if self.takes_other_attributes:
                return value
            raise UnsupportedError(f"attribute {name} is not supported")
        expected = _options(self.attributes[name])[0]
        if expected is bool or typing.get_origin(expected) is Literal:
            # Engines differ on whether a flag of 2 is set.
            if not isinstance(value, int | str) or value not in (typing.get_args(expected) or (0, 1)):
                raise UnsupportedError(f"{name}={value!r} is not supported")
        elif not _fits(value, expected):
            raise ModelError(f"its attribute {name} is of the wrong kind ({type(value).__name__})")
        if expected is np.dtype and isinstance(value, int):
            return element_type(value) if value or name in self.required else None
        return bool(value) if expected is bool else value


def _options(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _fits(value: Any, expected: Any) -> bool:
    if typing.get_origin(expected) is Sequence:
        return isinstance(value, list | tuple) and all(_fits(v, typing.get_args(expected)[0]) for v in value[:1])
    accepted: Any = {float: int | float, np.dtype: int | np.dtype}.get(expected, expected)
    return expected not in (int, float, str, np.dtype, np.ndarray, Subgraph) or isinstance(value, accepted)


@functools.lru_cache(maxsize=1024)
def signature_of(converter: Converter) -> Signature:
    try:
        _builder, *parameters = inspect.signature(converter, eval_str=True).parameters.values()
    except NameError:  # names that are imported only for type checkers
        _builder, *parameters = inspect.signature(converter).parameters.values()
    keywords = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    takes_operation = keywords.pop("op", None) is not None
    return Signature(
        inputs=tuple(p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
        variadic=next((p for p in parameters if p.kind is p.VAR_POSITIONAL), None),
        attributes={name: p.annotation for name, p in keywords.items()},
        required=frozenset(name for name, p in keywords.items() if p.default is p.empty),
        takes_other_attributes=any(p.kind is p.VAR_KEYWORD for p in parameters),
        takes_operation=takes_operation,
    )
