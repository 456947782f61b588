"""`paddle.inference.Config`"""

from __future__ import annotations

import enum
import os
from typing import NoReturn

import lite_core as lite
from lite_paddle.clients import ClientError, ignored
from lite_paddle.clients.model_parts import ModelParts, path_text


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class Config:
    """Made from a program file and its weights, or from a folder."""

    Precision = PrecisionType

    def __init__(self, *model: str) -> None:
        self._model = ModelParts()
        self._gpu: int | None = None
        self._precision = PrecisionType.Float32
        self._threads: int | None = None
        if model:
            self.set_model(*model)

    def set_model(self, program_or_folder: str, weights: str | None = None) -> None:
        path = path_text(program_or_folder)
        if not os.path.exists(path):
            raise ClientError(f"{path}: no such file or folder")
        self._model = ModelParts(folder=path) if weights is None else ModelParts("", path, path_text(weights))

    def set_prog_file(self, path: str) -> None:
        self._model.program = path_text(path)

    def set_params_file(self, path: str) -> None:
        self._model.weights = path_text(path)

    def set_model_buffer(self, program: bytes, program_size: int, weights: bytes, weights_size: int) -> None:
        self._model.set_buffers(program, program_size, weights, weights_size)

    def model_dir(self) -> str:
        return self._model.folder

    def prog_file(self) -> str | bytes:
        return self._model.program

    def params_file(self) -> str | bytes:
        return self._model.weights

    def disable_gpu(self) -> None:
        self._gpu = None

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int = 0,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
    ) -> None:
        """`Half` means float16. `Int8` and `Bfloat16` only permit a lower precision, so they run in float32."""
        self._gpu, self._precision = device_id, precision_mode

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        self._threads = threads if threads > 0 else None

    def cpu_math_library_num_threads(self) -> int:
        return self._threads or os.cpu_count() or 1

    def enable_custom_device(self, *arguments: object, **options: object) -> NoReturn:
        raise lite.TargetError("Lite has no target for that device; use enable_use_gpu or disable_gpu")

    enable_xpu = set_xpu_device_id = enable_custom_device

    enable_memory_optim = disable_glog_info = delete_pass = switch_ir_optim = switch_ir_debug = staticmethod(ignored)
    switch_use_feed_fetch_ops = switch_specify_input_names = set_optimization_level = staticmethod(ignored)
    enable_mkldnn = disable_mkldnn = set_mkldnn_cache_capacity = enable_mkldnn_bfloat16 = staticmethod(ignored)
    enable_onednn = disable_onednn = set_onednn_cache_capacity = enable_onednn_bfloat16 = staticmethod(ignored)
    enable_new_ir = enable_new_executor = enable_cinn = exp_disable_mixed_precision_ops = staticmethod(ignored)
    enable_tensorrt_engine = collect_shape_range_info = enable_tuned_tensorrt_dynamic_shape = staticmethod(ignored)
    set_trt_dynamic_shape_info = enable_custom_passes = staticmethod(ignored)

    def _load(self) -> lite.Predictor:
        if self._gpu is None:
            return self._model.load(threads=self._threads)
        precision = "float16" if self._precision == PrecisionType.Half else "float32"
        return self._model.load(target=f"cuda:{self._gpu}", precision=precision, threads=self._threads)
