"""`paddlelite.lite` on Lite: `from lite_paddle.paddlelite import *` in place of `from paddlelite.lite import *`."""

from lite_paddle.paddlelite.configs import CxxConfig, MobileConfig
from lite_paddle.paddlelite.opt import Opt
from lite_paddle.paddlelite.places import (
    CLPrecisionType,
    CLTuneMode,
    DataLayoutType,
    Place,
    PowerMode,
    PrecisionType,
    TargetType,
)
from lite_paddle.paddlelite.predictor import CxxPredictor, LightPredictor, Tensor, create_paddle_predictor

__all__ = [
    "CLPrecisionType",
    "CLTuneMode",
    "CxxConfig",
    "CxxPredictor",
    "DataLayoutType",
    "LightPredictor",
    "MobileConfig",
    "Opt",
    "Place",
    "PowerMode",
    "PrecisionType",
    "TargetType",
    "Tensor",
    "create_paddle_predictor",
]
