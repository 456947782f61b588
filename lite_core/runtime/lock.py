"""A lock that a forked child finds free, even if another thread of the parent held it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from lite_core.cancellation import open_scopes, raise_if_cancelled

T = TypeVar("T")

_SECONDS_BETWEEN_CHECKS = 0.005


class ForkSafeLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def call(self, work: Callable[..., T], *arguments: object) -> T:
        """Call `work` with the lock held. A cancel scope can end the wait for it."""
        if not open_scopes.get():
            with self._lock:
                return work(*arguments)
        lock, attempts = self._lock, [False]
        try:
            while not attempts[-1]:
                raise_if_cancelled()
                # Not an assignment, since a signal handler could raise between it and `acquire`.
                attempts += map(lock.acquire, [True], [_SECONDS_BETWEEN_CHECKS])
            return work(*arguments)
        finally:
            if attempts[-1]:
                lock.release()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_all() -> None:
    for lock in _locks:
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
