"""Python runs this as it starts, in each process below `lite exec`, which puts this folder on PYTHONPATH.

Most of those processes never run a model, and some are of another Python. So this imports next to nothing, and Lite
only once a module that has a stand-in is asked for.
"""

from __future__ import annotations

import _thread
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.metadata import DistributionFinder
    from types import ModuleType


class StandIns:
    """A finder and loader for the modules in `functions`, each of which has its "module:function"."""

    def __init__(self, functions: dict[str, str], options: list[str]) -> None:
        self._functions, self._options = functions, options
        self._threads_inside: set[int] = set()
        self._specs: dict[str, ModuleSpec | None] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not self._stands_in(name):
            return None
        real = PathFinder.find_spec(name)
        spec = ModuleSpec(name, self, origin=real.origin if real else None)  # type: ignore[arg-type]
        spec.submodule_search_locations = (real.submodule_search_locations if real else None) or []
        return spec

    def find_distributions(self, context: DistributionFinder.Context) -> list[object]:
        """Programs ask for a version before they import. The stand-in adds a later finder, which can answer."""
        for name in list(self._functions):
            if (context.name or "").startswith(name) and self._stands_in(name):
                self._install(name)
        return []

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        if spec.name in self._functions:
            self._install(spec.name)
        module = __import__(spec.name)
        self._specs[spec.name] = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._specs.pop(module.__name__)  # Python has just replaced it by ours

    def _stands_in(self, name: str) -> bool:
        """Not for the stand-in's own imports of the original, and not in a Python that lacks the plugin."""
        function = self._functions.get(name)
        if function is None or _thread.get_ident() in self._threads_inside:
            return False
        from importlib.util import find_spec

        return find_spec(function.partition(":")[0].partition(".")[0]) is not None

    def _install(self, name: str) -> None:
        import pkgutil

        function = self._functions[name]
        self._threads_inside.add(_thread.get_ident())
        try:
            if "verbose" in self._options:
                self._options.remove("verbose")
                _show_log()
            pkgutil.resolve_name(function)(fallback="fallback" in self._options)
        finally:
            self._threads_inside.discard(_thread.get_ident())
        self._functions = {module: other for module, other in self._functions.items() if other != function}


def _show_log() -> None:
    import logging

    logger, handler = logging.getLogger("lite_core"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("lite[%(process)d]: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _run_hidden_sitecustomize() -> None:
    """The installation may have a module of this name too."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        __import__(__name__)


if __name__ == "sitecustomize":
    _entries = (entry.partition("=") for entry in os.environ.get("LITE_STAND_INS", "").split())
    _options = os.environ.get("LITE_STAND_IN_OPTIONS", "").split()
    sys.meta_path.insert(0, StandIns({module: function for module, _, function in _entries}, _options))
    _run_hidden_sitecustomize()
