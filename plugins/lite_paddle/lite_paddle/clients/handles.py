"""Tensors that are filled and read by handle, and a predictor behind them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from lite_core.graph import Signature
from lite_paddle.clients.engine import Content, Engine
from lite_paddle.clients.errors import ArgumentTypeError, ClientError


class Handle:
    """One input or output. It stays valid from run to run."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._shape = [size if isinstance(size, int) else -1 for size in signature.shape]
        self._array: np.ndarray | None = None
        self._lod: list[list[int]] = []

    def name(self) -> str:
        return self._signature.name

    def shape(self) -> list[int]:
        """Until there is data, the declared shape, with -1 for open axes."""
        return list(self._shape)

    def lod(self) -> list[list[int]]:
        return [list(level) for level in self._lod]

    def set_lod(self, levels: Sequence[Sequence[int]]) -> None:
        if not isinstance(levels, Iterable):
            raise ArgumentTypeError(f'"{self.name()}": a LoD is a list of lists of offsets, not {levels!r}')
        self._lod = [self._integers(level, "a level of a LoD") for level in levels]

    def _resize(self, shape: Sequence[int]) -> None:
        """The data stays if it fills the new shape. Scripts also give -1, and then an array that settles it."""
        self._shape = self._integers(shape, "a shape")
        if self._array is not None:
            fits = self._array.size == math.prod(self._shape) and min(self._shape, default=0) >= 0
            self._array = self._array.reshape(self._shape) if fits else None

    def _integers(self, values: Sequence[int], role: str) -> list[int]:
        try:
            return list(map(operator.index, values))
        except TypeError:
            raise ArgumentTypeError(f'"{self.name()}": {values!r} is not {role}') from None

    def _fill(self, array: np.ndarray) -> None:
        self._array, self._shape = array, list(array.shape)

    def _content(self) -> np.ndarray:
        if self._array is None:
            raise ClientError(f'"{self.name()}" holds no data: fill each input, then run, then read the outputs')
        return self._array

    def _dtype(self) -> np.dtype:
        return self._signature.dtype if self._array is None else self._array.dtype


_Handle = TypeVar("_Handle", bound=Handle)


class HandlePredictor(Generic[_Handle]):
    """An engine behind handles."""

    def __init__(self, engine: Engine, handle: type[_Handle]) -> None:
        self._engine = engine
        self._inputs: list[_Handle] = [handle(signature) for signature in engine.inputs]
        self._outputs: list[_Handle] = [handle(signature) for signature in engine.outputs]

    def get_input_names(self) -> list[str]:
        return [handle.name() for handle in self._inputs]

    def get_output_names(self) -> list[str]:
        return [handle.name() for handle in self._outputs]

    def _run(self) -> None:
        for handle in self._outputs:  # after a failed run, the last one's results must not be read as new
            handle._array = None
        feeds = [Content(handle._content(), handle._lod) for handle in self._inputs]
        for handle, result in zip(self._outputs, self._engine.run(feeds)):
            handle._fill(result.array)
            handle._lod = result.lod

    @staticmethod
    def _find(handles: list[_Handle], key: str | int, role: str) -> _Handle:
        for position, handle in enumerate(handles):
            if key in (position, handle.name()):
                return handle
        raise ClientError(f"the model has no {role} {key!r}; its {role}s are {[handle.name() for handle in handles]}")
