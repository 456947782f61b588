"""`paddle.inference`'s functions that need no predictor."""

from typing import Any

import numpy as np

import lite_core as lite
from lite_paddle.clients import errors
from lite_paddle.inference import original
from lite_paddle.inference.enums import DataType

PADDLE_VERSION = "3.3.1"  # whose API is offered; clients parse it


def get_version() -> str:
    """Lines of "key: value", as Paddle gives them."""
    return f"version: {PADDLE_VERSION}\nengine: Lite {lite.__version__}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as from a Paddle that was built without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    errors.require_type(dtype, DataType, "a DataType")
    return 2 if dtype == DataType.BFLOAT16 else np.dtype(dtype.name.lower()).itemsize


def convert_to_mixed_precision(*arguments: object, **options: object) -> None:
    """Writes Paddle's files, so the real Paddle does it."""
    _call_original("convert_to_mixed_precision", arguments, options)


def _get_phi_kernel_name(operator: str) -> str:
    return _call_original("_get_phi_kernel_name", (operator,), {})


def _call_original(name: str, arguments: tuple[object, ...], options: dict[str, object]) -> Any:
    if original.folder() is None:
        raise errors.UnsupportedError(f"{name} needs the real Paddle, which is not installed")
    with errors.from_paddle():
        return original.call(getattr(original.api(), name), arguments, options)
