"""What a converter is given, and how it says which operators it serves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from lite_core import ModelError, UnsupportedError
from lite_core.graph import GraphBuilder, Value
from lite_core.sizes import Dim
from lite_paddle.formats.program import Computed, Operator, Setting, Variable, element_type
from lite_paddle.scope import Binding, Scope, Translate

_REQUIRED = object()

Result = Value | Binding
_Slot = Result | list[Value] | list[Binding] | None
Results = _Slot | tuple[_Slot, ...]
"""What a converter returns. A tuple fills several output slots, a list fills one, and None leaves a slot out."""


class Converter(NamedTuple):
    """A function from a builder and an `Operation` to the operator's results, with the names of its slots.

    `operands` names a PIR operator's operands. `outputs` names the slots that the results fill, and `results`
    a PIR operator's results where they come in another order.
    """

    function: Callable[[GraphBuilder, Operation], Results]
    outputs: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    results: tuple[str, ...] = ()

    def __call__(self, builder: GraphBuilder, op: Operation) -> Results:
        return self.function(builder, op)


class Operation:
    """One operator of a model, with the values of its inputs.

    Paddle gives the same setting as an attribute, as a tensor or as a list of tensors, under names that vary with
    the format. So `names` is a space-separated list of input slots and attributes, and the first one present wins.

    Third parties' converters may rely on the members that docs/paddle.md lists. The others are private.
    """

    def __init__(self, scope: Scope, operator: Operator, outputs: tuple[str, ...], translate: Translate) -> None:
        self.scope = scope
        self.operator = operator
        self.output_slots = outputs
        self.translate = translate

    @property
    def type(self) -> str:
        """The operator's name, without a dialect."""
        return self.operator.type.rpartition(".")[2]

    @property
    def is_pir(self) -> bool:
        return "." in self.operator.type

    def predates(self, *version: int) -> bool:
        """Whether a Paddle older than this version wrote the file."""
        return self.scope.program.version < version

    def has(self, names: str) -> bool:
        """Whether one of these input slots is filled."""
        return bool(self._variables(names))

    def bindings(self, names: str) -> list[Binding]:
        return [self.scope.lookup(name) for name in self._variables(names)]

    def binding(self, names: str = "X") -> Binding:
        return self.scope.lookup(self._variable(names))

    def input(self, names: str = "X") -> Value:
        return self.binding(names).tensor

    def optional(self, names: str) -> Value | None:
        return self.input(names) if self.has(names) else None

    def inputs(self, names: str = "X") -> list[Value]:
        return [binding.tensor for binding in self.bindings(names)]

    def lod(self, names: str = "X") -> tuple[Value, ...]:
        """An input's int64 offsets, one value per level, outermost first."""
        return self.scope.lod_of(self._variable(names))

    def attribute(self, names: str, default: Setting = _REQUIRED) -> Setting:
        """A setting that must be known at load. One that is given as tensors comes as a list."""
        found = self._find(names, default)
        if not isinstance(found, Computed):
            return list(found) if isinstance(found, list) else found  # operators share equal attributes
        values = [self.scope.lookup(name).tensor for name in found.names]
        if not all(value.is_constant for value in values):
            raise UnsupportedError(f"its {names.split()[-1]} is computed at run time, and must be a constant")
        return [item for value in values for item in value.constant.ravel().tolist()]

    def integer(self, names: str, default: Setting = _REQUIRED) -> int:
        return int(_only(self.attribute(names, default), names))

    def number(self, names: str, default: Setting = _REQUIRED) -> float:
        return float(_only(self.attribute(names, default), names))

    def flag(self, names: str, default: bool = False) -> bool:
        return bool(_only(self.attribute(names, default), names))

    def integers(self, names: str, default: Setting = _REQUIRED) -> list[int]:
        return [int(item) for item in _listed(self.attribute(names, default))]

    def numbers(self, names: str, default: Setting = _REQUIRED) -> list[float]:
        return [float(item) for item in _listed(self.attribute(names, default))]

    def choice(self, names: str, options: Collection[Setting], default: Setting = _REQUIRED) -> Setting:
        """A setting that must be one of `options`. If they are a mapping, gives what it maps to."""
        value = _only(self.attribute(names, default), names)
        if value not in options:
            self.refuse(names, value)
        return options[value] if isinstance(options, Mapping) else value

    def dtype(self, names: str, default: Setting = _REQUIRED) -> np.dtype:
        code = self.attribute(names, -1)
        if code != -1 and not str(code).startswith("Undefined"):
            return element_type(code)
        if default is _REQUIRED:
            raise ModelError(f"its attribute {names.split()[0]} is not set")
        return np.dtype(default)

    def sizes(self, names: str, default: Setting = _REQUIRED) -> list[Dim]:
        """Integers that may depend on the input's shape, or on its data."""
        found = self._find(names, default)
        if not isinstance(found, Computed):
            return [int(item) if isinstance(item, float) else item for item in _listed(found)]
        builder = self.scope.builder
        values = [self.scope.lookup(name).tensor for name in found.names]
        whole = [builder.cast(value, np.int64) if value.dtype.kind == "f" else value for value in values]
        return [size for value in whole for size in builder.dims(value)]

    def size(self, names: str, default: Setting = _REQUIRED) -> Dim:
        return _only(self.sizes(names, default), names)

    def scalar(self, names: str, dtype: DTypeLike, default: Setting = _REQUIRED) -> Value:
        """A number that may be computed at run time, as a tensor without axes."""
        found, builder = self._find(names, default), self.scope.builder
        if not isinstance(found, Computed):
            return builder.constant(_only(found, names), dtype)
        return builder.cast(builder.reshape(self.scope.lookup(found.names[0]).tensor, ()), dtype)

    def is_read(self, slot: str) -> bool:
        """Whether anything reads this output."""
        return any(self.scope.reads[name] for name in self.operator.outputs.get(slot, ()))

    @property
    def output_count(self) -> int:
        """The number of variables in the first output slot."""
        return len(self.operator.outputs.get(self.output_slots[0], ()))

    def declared(self) -> Variable | None:
        """What the file says of the first output."""
        names = self.operator.outputs.get(self.output_slots[0], ())
        return self.scope.program.variables.get(names[0]) if names else None

    def refuse(self, names: str, value: Setting) -> NoReturn:
        name = next((name for name in names.split() if name in self.operator.attributes), names.split()[0])
        raise UnsupportedError(f"{name}={value!r} is not supported")

    def _variable(self, names: str) -> str:
        variables = self._variables(names)
        if len(variables) != 1:
            raise ModelError(f"its input {names.split()[0]} must be one variable, not {len(variables)}")
        return variables[0]

    def _variables(self, names: str) -> tuple[str, ...]:
        inputs = self.operator.inputs
        return inputs.get(names) or next(filter(None, map(inputs.get, names.split())), ())

    def _find(self, names: str, default: Setting) -> Setting:
        for name in names.split():
            if variables := self.operator.inputs.get(name):
                return Computed(variables)
            if name in self.operator.attributes:
                return self.operator.attributes[name]
        if default is _REQUIRED:
            raise ModelError(f"its attribute {names.split()[-1]} is missing")
        return default


def _listed(value: Setting) -> list[Setting]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _only(value: Setting, names: str) -> Setting:
    values = _listed(value)
    if len(values) != 1:
        raise ModelError(f"its {names.split()[-1]} must be one value, not {len(values)}")
    return values[0]


Converters = Mapping[str, Converter | Callable[[GraphBuilder, Operation], Results]]
"""By operator name. Lite's own are `Converter`s, and a plugin's are plain functions."""
