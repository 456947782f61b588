"""`paddle.inference` on Lite: `from lite_paddle import inference` in place of `from paddle import inference`."""

from lite_paddle.inference.config import Config, PrecisionType
from lite_paddle.inference.predictor import DataType, Predictor, Tensor, create_predictor, get_version

__all__ = ["Config", "DataType", "PrecisionType", "Predictor", "Tensor", "create_predictor", "get_version"]
