"""What a backend is told of a portable kernel, and what it must offer."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import resources

import attrs
import numpy as np

from lite_core.backend import Device, Kernel, View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div
from lite_core.toolkit.engines import Engines
from lite_core.types import Place, TensorType

THREADS = 256


@attrs.frozen(eq=False)
class PortableLaunch:
    """One launch of the kernel in `c/name.c`. It is correct for any number of groups, of any size up to `threads`."""

    name: str
    groups: Dim
    reads: Mapping[str, View]
    writes: Mapping[str, View]
    numbers: Mapping[str, Dim | float | Sequence[Dim]] = attrs.Factory(dict)
    divisors: Mapping[str, Dim | Sequence[Dim]] = attrs.Factory(dict)
    """Sizes that the kernel divides by. One may be zero only if there is no work."""
    macros: Mapping[str, int] = attrs.Factory(dict)
    threads: int = THREADS
    when: Dim = 1
    """0 for the shapes that need no launch, and otherwise 1. Each node has one launch that is always made."""
    fault: int = 0
    """A code from `commands.fault`, if the kernel may report one."""


class PortableEngines(Engines):
    units: int
    """How many multiprocessors or compute units the device has."""
    shared_bytes: int
    """The shared or local memory that one group may have."""

    def launch_portable(self, launch: PortableLaunch) -> None:
        raise NotImplementedError


class OnFloats(Kernel, place=Place("any")):
    """Reads and writes 16 or 32 bits, in any mixture, and computes in float32."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return "does not compute in float64" if any(x.dtype == np.float64 for x in node.inputs) else None

    @classmethod
    def precision_of(cls, node: Node, device: Device) -> str:
        return min((node.inputs[0].dtype, node.outputs[0].dtype), key=lambda dtype: dtype.itemsize).name


@functools.cache
def portable_source(file: str) -> str:
    """The text of a file in `c/`, with its includes."""
    text = (resources.files(__package__) / "c" / file).read_text()
    return re.sub(r'#include "(.+)"', lambda match: portable_source(match[1]), text)


def groups_for(items: Dim) -> Dim:
    return ceil_div(items, THREADS)


def as_unsigned(view: View, itemsize: int | None = None) -> View:
    """The view's bytes as a vector of unsigned integers, so that all types of one width share a kernel."""
    words, itemsize = view.part([view.size]), itemsize or view.dtype.itemsize
    words.type = TensorType(np.dtype(f"u{itemsize}"), [view.type.nbytes // itemsize])
    return words
