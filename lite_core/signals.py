"""Telling an exception that a signal handler raised, such as a timeout, from a failure of the code it interrupted."""

from __future__ import annotations

import inspect
import signal
from types import FrameType


def raise_if_from_signal(error: BaseException) -> None:
    """Call this first where exceptions are caught broadly. It raises a signal handler's exception again, as itself.

    That is `error`, or one that a library has wrapped in `error`.
    """
    callers, frame = set(), error.__traceback__ and error.__traceback__.tb_frame
    while frame and (frame := frame.f_back):
        callers.add(frame)
    link: BaseException | None = error
    while link is not None and (entry := link.__traceback__):
        if entry.tb_frame in callers:  # the application has caught this one, and calls Lite while handling it
            return
        while entry := entry.tb_next:
            if _is_handler(entry.tb_frame):
                raise link from link.__cause__
        link = link.__context__


def _is_handler(frame: FrameType) -> bool:
    """Python passes a handler the frame that it interrupts. One that has deleted its arguments is known by its code."""
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [*map(values.get, names), *(extra if isinstance(extra := values.get(rest or ""), tuple) else ())]
    if frame.f_back is not None and any(argument is frame.f_back for argument in arguments):
        return True
    if all(name in values for name in (*names, rest) if name):
        return False
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
