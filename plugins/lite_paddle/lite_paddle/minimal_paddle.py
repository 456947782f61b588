"""A `paddle` for where the real one is not installed, with what inference scripts ask of it besides `inference`."""

from __future__ import annotations

import contextlib
import itertools
import sys
import types
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import NoReturn

import attrs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lite_paddle.clients import ignored
from lite_paddle.inference.functions import PADDLE_VERSION
from lite_paddle.inference.loading import has_cuda
from lite_paddle.inference.tensor import ArrayTensor

_ELEMENT_TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_ABSENT_BUILDS = ("rocm", "xpu", "ipu", "cinn", "distribute", "custom_device")
_FRAMEWORK_SWITCHES = ("enable_static", "disable_static", "disable_signal_handler", "set_flags", "seed")


def install() -> None:
    queries = {
        **{f"is_compiled_with_{name}": lambda *device: False for name in _ABSENT_BUILDS},
        "is_compiled_with_cuda": has_cuda,
        "get_device": lambda: "gpu:0" if has_cuda() else "cpu",
        "set_device": ignored,  # each Config chooses its own
    }
    # A run has ended when it returns, so there is never anything to wait for.
    cuda = package("paddle.device.cuda", device_count=_device_count, synchronize=ignored, empty_cache=ignored)
    major, minor, patch = PADDLE_VERSION.split(".")
    libraries = dict.fromkeys(("cuda", "cudnn"), lambda: "False")  # Paddle's word for a library that it lacks
    package(
        "paddle",
        __version__=PADDLE_VERSION,
        __getattr__=_missing,
        version=package(
            "paddle.version", full_version=PADDLE_VERSION, major=major, minor=minor, patch=patch, **libraries
        ),
        device=package("paddle.device", cuda=cuda, synchronize=ignored, get_all_custom_device_type=list, **queries),
        Tensor=ArrayTensor,
        to_tensor=_to_tensor,
        is_tensor=lambda x: isinstance(x, ArrayTensor),
        CPUPlace=CPUPlace,
        CUDAPlace=CUDAPlace,
        no_grad=_no_grad,
        in_dynamic_mode=lambda: True,
        **{name: np.dtype(name) for name in _ELEMENT_TYPES},
        **dict.fromkeys(_FRAMEWORK_SWITCHES, ignored),
        **queries,
    )


def package(name: str, /, **members: object) -> types.ModuleType:
    """A module that can be imported from now on."""
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    return module


@attrs.frozen
class CPUPlace:
    pass


@attrs.frozen
class CUDAPlace:
    device_id: int


def _to_tensor(
    data: ArrayLike, dtype: DTypeLike | None = None, place: object = None, stop_gradient: bool = True
) -> ArrayTensor:
    """As in Paddle, Python's floats become float32 and an array keeps its type."""
    array = np.array(data, dtype)
    if dtype is None and array.dtype == np.float64 and not hasattr(data, "dtype"):
        array = array.astype(np.float32)
    return array.view(ArrayTensor)


@contextlib.contextmanager
def _no_grad() -> Iterator[None]:
    yield


def _device_count() -> int:
    return next(device for device in itertools.count() if not has_cuda(device))


def _missing(name: str) -> NoReturn:
    raise AttributeError(
        f"paddle.{name} needs the real Paddle, which is not installed; Lite stands in for inference only"
    )
