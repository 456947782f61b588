"""Warnings, and ONNX Runtime's log severities, which apply to what Lite logs under "lite_core"."""

from __future__ import annotations

import itertools
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lite_core import raise_if_from_signal
from lite_onnx.ort import errors

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
_WARNING = 2
logger = logging.getLogger("lite_core")

Callback = Callable[[int, str, str, str, str], object]
"""Takes the severity, category, logger's name, place in the code, and message."""


class _Output(logging.Handler):
    """Joins Lite's logger only while a program asks for more than warnings, or for a callback."""

    callback: Callback | None = None
    _level_before = logging.NOTSET

    def emit(self, record: logging.LogRecord) -> None:
        severity = sum(record.levelno >= level for level in _LEVELS[1:])
        try:
            if self.callback:
                self.callback(severity, "lite", record.name, f"{record.filename}:{record.lineno}", record.getMessage())
            else:
                print(f"[{'VIWEF'[severity]}:lite] {record.getMessage()}", file=sys.stderr)
        except Exception as error:
            raise_if_from_signal(error)
            self.handleError(record)

    def show(self, severity: int) -> None:
        if severity not in range(len(_LEVELS)):
            raise errors.misuse(f"a log severity is from 0 (verbose) to 4 (fatal), not {severity!r}")
        self.acquire()
        try:
            if self in logger.handlers:
                logger.removeHandler(self)
                logger.setLevel(self._level_before)
            if severity < _WARNING or self.callback:
                self._level_before = logger.level
                self.setLevel(_LEVELS[severity])
                logger.setLevel(min(logger.getEffectiveLevel(), self.level))
                logger.addHandler(self)
        finally:
            self.release()


_output = _Output()
_default = _WARNING


def default_severity() -> int:
    return _default


def set_default_logger_severity(level: int) -> None:
    """0 and 1 print Lite's log on stderr, from the levels DEBUG and INFO."""
    global _default
    _output.show(level)
    _default = level


def set_default_logger_callback(callback: Callback | None, severity: int = _WARNING) -> None:
    if callback is not None and not callable(callback):
        raise errors.misuse(f"a logger's callback must be callable or None, not {callback!r}", TypeError, RuntimeError)
    _output.callback = callback
    set_default_logger_severity(severity if callback else _default)


def set_default_logger_verbosity(level: int, /) -> None:
    """Lite's log has no levels below DEBUG."""


@contextmanager
def at_severity(severity: int) -> Iterator[None]:
    """A session's own severity, while it is made. -1 leaves the default."""
    if severity != -1:
        _output.show(severity)
    try:
        yield
    finally:
        if severity != -1:
            _output.show(_default)


def warn(message: str) -> None:
    """The warning points at the program's own line."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda module: module.startswith("lite_onnx."), modules)
    warnings.warn(message, stacklevel=1 + len(list(ours)))
