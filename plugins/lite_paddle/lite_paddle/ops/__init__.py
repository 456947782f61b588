"""Ops that only Paddle has and no backend speeds up. The `host` target runs their NumPy references.

Most models need none, and defining them all takes over 10 ms, so each module is imported when it is first named.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lite_paddle.ops import decoding, numeric, regions, sequence, suppression  # noqa: F401

_FAMILIES = ["decoding", "numeric", "regions", "sequence", "suppression"]


def __getattr__(name: str) -> ModuleType:
    if name not in _FAMILIES:
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
