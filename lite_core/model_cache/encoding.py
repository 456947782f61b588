"""Placed graphs as JSON.

Each object is a row `[kind, *numbers]` of one table, and names its parts by the positions of their rows. Unlike a
pickle, the table can name no function: only records of Lite and its plugins, which are filled in without being called.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import importlib
import mmap
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import numpy as np

from lite_core import plugins
from lite_core.backend.device import Device
from lite_core.backend.tensor import Tensor
from lite_core.backend.weights import StoredWeight, stored_on
from lite_core.compile.providers import Provider
from lite_core.graph import Graph, Node, Value
from lite_core.model_cache.entry_file import ArrayWriter, UnusableEntry
from lite_core.sizes import Size
from lite_core.sizes.algebra import size_from_parts

Row = list[Any]

_ATOMS = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}
_NODE_FIELDS = [name for name in Node.__slots__ if name != "kernel"]


class Encoder:
    def __init__(self, providers: Mapping[str, Provider], arrays: ArrayWriter) -> None:
        self._providers, self._arrays = providers, arrays
        self._rows: list[Row] = []
        self._positions: dict[Hashable, int] = {}
        self._seen: list[object] = []  # kept alive, so that no other object gets the same id
        self._sizes: list[tuple[int, int]] = []
        self._targets: set[str] = set()

    def table(self, root: object) -> dict[str, Any]:
        position = self._position(root)
        sizes = [row for _, row in sorted(self._sizes)]
        kernels = {target: _kernel_names(self._providers[target]) for target in sorted(self._targets)}
        return {"root": position, "rows": self._rows, "sizes": sizes, "kernels": kernels}

    def _position(self, item: Any) -> int:
        key: Any = (type(item), repr(item)) if type(item) in _ATOMS else id(item)
        if key not in self._positions:
            for operand in _unlisted_operands(item, self._positions) if type(item) is Size else ():
                self._position(operand)
            self._positions[key] = self._append(self._row(item))
            self._seen.append(item)
            if type(item) is Size:
                self._sizes.append((item.serial, self._positions[key]))
        return self._positions[key]

    def _append(self, row: Row) -> int:
        self._rows.append(row)
        return len(self._rows) - 1

    def _row(self, item: Any) -> Row:
        kind = type(item)
        if kind in _ATOMS:
            return ["atom", item]
        if kind in _COLLECTIONS.values():
            return self._of(kind.__name__, *item)
        if kind is Size:
            args = [[self._position(arg)] if isinstance(arg, Size) else arg for arg in item.args]
            return ["size", item.kind, args, item.low, item.high, item.name]
        if kind is dict:
            return self._of("dict", list(item), list(item.values()))
        if kind is bytes:
            return self._of("bytes", np.frombuffer(item, np.uint8))
        if kind is np.ndarray:
            return self._array(item)
        if kind is Tensor:
            return [*self._of("tensor", item.device), self._append(self._array(item.numpy(copy=False)))]
        if isinstance(item, Value) and kind is not StoredWeight:  # what a subclass adds serves only the passes
            return self._of("value", item.type, item.constant)
        if kind is StoredWeight:
            return self._weight(item)
        if kind is Node:
            kernel = item.kernel and self._kernel_number(item.target, item.kernel)
            return self._of("node", kernel, *(getattr(item, name) for name in _NODE_FIELDS))
        if kind is Graph:
            return self._of("graph", vars(item))
        return self._row_by_base(item)

    def _kernel_number(self, target: str, kernel: type) -> int:
        self._targets.add(target)
        return list(self._providers[target].plugin_of).index(kernel)

    def _row_by_base(self, item: Any) -> Row:
        kind = type(item)
        if isinstance(item, np.dtype):
            return self._of("dtype", item.type.__module__, item.name)
        if isinstance(item, np.generic):
            return self._of("scalar", np.asarray(item))
        if isinstance(item, Device) and item is self._providers[item.target].device:
            return self._of("device", item.target, item.name)
        if isinstance(item, type) and _find_record(item.__module__, item.__qualname__) is item:
            return self._of("class", item.__module__, item.__qualname__)
        if isinstance(item, enum.Enum):
            return self._of("member", kind, item.name)
        if isinstance(item, tuple) and hasattr(kind, "_make"):
            return self._of("named_tuple", kind, *item)
        if attrs.has(kind):
            fields = attrs.fields_dict(kind)
            if all(name in fields or hasattr(kind, name) for name in getattr(item, "__dict__", ())):
                return self._of("record", kind, *(getattr(item, name) for name in fields))
        raise UnusableEntry(f"it holds a {kind.__name__}, which is not plain data")

    def _of(self, kind: str, *parts: object) -> Row:
        return [kind, *map(self._position, parts)]

    def _array(self, array: np.ndarray) -> Row:
        if array.dtype.hasobject:
            raise UnusableEntry("it holds an array of objects")
        return self._of("array", array.dtype, array.shape, self._arrays.add(array))

    def _weight(self, weight: StoredWeight) -> Row:
        """With what kernels have derived from it. The original is left out if they need nothing else."""
        kept = {}
        for key, preparation in weight.preparations.items():
            if not isinstance(key, Device):  # that one is the original itself
                with contextlib.suppress(UnusableEntry):
                    self._position(key), self._position(preparation)
                    kept[key] = preparation
        is_needed = not weight.is_freed or not weight.readers <= kept.keys()
        original = self._append(self._array(weight.array()) if is_needed else ["atom", None])
        return [*self._of("weight", weight.type, weight.samples, kept), original]


def _kernel_names(provider: Provider) -> list[str]:
    """A node has its kernel's place in this list. A plugin may offer other kernels while its files stay the same."""
    return [f"{kernel.__module__}.{kernel.__qualname__}" for kernel in provider.plugin_of]


def _unlisted_operands(size: Size, listed: Mapping[Hashable, int]) -> list[Size]:
    """Oldest first, so that an expression of any depth needs no recursion."""
    found: dict[int, Size] = {}
    waiting = list(size.operands)
    while waiting:
        if id(operand := waiting.pop()) not in listed and operand.serial not in found:
            found[operand.serial] = operand
            waiting += operand.operands
    return [found[serial] for serial in sorted(found)]


def decode(table: Mapping[str, Any], data: mmap.mmap, providers: Mapping[str, Provider]) -> Any:
    if any(names != _kernel_names(providers[target]) for target, names in table["kernels"].items()):
        raise UnusableEntry("it was made with other kernels")
    rows = table["rows"]
    items: list[Any] = [None] * len(rows)
    for position in table["sizes"]:  # in their first order, on which their normal form rests
        _, kind, args, *rest = rows[position]
        items[position] = size_from_parts(kind, tuple([items[a[0]] if type(a) is list else a for a in args]), *rest)
    makers: dict[str, Callable[..., Any]] = {
        **_MAKERS,
        "array": lambda dtype, shape, offset: np.ndarray(shape, dtype, data, offset),
        "device": functools.partial(_device, providers),
        "node": functools.partial(_node, functools.cache(lambda target: list(providers[target].plugin_of))),
    }
    for position, (kind, *parts) in enumerate(rows):
        if kind == "atom":
            items[position] = parts[0]
        elif kind in _COLLECTIONS:
            items[position] = _COLLECTIONS[kind](map(items.__getitem__, parts))
        elif kind != "size":
            items[position] = makers[kind](*map(items.__getitem__, parts))
    return items[table["root"]]


def _find_record(module: str, name: str) -> type:
    package = module.partition(".")[0]
    if package != "lite_core" and all(
        package not in plugin.packages for plugin in plugins.installed().plugins.values()
    ):
        raise UnusableEntry(f"it holds a {module}.{name}, which is not of Lite or a plugin")
    found: Any = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    if not isinstance(found, type) or not (attrs.has(found) or issubclass(found, tuple | enum.Enum)):
        raise UnusableEntry(f"it holds a {module}.{name}, which is not a record at the top of its module")
    return found


def _record(kind: type, *values: object) -> object:
    record: Any = object.__new__(kind)
    state = dict(zip(attrs.fields_dict(kind), values, strict=True))
    if hasattr(record, "__setstate__"):  # attrs writes one for slots, which also resets a cached hash
        record.__setstate__(state)
    else:
        vars(record).update(state)
    return record


def _device(providers: Mapping[str, Provider], target: str, name: str) -> Device:
    if (device := providers[target].device).name != name:
        raise UnusableEntry(f"it was made for {name}")
    return device


def _node(kernels_of: Callable[[str], list[type]], kernel: int | None, *values: object) -> Node:
    node: Any = object.__new__(Node)
    for name, value in zip(_NODE_FIELDS, values, strict=True):
        setattr(node, name, value)
    node.kernel = None if kernel is None else kernels_of(node.target)[kernel]
    for operand in node.inputs:
        if not operand.is_constant:
            operand.users.append(node)
    for result in node.outputs:
        result.producer = node
    return node


def _graph(fields: Mapping[str, object]) -> Graph:
    graph = Graph()
    vars(graph).update(fields)
    for value in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        value.graph = graph
    return graph


_MAKERS: dict[str, Callable[..., Any]] = {
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "bytes": np.ndarray.tobytes,
    "dtype": lambda module, name: np.dtype(getattr(sys.modules[module], name)),
    "scalar": lambda array: array[()],
    "tensor": stored_on,
    "value": lambda kind, constant: Value(kind, None, constant=constant),
    "weight": lambda kind, samples, preparations, array: StoredWeight(kind, array, samples, preparations),
    "graph": _graph,
    "class": _find_record,
    "member": lambda kind, name: kind[name],
    "named_tuple": lambda kind, *values: tuple.__new__(kind, values),
    "record": _record,
}
