"""Checking what a caller passes against what the model declares."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lite_core._limits import limits
from lite_core.backend.device import HOST, Device
from lite_core.backend.memory import BYTE
from lite_core.backend.tensor import Tensor, as_tensor, checked_lod, wrap
from lite_core.errors import InputError, LiteError
from lite_core.graph import Signature, Value
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings

Shapes = tuple[tuple[int, ...] | None, ...]
"""The shape of each input of a call, followed by those of its LoD offsets. None stands for one that is left out."""

NamedShapes = Mapping[str, Sequence[int]]

_OPEN_SIZE = 64


class Feeds:
    def __init__(self, inputs: Sequence[Signature], overridable: Sequence[Signature], devices: list[Device]) -> None:
        self._signatures = (*inputs, *overridable)
        self._names = [signature.name for signature in inputs]
        self._positions = {name: i for i, name in enumerate(self._names)}
        self._overridable = dict.fromkeys(signature.name for signature in overridable)
        self.optional = frozenset(signature.name for signature in self._signatures if signature.is_optional)
        self._devices = devices
        self._ports = [(port, level > 0) for port in self._signatures for level in range(1 + port.lod_level)]

    def in_order(self, given: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One object per input, from a dictionary, positions or keywords. None stands for one that is left out."""
        if len(given) == 1 and type(given[0]) is dict and not named and list(given[0]) == self._names:
            return list(given[0].values())
        if len(given) == 1 and not isinstance(only := given[0], (np.ndarray, Tensor)):
            if isinstance(only, Mapping):
                given, named = (), {**only, **named}
            elif _is_list_of_arrays(only) and len(only) == len(self._names):
                given = only
        if not named and len(given) == len(self._names):
            return given
        names = self._names
        if len(given) > len(names):
            raise InputError(f"{len(given)} inputs were given, but the model's inputs are {listing(names)}")
        for name in named:
            if name not in self._positions and name not in self._overridable:
                raise InputError(f'"{name}" is not one of the model\'s inputs, which are {listing(names)}')
            if self._positions.get(name, len(names)) < len(given):
                raise InputError(f'"{name}" was given twice')
        if missing := [name for name in names[len(given) :] if name not in named and name not in self.optional]:
            raise InputError(f'input "{missing[0]}" is missing; the model\'s inputs are {listing(names)}')
        overridden = self._overridable if any(name in self._overridable for name in named) else ()
        return [*given, *map(named.get, [*names[len(given) :], *overridden])]

    def tensors(self, sources: Sequence[Any]) -> tuple[list[Tensor], Shapes]:
        """A tensor of the declared type for each of the graph's inputs, and their shapes, which are not checked."""
        tensors: list[Tensor] = []
        shapes: list[tuple[int, ...] | None] = []
        for signature, source in zip(self._signatures, sources):
            dtype = signature.dtype
            if type(source) is np.ndarray and source.dtype is dtype and source.flags.carray and not signature.lod_level:
                # As below, but a microsecond sooner, which shows on a tiny model.
                shapes.append(shape := source.shape)
                tensors.append(Tensor(shape, dtype, HOST, np.ndarray(source.nbytes, BYTE, source), []))
            elif type(source) is Tensor and source.dtype is dtype and not signature.lod_level:
                shapes.append(source.shape)
                tensors.append(source)
            elif source is None and signature.is_optional:
                shapes += [None] * (1 + signature.lod_level)
            else:
                try:
                    if (tensor := as_tensor(source, self._devices)).dtype != dtype:
                        tensor = _converted(tensor, dtype, is_typed=hasattr(source, "dtype"))
                    parts = [tensor, *_lod_levels(tensor, signature)] if signature.lod_level else [tensor]
                except LiteError as error:
                    raise _about(signature, error) from None
                tensors += parts
                shapes += [part.shape for part in parts]
        return tensors, tuple(shapes)

    def by_name(self, shapes: Shapes) -> dict[str, tuple[int, ...]]:
        """The shapes of the inputs that are given, once they are seen to have the declared ranks and fixed sizes."""
        given = {}
        for (signature, is_lod), shape in zip(self._ports, shapes):
            if shape is not None and not is_lod:
                try:
                    _check_shape(signature, shape)
                except LiteError as error:
                    raise _about(signature, error) from None
                given[signature.name] = shape
        return given

    def made_up(self, given: NamedShapes) -> tuple[Shapes, list[bool]]:
        """The shapes of a call in which some inputs have these, and for each of the graph's inputs whether it does."""
        try:
            given = {name: tuple(map(operator.index, shape)) for name, shape in given.items()}
        except (AttributeError, TypeError):
            raise InputError(f'shapes must be a dictionary such as {{"x": (1, 3, 224, 224)}}, not {given!r}') from None
        if negative := [name for name, shape in given.items() if min(shape, default=0) < 0]:
            raise InputError(f'input "{negative[0]}" cannot have the shape {list(given[negative[0]])}')
        full = full_shapes([port for port in self._signatures if port.name in given or not port.is_optional], given)
        shapes = tuple((2,) if is_lod and port.name in full else full.get(port.name) for port, is_lod in self._ports)
        return shapes, [port.name in given and not is_lod for port, is_lod in self._ports if port.name in full]

    def sizes(self, shapes: Shapes, values: Sequence[Value]) -> Bindings:
        """What the shapes make of the open axes of a graph's inputs, which are `values`."""
        sizes: Bindings = {}
        given = [(port, shape) for port, shape in zip(self._ports, shapes) if shape is not None]
        for value, ((signature, is_lod), shape) in zip(values, given):
            if problem := bind_axes(value, shape, sizes):
                error = (
                    InputError(f"its LoD must have {problem}") if is_lod else _wrong_shape(signature, shape, problem)
                )
                raise _about(signature, error)
        return sizes


def full_shapes(inputs: Sequence[Signature], shapes: NamedShapes | None) -> dict[str, tuple[int, ...]]:
    """A shape for each input. An open axis that is not given is 1 if it is a batch, else 64."""
    given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    if unknown := given.keys() - {port.name for port in inputs}:
        raise InputError(f'"{min(unknown)}" is not one of the model\'s inputs: {", ".join(p.name for p in inputs)}')
    if unranked := [port.name for port in inputs if not port.has_rank and port.name not in given]:
        raise InputError(f'input "{unranked[0]}" declares no shape, so it must be given one')
    named = {axis: size for port in inputs for axis, size in zip(port.shape, given.get(port.name, ()))}

    def guess(port: Signature, position: int, axis: int | str) -> int:
        is_batch = position == 0 and not port.lod_level
        return axis if isinstance(axis, int) else named.setdefault(axis, 1 if is_batch else _OPEN_SIZE)

    return {p.name: given.get(p.name, tuple(guess(p, *axis) for axis in enumerate(p.shape))) for p in inputs}


def listing(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names) or "none"


def _about(signature: Signature, error: LiteError) -> LiteError:
    return type(error)(f'input "{signature.name}": {error}')


def _is_list_of_arrays(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(getattr(item, "shape", ()) != () for item in source)


def _converted(tensor: Tensor, dtype: np.dtype, *, is_typed: bool) -> Tensor:
    """Convert to another width. Another kind of type, such as uint8 for float32, is usually a mistake, and refused."""
    kinds = {tensor.dtype.kind, dtype.kind}
    is_plain_list = not is_typed and (dtype.kind == "f" or tensor.nbytes == 0)
    if not (kinds == {"f"} or kinds <= {"i", "u"} or is_plain_list):
        is_image = tensor.dtype == np.uint8 and dtype.kind == "f"
        hint = "; convert and normalise the image as in training, or load the model with a lite.Image" * is_image
        raise InputError(f"expected {dtype}, got {tensor.dtype}{hint}")
    array = tensor.numpy(copy=False)
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if (np.isinf(narrowed) & np.isfinite(array) if dtype.kind == "f" else narrowed != array).any():
        raise InputError(f"expected {dtype}, and some of these {tensor.dtype} values do not fit in it")
    converted = wrap(narrowed)
    converted.lod = tensor.lod
    return converted


def _check_shape(signature: Signature, shape: tuple[int, ...]) -> None:
    limits.check_elements(math.prod(shape), shape)
    if signature.is_hint:
        return
    if signature.has_rank and len(signature.shape) != len(shape):
        raise _wrong_shape(signature, shape, f"{len(signature.shape)} axes, not {len(shape)}")
    for axis, (size, actual) in enumerate(zip(signature.shape, shape)):
        if size != actual and isinstance(size, int):
            raise _wrong_shape(signature, shape, f"{size} on axis {axis}, not {actual}")


def bind_axes(value: Value, shape: tuple[int, ...], sizes: Bindings) -> str | None:
    """Returns what the shape should have, if it does not fit."""
    for axis, (size, actual) in enumerate(zip(value.shape, shape)):
        if (expected := sizes.setdefault(size, actual) if isinstance(size, Size) else size) != actual:
            because = f' to agree with "{size}" elsewhere' * isinstance(size, Size)
            return f"{expected} on axis {axis}{because}, not {actual}"
    return None


def _wrong_shape(signature: Signature, shape: tuple[int, ...], problem: str) -> InputError:
    return InputError(f"expected shape [{', '.join(map(str, signature.shape))}], got {list(shape)}: {problem}")


def _lod_levels(tensor: Tensor, signature: Signature) -> list[Tensor]:
    if len(tensor.lod) != signature.lod_level:
        raise InputError(
            f"it needs a LoD with {signature.lod_level} level(s) and has {len(tensor.lod)}; "
            "pass lite.Tensor.from_numpy(rows, lod=[[0, ..., len(rows)]])"
        )
    return [wrap(np.array(level, np.int64)) for level in checked_lod(tensor.lod, tensor.shape)]
