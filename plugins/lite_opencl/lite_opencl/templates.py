"""The kernel templates in cl/: their source for given macros, and the layout of their arguments."""

from __future__ import annotations

import functools
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import resources
from typing import TypeAlias

import attrs
import numpy as np

from lite_core.sizes import Dim
from lite_core.toolkit.gpu import Dialect

_IN_ARITHMETIC_CL = {
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_floordiv": "floor_divide",
    "elementwise_pow": "power",
    "sqrt": "square_root",
    "rsqrt": "inverse_square_root",
}
OPENCL = Dialect("static inline", "long", "INFINITY", "NAN", _IN_ARITHMETIC_CL)

_CODES = {"int": "i", "float": "f", "long": "q", "Offset": "q"}
_STRUCT = re.compile(r"typedef struct \{(.*?)\} (\w+);", re.DOTALL)
_ELEMENT_TYPE = re.compile(r"(\w+_t) \*restrict")
_DEFINED_NAME = re.compile(r"^static inline [\w ]*?(\w+)\(|^\} (\w+);", re.MULTILINE)


@functools.cache
def read_source(name: str) -> str:
    text = (resources.files("lite_opencl") / "cl" / f"{name}.cl").read_text()
    return re.sub(r'#include "(\w+)\.cl"', lambda match: read_source(match[1]), text)


Scalar: TypeAlias = Dim | float
FieldValue: TypeAlias = "Scalar | Sequence[Scalar] | Mapping[str, FieldValue]"
"""What fills a field of a kernel's struct: a number, an array, or the fields of a nested struct."""


@attrs.frozen
class Field:
    name: str
    type: str
    count: int
    """The length of an array, or else 1."""


@attrs.frozen(eq=False)
class Variant:
    """A template specialised with its macros, which is one kernel. `variant` makes it."""

    name: str
    """Differs whenever the source does."""
    source: str
    """Needs common.cl before it. Any number of variants can follow each other in one program."""
    buffers: tuple[tuple[str, bool], ...]
    """Each argument after the struct, and whether the kernel may write to it."""
    structs: Mapping[str, tuple[Field, ...]]
    element_types: tuple[str, ...]
    """The buffers whose elements may be float32 or float16, each as the name of its type in the source."""
    with_macros: Callable[..., Variant]

    def storing_halves(self, buffers: Iterable[str]) -> Variant:
        """The variant in which these buffers hold float16."""
        halves = {name: "ushort" for buffer in buffers if (name := f"{buffer}_t") in self.element_types}
        return self.with_macros(**halves) if halves else self

    def flatten(self, values: Mapping[str, FieldValue], struct: str = "Arguments") -> Iterator[tuple[str, Scalar]]:
        """For each number in the struct, its `struct` format code and its value. Missing values are zero."""
        fields = self.structs[struct]
        assert values.keys() <= {field.name for field in fields}, f"{self.name} lacks some of {list(values)}"
        for field in fields:
            value = values.get(field.name)
            if isinstance(value, Mapping) or field.type in self.structs:
                yield from self.flatten(value if isinstance(value, Mapping) else {}, field.type)
            else:
                given = [] if value is None else list(value) if isinstance(value, Sequence) else [value]
                assert len(given) <= field.count, f"{field.name} of {self.name} has room for {field.count}"
                yield from ((_CODES[field.type], item) for item in given + [0] * (field.count - len(given)))


def variant(template: str, functions: str = "", **macros: int | str) -> Variant:
    """A template with its macros set, after any generated `functions` that it calls."""
    return specialised(template, read_source(template), functions, **macros)


@functools.lru_cache(maxsize=1024)
def specialised(template: str, source: str, functions: str, **macros: int | str) -> Variant:
    """`variant`, for a template whose `source` is given."""
    types = tuple(name for name in dict.fromkeys(_ELEMENT_TYPE.findall(source)) if name not in macros)
    with_macros, macros = (
        functools.partial(specialised, template, source, functions, **macros),
        dict.fromkeys(types, "float") | macros,
    )
    settings = {name: str(value if isinstance(value, str) else int(value)) for name, value in sorted(macros.items())}
    definitions = "".join(f"#define {name.replace('_OF_X', '(X)')} {value}\n" for name, value in settings.items())
    text = definitions + functions + source
    name = f"{template}_{hashlib.sha256((read_source('common') + text).encode()).hexdigest()[:16]}"
    renames = "".join(f"#define {own} {name}_{own}\n" for own in map("".join, _DEFINED_NAME.findall(text)))
    scoped = f"#define run {name}\n{renames}{text}"
    scoped += "".join(f"#undef {macro}\n" for macro in re.findall(r"^#define (\w+)", scoped, re.MULTILINE))

    code = re.sub(r"//.*", "", read_source("common") + source)
    parameters = re.findall(r"kernel void run\((.*?)\)", code, re.DOTALL)[0].split(",")[1:]
    buffers = tuple((re.findall(r"\w+", parameter)[-1], "const" not in parameter) for parameter in parameters)
    structs = {struct: tuple(_fields(body, settings)) for body, struct in _STRUCT.findall(code)}
    return Variant(name, scoped, buffers, structs, types, with_macros)


def _fields(body: str, macros: Mapping[str, str]) -> Iterator[Field]:
    for declaration in body.split(";")[:-1]:
        kind, declarators = declaration.split(None, 1)
        for name, *extents in (re.findall(r"\w+", declarator) for declarator in declarators.split(",")):
            yield Field(name, kind, math.prod(int(macros.get(n, n)) for n in extents))


def as_float32(value: float) -> float:
    """The value rounded to float32. One that is too large becomes infinite, where `struct.pack` would raise."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))
