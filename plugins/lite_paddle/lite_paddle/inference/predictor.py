"""`paddle.inference`'s predictor and tensor handles."""

from __future__ import annotations

import copy
import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

import lite_core as lite
from lite_paddle.clients import ClientError, ignored
from lite_paddle.clients.handles import Handle, HandlePredictor
from lite_paddle.inference.config import Config


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class _NotAnArray(lite.InputError, TypeError):
    pass


class Tensor(Handle):
    def reshape(self, shape: Sequence[int]) -> None:
        self._resize(shape)

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """Takes the shape and type from the array."""
        if not isinstance(data, np.ndarray):
            raise _NotAnArray(f'"{self.name()}": copy_from_cpu takes a NumPy array, not {type(data).__name__}')
        self._fill(data.copy())

    def share_external_data(self, data: ArrayLike) -> None:
        self._fill(np.asarray(data))

    def copy_to_cpu(self) -> np.ndarray:
        return self._content().copy()

    def type(self) -> DataType:
        if (name := self._dtype().name.upper()) not in DataType.__members__:
            raise ClientError(f'"{self.name()}" is {self._dtype()}, which has no DataType')
        return DataType[name]


class Predictor(HandlePredictor[Tensor]):
    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise ClientError(f"a predictor is made from a Config, not from {type(config).__name__}")
        super().__init__(config._load(), Tensor)

    def get_input_handle(self, name: str) -> Tensor:
        return self._find(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return self._find(self._outputs, name, "output")

    def run(self, inputs: Sequence[ArrayLike] | None = None) -> list[np.ndarray] | bool:
        """Run on what the handles hold. Given a list of arrays instead, return the outputs as one."""
        if inputs is not None:
            return self._engine.run(*inputs)
        self._run()
        return True

    def clone(self) -> Predictor:
        """The same weights behind handles of their own, for another thread."""
        twin = copy.copy(self)
        HandlePredictor.__init__(twin, self._engine, Tensor)
        return twin

    try_shrink_memory = clear_intermediate_tensor = staticmethod(ignored)


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


def get_version() -> str:
    return f"Lite {lite.__version__}"
