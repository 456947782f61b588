"""Tensors that are filled and read by handle, and a predictor behind them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

import lite_core as lite
from lite_core.graph import Signature
from lite_paddle.clients import ClientError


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
        self._lod = [list(level) for level in levels]

    def _resize(self, shape: Sequence[int]) -> None:
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
            raise ClientError(f'"{self.name()}": {shape!r} is not a shape')
        self._shape = list(map(int, shape))
        if self._array is not None:
            self._array = self._array.reshape(self._shape) if self._array.size == np.prod(shape) else None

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
    """A Lite predictor behind handles."""

    def __init__(self, engine: lite.Predictor, handle: type[_Handle]) -> None:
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
        feeds = [lite.Tensor.from_numpy(h._content(), h._lod) if h._lod else h._content() for h in self._inputs]
        for handle, tensor in zip(self._outputs, self._engine.run_tensors(*feeds)):
            handle._fill(tensor.numpy(copy=False))
            handle._lod = tensor.lod

    @staticmethod
    def _find(handles: list[_Handle], key: str | int, role: str) -> _Handle:
        for position, handle in enumerate(handles):
            if key in (position, handle.name()):
                return handle
        raise ClientError(f"the model has no {role} {key!r}; its {role}s are {[handle.name() for handle in handles]}")
