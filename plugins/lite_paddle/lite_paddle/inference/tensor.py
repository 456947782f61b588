"""`paddle.inference`'s tensor handles, and `paddle.Tensor`s on their way in and out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from lite_paddle.clients import errors
from lite_paddle.clients.engine import Content
from lite_paddle.clients.handles import Handle
from lite_paddle.inference.enums import DataType


class Tensor(Handle):
    _shared: ArrayLike | None = None
    """The caller's tensor. Each run reads it afresh, since Paddle gives out only copies of some."""

    def reshape(self, shape: Sequence[int] | int) -> None:
        """An integer is a number of strings."""
        self._resize([shape] if isinstance(shape, int) else shape)

    def copy_from_cpu(self, data: np.ndarray | list[str]) -> None:
        """Takes the shape and type from the array. Only a model that was handed to Paddle can read strings."""
        if isinstance(data, list) and data and isinstance(data[0], str):
            data = np.array(data, object)
        elif not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf":
            given = f"an array of {data.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
            raise errors.ArgumentTypeError(f'"{self.name()}": copy_from_cpu takes an array of numbers, not {given}')
        self._fill(np.array(data, order="C"))

    def share_external_data(self, data: ArrayLike) -> None:
        try:
            array = np.asarray(data)
        except (TypeError, ValueError):
            array = None
        if array is None or array.dtype.kind not in "biuf":
            raise errors.ArgumentTypeError(f'"{self.name()}": expected a tensor of numbers, not {type(data).__name__}')
        self._fill(array)
        self._shared = None if isinstance(data, np.ndarray | Sequence) else data

    def share_external_data_by_ptr_name(self, *arguments: object, **options: object) -> NoReturn:
        raise errors.UnsupportedError("Lite cannot open another process's GPU memory by name; use copy_from_cpu")

    def copy_to_cpu(self) -> np.ndarray:
        return self._content().copy()

    def type(self) -> DataType:
        if (name := self._dtype().name.upper()) not in DataType.__members__:
            raise errors.ClientError(f'"{self.name()}" is {self._dtype()}, which has no DataType')
        return DataType[name]

    def _fill(self, array: np.ndarray) -> None:
        self._shared = None
        super()._fill(array)

    def _content(self) -> np.ndarray:
        array = super()._content()
        return array if self._shared is None else np.asarray(self._shared).reshape(array.shape)


def copy_tensor(destination: Tensor, source: Tensor) -> None:
    destination.copy_from_cpu(source._content())
    destination.set_lod(source.lod())


class ArrayTensor(np.ndarray):
    """`paddle.Tensor` where Paddle is not installed: an array, with the methods that lead back to NumPy."""

    name = ""
    stop_gradient = True

    def numpy(self) -> np.ndarray:
        return np.array(self)

    def cpu(self) -> ArrayTensor:
        return self

    detach = cpu


def is_paddle_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("paddle"), "Tensor", ()))


def content_of(tensor: Any) -> Content:
    """What a `paddle.Tensor` holds. One on a GPU comes through the host."""
    if isinstance(tensor, ArrayTensor):
        return Content(np.asarray(tensor), [])
    return Content(tensor.numpy(), tensor.get_tensor().lod())


def paddle_tensor(name: str, content: Content, like: Any) -> object:
    """A copy as a `paddle.Tensor`, on the device of `like`."""
    if isinstance(like, ArrayTensor):
        array = content.array.copy().view(ArrayTensor)
        array.name = name
        return array
    tensor = sys.modules["paddle"].Tensor(value=content.array, place=like.place, name=name)
    tensor.get_tensor().set_lod(content.lod)
    return tensor
