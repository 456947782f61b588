"""Making imports of Paddle's inference APIs give Lite's, for programs that cannot be edited."""

from __future__ import annotations

import sys
import types
from importlib.machinery import ModuleSpec

import lite_core as lite
from lite_paddle import inference, paddlelite

_PADDLE_VERSION = "3.3.1"  # whose API is offered; clients parse it


def stand_in() -> None:
    """Make `paddle.inference` and `paddlelite.lite` mean Lite's in this process. Call it before they are imported.

    The `paddle` that results has only what inference scripts ask of it: no layers, tensors or training.
    """
    for name, member, ours in (("paddle", "inference", inference), ("paddlelite", "lite", paddlelite)):
        if sys.modules.get(name) is not None and getattr(sys.modules[name], member, None) is not ours:
            raise lite.LiteError(f"the real {name} is already imported; call lite_paddle.stand_in() first")
    queries = {
        "is_compiled_with_cuda": _has_cuda,
        "is_compiled_with_rocm": lambda: False,
        "get_device": lambda: "gpu:0" if _has_cuda() else "cpu",
        "set_device": lambda device: None,  # each Config chooses its own
    }
    device = _package("paddle.device", cuda=_package("paddle.device.cuda", device_count=_cuda_devices), **queries)
    _package("paddle", __version__=_PADDLE_VERSION, device=device, inference=inference, **queries)
    _package("paddlelite", lite=paddlelite)
    sys.modules.update({"paddle.inference": inference, "paddlelite.lite": paddlelite})


def _package(name: str, **members: object) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    return module


def _opens(target: str) -> bool:
    try:
        lite.Context(target)
    except lite.TargetError:
        return False
    return True


def _has_cuda() -> bool:
    return _opens("cuda")


def _cuda_devices() -> int:
    count = 0
    while _opens(f"cuda:{count}"):
        count += 1
    return count
