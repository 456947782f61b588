"""A lock that a forked child finds free, even if another thread of the parent held it."""

from __future__ import annotations

import os
import threading
import weakref


class ForkSafeLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    # `with` calls the inner lock's methods directly. A signal handler could raise on entry to one written in Python,
    # which would leave the lock held for good.
    __enter__ = property(lambda self: self._lock.__enter__)
    __exit__ = property(lambda self: self._lock.__exit__)


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_all() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
