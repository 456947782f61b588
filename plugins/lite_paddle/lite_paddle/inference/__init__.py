"""`paddle.inference` on Lite: `from lite_paddle import inference` in place of `from paddle import inference`."""

from lite_paddle.inference.config import Config, InternalUtils
from lite_paddle.inference.enums import DataType, PlaceType, PrecisionType
from lite_paddle.inference.functions import _get_phi_kernel_name as _get_phi_kernel_name
from lite_paddle.inference.functions import (
    convert_to_mixed_precision,
    get_num_bytes_of_data_type,
    get_trt_compile_version,
    get_trt_runtime_version,
    get_version,
)
from lite_paddle.inference.hints import XpuConfig
from lite_paddle.inference.predictor import Predictor, PredictorPool, create_predictor
from lite_paddle.inference.tensor import Tensor

__all__ = [
    "Config",
    "DataType",
    "InternalUtils",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]
