"""Checking what a caller passes against what the model declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lite_core.backend.device import Device
from lite_core.backend.tensor import Tensor, as_tensor, checked_lod, wrap
from lite_core.errors import InputError, LiteError
from lite_core.graph import Signature, Value
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings


class Feeds:
    def __init__(self, inputs: Sequence[Signature], overridable: Sequence[Signature], devices: list[Device]) -> None:
        self._signatures = (*inputs, *overridable)
        self._names = [signature.name for signature in inputs]
        self._overridable = [signature.name for signature in overridable]
        self._optional = {signature.name for signature in self._signatures if signature.is_optional}
        self._devices = devices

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
        listing = ", ".join(f'"{name}"' for name in names) or "none"
        if len(given) > len(names):
            raise InputError(f"{len(given)} inputs were given, but the model's inputs are {listing}")
        for name in named:
            if name not in names[len(given) :] and name not in self._overridable:
                problem = (
                    "was given twice" if name in names else f"is not one of the model's inputs, which are {listing}"
                )
                raise InputError(f'"{name}" {problem}')
        if missing := [name for name in names[len(given) :] if name not in named and name not in self._optional]:
            raise InputError(f'input "{missing[0]}" is missing; the model\'s inputs are {listing}')
        overridden = self._overridable if named.keys() & self._overridable else []
        return [*given, *map(named.get, [*names[len(given) :], *overridden])]

    def tensors(self, sources: Sequence[Any]) -> dict[str, Tensor]:
        """The inputs that are given, by name, each of its declared type, rank and fixed sizes."""
        tensors = {}
        for signature, source in zip(self._signatures, sources):
            if source is None and signature.is_optional:
                continue
            try:
                tensor = as_tensor(source, self._devices)
                if tensor.dtype != signature.dtype:
                    tensor = _converted(tensor, signature.dtype, is_typed=hasattr(source, "dtype"))
                if signature.has_rank:
                    _check_shape(signature, tensor)
            except LiteError as error:
                raise type(error)(f'input "{signature.name}": {error}') from None
            tensors[signature.name] = tensor
        return tensors


def bound_inputs(
    signatures: Sequence[Signature], values: Sequence[Value], given: Mapping[str, Tensor], sizes: Bindings
) -> list[Tensor]:
    """A tensor for each of a graph's inputs, which are `values`. Their open axes are bound in `sizes`."""
    tensors: list[Tensor] = []
    for signature in signatures:
        tensor = given[signature.name]
        try:
            if problem := _bind_axes(values[len(tensors)], tensor, sizes):
                raise _wrong_shape(signature, tensor, problem)
            tensors.append(tensor)
            for offsets in _lod_levels(tensor, signature) if signature.lod_level else ():
                if problem := _bind_axes(values[len(tensors)], offsets, sizes):
                    raise InputError(f"its LoD must have {problem}")
                tensors.append(offsets)
        except LiteError as error:
            raise type(error)(f'input "{signature.name}": {error}') from None
    return tensors


def _is_list_of_arrays(source: Any) -> bool:
    return isinstance(source, list | tuple) and all(getattr(item, "shape", ()) != () for item in source)


def _converted(tensor: Tensor, dtype: np.dtype, *, is_typed: bool) -> Tensor:
    """Change width, but never kind: that is the caller's mistake more often than not."""
    kinds = {tensor.dtype.kind, dtype.kind}
    is_plain_list = not is_typed and (dtype.kind == "f" or tensor.nbytes == 0)
    if not (kinds == {"f"} or kinds <= {"i", "u"} or is_plain_list):
        is_image = tensor.dtype == np.uint8 and dtype.kind == "f"
        hint = "; convert and normalise the image as in training, such as image.astype(np.float32) / 255" * is_image
        raise InputError(f"expected {dtype}, got {tensor.dtype}{hint}")
    array = tensor.numpy(copy=False)
    with np.errstate(over="ignore"):
        narrowed = array.astype(dtype)
    if (np.isinf(narrowed) & np.isfinite(array) if dtype.kind == "f" else narrowed != array).any():
        raise InputError(f"expected {dtype}, and some of these {tensor.dtype} values do not fit in it")
    converted = wrap(narrowed)
    converted.lod = tensor.lod
    return converted


def _check_shape(signature: Signature, tensor: Tensor) -> None:
    if len(signature.shape) != len(tensor.shape):
        raise _wrong_shape(signature, tensor, f"{len(signature.shape)} axes, not {len(tensor.shape)}")
    for axis, (size, actual) in enumerate(zip(signature.shape, tensor.shape)):
        if size != actual and isinstance(size, int):
            raise _wrong_shape(signature, tensor, f"{size} on axis {axis}, not {actual}")


def _bind_axes(value: Value, tensor: Tensor, sizes: Bindings) -> str | None:
    """Returns what the tensor should have, if it does not fit."""
    for axis, (size, actual) in enumerate(zip(value.shape, tensor.shape)):
        if (expected := sizes.setdefault(size, actual) if isinstance(size, Size) else size) != actual:
            because = f' to agree with "{size}" elsewhere' * isinstance(size, Size)
            return f"{expected} on axis {axis}{because}, not {actual}"
    return None


def _wrong_shape(signature: Signature, tensor: Tensor, problem: str) -> InputError:
    return InputError(f"expected shape [{', '.join(map(str, signature.shape))}], got {list(tensor.shape)}: {problem}")


def _lod_levels(tensor: Tensor, signature: Signature) -> list[Tensor]:
    if len(tensor.lod) != signature.lod_level:
        raise InputError(
            f"it needs a LoD with {signature.lod_level} level(s) and has {len(tensor.lod)}; "
            "pass lite.Tensor.from_numpy(rows, lod=[[0, ..., len(rows)]])"
        )
    return [wrap(np.array(level, np.int64)) for level in checked_lod(tensor.lod, tensor.shape)]
