"""Freeing, in a forked child, the locks that Python held for the parent's other threads.

Those threads do not exist in the child, so whoever waited for one of their locks would wait for ever. A load imports
plugins and converters as it goes, which makes it likely to be caught in an import. The fork could wait for the import
instead, but the import may itself be waiting for a lock that another library takes for the fork, as `logging` does.
"""

import functools
import importlib._bootstrap
import os
import sys
import threading


def _undo_unfinished_imports() -> None:
    """The child then imports those modules afresh. Python has no public way to reach their locks."""
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for name, reference in list(locks.items()):
        if (lock := reference()) is None or lock.owner == threading.get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            # With its submodules, since only importing one makes it an attribute of the new package.
            for loaded in [loaded for loaded in sys.modules if f"{loaded}.".startswith(f"{name}.")]:
                del sys.modules[loaded]


def _renew_locks_of_cached_properties() -> None:
    """Until Python 3.12, all instances of a class share a lock for each."""
    modules = [module for name, module in sys.modules.items() if name.startswith("lite_") and module]
    for kind in (value for module in modules for value in vars(module).values() if isinstance(value, type)):
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


def prepare_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_undo_unfinished_imports)
        if sys.version_info < (3, 12):
            os.register_at_fork(after_in_child=_renew_locks_of_cached_properties)
