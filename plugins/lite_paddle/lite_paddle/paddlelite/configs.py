"""Paddle-Lite's two configs."""

from __future__ import annotations

from collections.abc import Sequence

import lite_core as lite
from lite_paddle.clients import ignored
from lite_paddle.clients.model_parts import ModelParts, path_text
from lite_paddle.paddlelite.places import Place, PowerMode, targets_of


class _Config:
    def __init__(self) -> None:
        self._model = ModelParts()
        self._places: list[Place] = []
        self._threads = 1
        self._power_mode = PowerMode.LITE_POWER_NO_BIND

    def set_model_dir(self, folder: str) -> None:
        self._model.folder = path_text(folder)

    def model_dir(self) -> str:
        return self._model.folder

    def set_model_buffer(self, program: bytes, program_size: int, weights: bytes, weights_size: int) -> None:
        self._model.set_buffers(program, program_size, weights, weights_size)

    def is_model_from_memory(self) -> bool:
        return isinstance(self._model.program, bytes)

    def set_threads(self, threads: int) -> None:
        self._threads = threads

    def threads(self) -> int:
        return self._threads

    def set_power_mode(self, mode: PowerMode) -> None:
        self._power_mode = mode

    def power_mode(self) -> PowerMode:
        return self._power_mode

    set_opencl_binary_path_name = set_opencl_tune = set_opencl_precision = staticmethod(ignored)
    set_metal_lib_path = set_metal_use_mps = set_metal_use_memory_reuse = staticmethod(ignored)
    set_nnadapter_device_names = set_nnadapter_context_properties = set_nnadapter_model_cache_dir = staticmethod(
        ignored
    )

    def _load(self) -> lite.Predictor:
        return self._model.load(target=targets_of(self._places), threads=self._threads)


class CxxConfig(_Config):
    """For a model as Paddle saved it."""

    def set_model_file(self, path: str) -> None:
        self._model.program = path_text(path)

    def model_file(self) -> str | bytes:
        return self._model.program

    def set_param_file(self, path: str) -> None:
        self._model.weights = path_text(path)

    def param_file(self) -> str | bytes:
        return self._model.weights

    def set_valid_places(self, places: Sequence[Place]) -> None:
        self._places = list(places)

    add_discarded_pass = set_passes_internal = staticmethod(ignored)
    set_nnadapter_subgraph_partition_config_path = staticmethod(ignored)
    set_nnadapter_mixed_precision_quantization_config_path = staticmethod(ignored)


class MobileConfig(_Config):
    """Lite does not read .nb files. Give this the Paddle model that the .nb was made from; it runs on the CPU."""

    def set_model_from_file(self, path: str) -> None:
        self._model = ModelParts(folder=path_text(path))

    def set_model_from_buffer(self, data: bytes) -> None:
        self._model = ModelParts(program=bytes(data))

    set_nnadapter_dynamic_shape_info = set_nnadapter_model_cache_buffers = staticmethod(ignored)
