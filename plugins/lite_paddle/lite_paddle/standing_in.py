"""Making imports of Paddle's inference APIs give Lite's, for programs that cannot be edited."""

from __future__ import annotations

import logging
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import lite_core as lite
from lite_paddle import inference, minimal_paddle, paddlelite
from lite_paddle.inference import original
from lite_paddle.inference.tensor import copy_tensor
from lite_paddle.minimal_paddle import package


class _InferenceFinder(MetaPathFinder, Loader):
    """Answers when the real Paddle imports its `inference`. Paddle takes seconds to import, so that waits for a use."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "paddle.inference" else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = inference  # an import gives what it finds here afterwards


def install(*, fallback: bool) -> None:
    if sys.modules.get("paddlelite") is not None and getattr(sys.modules["paddlelite"], "lite", None) is not paddlelite:
        raise lite.LiteError("the real paddlelite is already imported; call lite_paddle.stand_in() first")
    original.settings.falls_back |= fallback
    if original.folder() is not None:
        # Importing Paddle makes the root logger print INFO, which would show Lite's log to those who never asked.
        log = logging.getLogger("lite_core")
        log.setLevel(log.level or logging.WARNING)
    elif sys.modules.get("paddle") is None:
        minimal_paddle.install()
    if paddle := sys.modules.get("paddle"):
        sys.modules["paddle.inference"] = vars(paddle)["inference"] = inference
    elif not any(isinstance(finder, _InferenceFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _InferenceFinder())
    sys.modules["paddle.inference.wrapper"] = inference
    utils = package("paddle.inference.contrib.utils", copy_tensor=copy_tensor)
    vars(inference).update(wrapper=inference, contrib=package("paddle.inference.contrib", utils=utils))
    package("paddlelite", lite=paddlelite)
    sys.modules["paddlelite.lite"] = paddlelite
