"""Paddle-Lite's predictors and tensor handles."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

import lite_core as lite
from lite_paddle.clients import ignored
from lite_paddle.clients.errors import ArgumentTypeError, ClientError, UnsupportedError
from lite_paddle.clients.handles import Handle, HandlePredictor
from lite_paddle.paddlelite.configs import CxxConfig, MobileConfig
from lite_paddle.paddlelite.places import PrecisionType, TargetType


def refuse_to_convert(*arguments: object, **options: object) -> NoReturn:
    raise UnsupportedError("Lite optimises a model as it loads, and writes no .nb; give CxxConfig the Paddle model")


class Tensor(Handle):
    def resize(self, shape: Sequence[int]) -> None:
        self._resize(shape)

    def from_numpy(self, array: np.ndarray, place: TargetType = TargetType.Host) -> None:
        """Copies, and takes the shape and type from the array."""
        self._fill(np.array(array, order="C"))

    def numpy(self) -> np.ndarray:
        """The handle's own array: what is written to an input's is what the next run reads."""
        return self._content()

    def precision(self) -> PrecisionType:
        return PrecisionType.__members__.get(self._dtype().name.replace("float", "FP").upper(), PrecisionType.Unk)

    def target(self) -> TargetType:
        return TargetType.Host

    def _set_data(self, dtype: str, data: Sequence[float], type: TargetType = TargetType.Host) -> None:
        try:
            array = np.array(data, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise ClientError(f'"{self.name()}": the data is not a list of {dtype}: {error}') from None
        if min(self._shape, default=0) < 0 or array.size != math.prod(self._shape):
            raise ClientError(
                f'"{self.name()}": {array.size} values do not fill shape {self._shape}; call resize first'
            )
        self._fill(array.reshape(self._shape))

    def _data(self, dtype: str) -> list[float]:
        if self._content().dtype != dtype:
            raise ClientError(f'"{self.name()}" holds {self._dtype()}, not {dtype}; read it with numpy()')
        return self._content().ravel().tolist()

    set_float_data = functools.partialmethod(_set_data, "float32")
    set_int32_data = functools.partialmethod(_set_data, "int32")
    set_int8_data = functools.partialmethod(_set_data, "int8")
    set_uint8_data = functools.partialmethod(_set_data, "uint8")
    float_data = functools.partialmethod(_data, "float32")
    int32_data = functools.partialmethod(_data, "int32")
    int8_data = functools.partialmethod(_data, "int8")
    uint8_data = functools.partialmethod(_data, "uint8")


class LightPredictor(HandlePredictor[Tensor]):
    def __init__(self, config: CxxConfig | MobileConfig) -> None:
        super().__init__(config._load(), Tensor)

    def get_input(self, key: int | str) -> Tensor:
        return self._find(self._inputs, key, "input")

    def get_output(self, key: int | str) -> Tensor:
        return self._find(self._outputs, key, "output")

    get_input_by_name = get_input
    get_output_by_name = get_output

    def run(self) -> None:
        self._run()

    def get_version(self) -> str:
        return f"v{lite.__version__}"


class CxxPredictor(LightPredictor):
    save_optimized_model = save_optimized_pb_model = staticmethod(refuse_to_convert)
    Synchronize = staticmethod(ignored)


def create_paddle_predictor(config: CxxConfig | MobileConfig) -> LightPredictor:
    if not isinstance(config, CxxConfig | MobileConfig):
        raise ArgumentTypeError(f"expected a CxxConfig or a MobileConfig, not {type(config).__name__}")
    return CxxPredictor(config) if isinstance(config, CxxConfig) else LightPredictor(config)
