"""Paddle-Lite's two configs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lite_paddle.clients import ignored
from lite_paddle.clients.engine import LiteEngine
from lite_paddle.clients.model_parts import ModelParts, path_text
from lite_paddle.paddlelite.places import Place, PowerMode, targets_of


def _keeps(key: str) -> Callable[..., None]:
    """A setter for an NPU's option, which only its getter reads."""

    def setter(self: _Config, *arguments: Sequence[str], **options: object) -> None:
        self._nnadapter.update(zip([key], arguments))

    return setter


def _gives(key: str) -> Callable[[_Config], Sequence[str]]:
    return lambda self: self._nnadapter.get(key, "")


class _Config:
    def __init__(self) -> None:
        self._model = ModelParts()
        self._threads = 1
        self._power_mode = PowerMode.LITE_POWER_NO_BIND
        self._nnadapter: dict[str, Sequence[str]] = {}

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
    set_nnadapter_device_names = _keeps("device_names")
    set_nnadapter_context_properties = _keeps("context_properties")
    set_nnadapter_model_cache_dir = _keeps("model_cache_dir")

    def _load(self) -> LiteEngine:
        return self._model.load(self._targets(), threads=self._threads if self._threads > 0 else 1)

    def _targets(self) -> list[str]:
        return []


class CxxConfig(_Config):
    """For a model as Paddle saved it."""

    def __init__(self) -> None:
        super().__init__()
        self._places: list[Place] = []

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

    def _targets(self) -> list[str]:
        return targets_of(self._places)

    add_discarded_pass = set_passes_internal = staticmethod(ignored)
    set_nnadapter_subgraph_partition_config_path = _keeps("partition")
    set_nnadapter_mixed_precision_quantization_config_path = _keeps("quantization")

    def nnadapter_device_names(self) -> list[str]:
        return list(self._nnadapter.get("device_names", ()))

    nnadapter_context_properties = _gives("context_properties")
    nnadapter_model_cache_dir = _gives("model_cache_dir")
    nnadapter_subgraph_partition_config_path = _gives("partition")
    nnadapter_mixed_precision_quantization_config_path = _gives("quantization")


class MobileConfig(_Config):
    """For a .nb file, which says whether it runs on OpenCL or on the CPU. A Paddle model will do too."""

    def set_model_from_file(self, path: str) -> None:
        self._model = ModelParts(folder=path_text(path))

    def set_model_from_buffer(self, data: bytes) -> None:
        self._model = ModelParts(program=bytes(data))

    set_nnadapter_dynamic_shape_info = set_nnadapter_model_cache_buffers = staticmethod(ignored)
