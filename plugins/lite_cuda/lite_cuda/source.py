"""A kernel's source: a file in cuda/ or a portable kernel, and the constants, `Args` and chain that specialise it.

Only numbers and Lite's own names go into it, never text from a model.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import attrs
import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from lite_core.toolkit.gpu import Dialect, portable_source

FOLDER = Path(__file__).parent / "cuda"
_OWN_FUNCTIONS = {
    "elementwise_add": "unfused_add",
    "elementwise_sub": "unfused_subtract",
    "elementwise_pow": "double_pow",
    "divide_by_constant": "divide_by_constant",
}
CUDA = Dialect("static DEVICE", "long long", "infinity()", "__int_as_float(0x7fc00000)", _OWN_FUNCTIONS)

HALF_TYPES = {"float16": np.dtype(np.float16), "bfloat16": np.dtype(ml_dtypes.bfloat16)}
"""The 16-bit types by the precision that stores them. Arithmetic on them is in float32."""

_INCLUDE = re.compile(r'^#include "(?!generated)(.+)"$', re.MULTILINE)


@attrs.frozen(cache_hash=True)
class Source:
    name: str
    """The name of both the file and its kernel."""
    generated: str
    threads: int
    shared_bytes: int
    effort: int = 0
    """More for a source that takes longer to compile than its length suggests."""

    @property
    def text(self) -> str:
        """The whole source except intrinsics.cuh, which the compiler or the emulator puts first."""
        return _kernel_text(self.name).replace('#include "generated.cuh"', self.generated)


@functools.cache
def _kernel_text(name: str) -> str:
    if (FOLDER / f"{name}.cu").exists():
        return _with_includes(f"{name}.cu")
    return _with_includes("portable.cuh") + portable_source(f"{name}.c")


@functools.cache
def _with_includes(name: str) -> str:
    return _INCLUDE.sub(lambda match: _with_includes(match[1]), (FOLDER / name).read_text())


@attrs.frozen
class Identifier:
    """A constant whose value is a name in the CUDA sources, such as an enumerator."""

    text: str


Constant = int | bool | np.dtype | Identifier
Constants = dict[str, Constant]
"""The names in capitals that a kernel is compiled with. A dtype becomes a type alias."""


def c_type(dtype: DTypeLike) -> str:
    dtype = np.dtype(dtype)
    return "half" if dtype == np.float16 else dtype.name if is_half(dtype) else CUDA.type(dtype)


def is_half(dtype: np.dtype) -> bool:
    return dtype in HALF_TYPES.values()


def declare_constants(constants: Mapping[str, Constant]) -> str:
    lines = []
    for name, value in constants.items():
        if isinstance(value, np.dtype):
            lines.append(f"using {name} = {c_type(value)};")
        elif isinstance(value, bool):
            lines.append(f"constexpr bool {name} = {str(value).lower()};")
        else:
            lines.append(f"constexpr auto {name} = {value.text if isinstance(value, Identifier) else int(value)};")
    return "\n".join([*lines, ""])
