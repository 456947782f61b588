"""The functions and settings of ONNX Runtime that belong to the whole process."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import NoReturn

import attrs

import lite_core as lite
from lite_onnx.ort import errors
from lite_onnx.ort.devices import OrtArenaCfg, OrtMemoryInfo
from lite_onnx.ort.providers import get_available_providers

API_VERSION = "1.32.0"
"""The version of ONNX Runtime whose API is offered, which its clients parse."""


@attrs.define
class _Settings:
    seed: int | None = None
    threads: int = 0
    telemetry: bool = True
    falls_back: bool = False
    is_standing_in: bool = False


settings = _Settings()


def set_seed(seed: int, /) -> None:
    """In sessions that are made afterwards, random operators without a seed of their own follow this one."""
    settings.seed = int(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The threads of sessions that turn off `use_per_session_threads`."""
    settings.threads = intra_op_num_threads


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"ORT Build Info: Lite {lite.__version__}, with the API of ONNX Runtime {API_VERSION}"


def print_debug_info() -> None:
    print(get_build_info(), f"platform: {platform.platform()}", f"providers: {get_available_providers()}", sep="\n")


def has_collective_ops() -> bool:
    return False


def enable_telemetry_events() -> None:
    """Lite has no telemetry. The choice is kept for the real ONNX Runtime, in case it is handed a model."""
    settings.telemetry = True


def disable_telemetry_events() -> None:
    settings.telemetry = False


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """The cuda target finds its own libraries."""


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg, /) -> None:
    """Each predictor plans its own arenas."""


def create_and_register_allocator_v2(
    provider: str, memory_info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg, /
) -> None:
    """Each predictor plans its own arenas."""


def register_execution_provider_library(name: str, path: str, /) -> NoReturn:
    raise errors.error(lite.UnsupportedError, f"Lite cannot load {path}: its targets are its own plugins", errors.Fail)


def unregister_execution_provider_library(name: str, /) -> NoReturn:
    raise errors.misuse(f'no provider library is registered as "{name}"', errors.Fail)
