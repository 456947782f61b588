"""Checking what a caller passes against what the model declares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lite_core.device import Device
from lite_core.errors import InputError, LiteError
from lite_core.graph import Signature, Value
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings
from lite_core.tensor import Tensor, as_tensor, checked_lod, wrap


class Feeds:
    def __init__(self, signatures: Sequence[Signature], values: Sequence[Value], devices: Sequence[Device]) -> None:
        self._signatures = signatures
        self._names = [signature.name for signature in signatures]
        self._values = values
        self._devices = devices

    def in_order(self, given: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One object per input, from a dictionary, positions or keywords."""
        if len(given) == 1 and type(given[0]) is dict and not named and list(given[0]) == self._names:
            return list(given[0].values())
        if len(given) == 1 and not isinstance(only := given[0], (np.ndarray, Tensor)):
            if isinstance(only, Mapping):
                given, named = (), {**only, **named}
            elif _is_list_of_arrays(only) and len(only) == len(self._signatures):
                given = only
        if not named and len(given) == len(self._signatures):
            return given
        names = self._names
        listing = ", ".join(f'"{name}"' for name in names) or "none"
        if len(given) > len(names):
            raise InputError(f"{len(given)} inputs were given, but the model's inputs are {listing}")
        for name in named:
            if name not in names[len(given) :]:
                problem = (
                    "was given twice" if name in names else f"is not one of the model's inputs, which are {listing}"
                )
                raise InputError(f'"{name}" {problem}')
        if missing := [name for name in names[len(given) :] if name not in named]:
            raise InputError(f'input "{missing[0]}" is missing; the model\'s inputs are {listing}')
        return [*given, *(named[name] for name in names[len(given) :])]

    def tensors(self, sources: Sequence[Any], sizes: Bindings) -> list[Tensor]:
        """A tensor for each input of the graph. Their open axes are bound in `sizes`."""
        tensors: list[Tensor] = []
        for signature, source in zip(self._signatures, sources):
            try:
                tensor = as_tensor(source, self._devices)
                if tensor.dtype != signature.dtype:
                    tensor = _converted(tensor, signature.dtype, is_typed=hasattr(source, "dtype"))
                _bind_axes(self._values[len(tensors)], tensor, signature, sizes)
                tensors.append(tensor)
                for offsets in _lod_levels(tensor, signature) if signature.lod_level else ():
                    _bind_axes(self._values[len(tensors)], offsets, None, sizes)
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


def _bind_axes(value: Value, tensor: Tensor, signature: Signature | None, sizes: Bindings) -> None:
    declared = value.type.shape
    if len(declared) != len(tensor.shape):
        problem = f"{len(declared)} axes, not {len(tensor.shape)}"
    else:
        for axis, (size, actual) in enumerate(zip(declared, tensor.shape)):
            if (expected := sizes.setdefault(size, actual) if isinstance(size, Size) else size) != actual:
                because = f' to agree with "{size}" elsewhere' * isinstance(size, Size)
                problem = f"{expected} on axis {axis}{because}, not {actual}"
                break
        else:
            return
    if signature is None:
        raise InputError(f"its LoD must have {problem}")
    raise InputError(f"expected shape [{', '.join(map(str, signature.shape))}], got {list(tensor.shape)}: {problem}")


def _lod_levels(tensor: Tensor, signature: Signature) -> list[Tensor]:
    if len(tensor.lod) != signature.lod_level:
        raise InputError(
            f"it needs a LoD with {signature.lod_level} level(s) and has {len(tensor.lod)}; "
            "pass lite.Tensor.from_numpy(rows, lod=[[0, ..., len(rows)]])"
        )
    return [wrap(np.array(level, np.int64)) for level in checked_lod(tensor.lod, tensor.shape)]
