"""Stopping a running call from another thread, or at a deadline."""

from __future__ import annotations

import math
import numbers
import time
from contextvars import ContextVar

from lite_core.errors import CancelledError, InputError

open_scopes: ContextVar[tuple[CancelScope, ...]] = ContextVar("open_scopes", default=())


class CancelScope:
    """Calls inside `with scope:` raise `CancelledError` once `cancel` is called, or `timeout` seconds from now.

    Scopes nest. Entering one affects only the current thread or task, and any number of them may be inside at once.
    """

    def __init__(self, timeout: float | None = None) -> None:
        if timeout is not None and (not isinstance(timeout, numbers.Real) or math.isnan(timeout)):
            raise InputError(f"timeout must be None or a number of seconds, not {timeout!r}")
        self._deadline = math.inf if timeout is None else time.monotonic() + float(timeout)
        self._flag = bytearray(1)

    def cancel(self) -> None:
        """Stop the calls that are running in this scope, and all later ones. Any thread may call this."""
        self._flag[0] = 1

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called, or the timeout has passed."""
        return bool(self._flag[0]) or time.monotonic() >= self._deadline

    def __enter__(self) -> CancelScope:
        open_scopes.set((self, *open_scopes.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        scopes = list(open_scopes.get())
        if self in scopes:  # it may not be the innermost, or be there at all, if a generator entered it
            scopes.remove(self)
            open_scopes.set(tuple(scopes))


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if a scope that this thread or task is in has been cancelled."""
    for scope in open_scopes.get():
        if scope.cancelled:
            raise CancelledError("the call was cancelled" + ("" if scope._flag[0] else ": its timeout has passed"))


def cancel_flags() -> tuple[tuple[bytearray, ...], float] | None:
    """For native code to poll: bytes that turn nonzero on `cancel`, and the seconds left. None outside any scope."""
    if not (scopes := open_scopes.get()):
        return None
    return tuple([scope._flag for scope in scopes]), min([scope._deadline for scope in scopes]) - time.monotonic()
