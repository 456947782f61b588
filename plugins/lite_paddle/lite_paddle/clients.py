"""What Paddle's two client APIs share: a model named in parts, and tensors that are filled and read by handle."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import lite_core as lite
from lite_core.graph import Model, Signature
from lite_paddle.formats.files import Source
from lite_paddle.formats.finding import find_program
from lite_paddle.reader import read_model


class ClientError(lite.InputError, RuntimeError):
    """For the mistakes where scripts written for Paddle expect a `RuntimeError`."""


def hint(*arguments: Any, **options: Any) -> None:
    """This tunes Paddle's own engine, so Lite accepts it and does nothing."""


class ModelParts:
    """Where a config says that the model is. Named files or buffers win over a folder."""

    def __init__(self) -> None:
        self.folder = ""
        self.program: str | bytes = ""
        self.weights: str | bytes = ""

    def read(self) -> Model:
        if not self.program and not self.folder:
            raise ClientError("the config names no model")
        program = _source(self.program) if self.program else find_program(Path(self.folder))
        weights = _source(self.weights) if self.program and self.weights else None
        return read_model(program, weights, converters=lite.plugins.converters("paddle"))


def _source(part: str | bytes) -> Source:
    return part if isinstance(part, bytes) else Path(part)


def path_text(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ClientError(f"expected a path, not {type(path).__name__}")
    return os.fspath(path)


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


class HandlePredictor:
    """A Lite predictor behind handles."""

    def __init__(self, engine: lite.Predictor, handle: type[Handle]) -> None:
        self._engine = engine
        self._inputs: list[Any] = [handle(signature) for signature in engine.inputs]
        self._outputs: list[Any] = [handle(signature) for signature in engine.outputs]

    def get_input_names(self) -> list[str]:
        return [handle.name() for handle in self._inputs]

    def get_output_names(self) -> list[str]:
        return [handle.name() for handle in self._outputs]

    def _run(self) -> None:
        feeds = [lite.Tensor.from_numpy(h._content(), h._lod) if h._lod else h._content() for h in self._inputs]
        for handle in self._outputs:  # after a failed run, the last one's results must not be read as new
            handle._array = None
        for handle, tensor in zip(self._outputs, self._engine.run_tensors(*feeds)):
            handle._fill(tensor.numpy(copy=False))
            handle._lod = tensor.lod

    @staticmethod
    def _find(handles: list[Any], key: str | int, role: str) -> Any:
        for position, handle in enumerate(handles):
            if key in (position, handle.name()):
                return handle
        raise ClientError(f"the model has no {role} {key!r}; its {role}s are {[handle.name() for handle in handles]}")
