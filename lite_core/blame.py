"""Turning an exception from a plugin's code into a `PluginError` that names the plugin."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lite_core.errors import LiteError, PluginError
from lite_core.signals import raise_if_from_signal

_OPEN_SIZE_ADVICE = "An open size is not an int: do arithmetic on it, and leave its value to each call"


def blame(error: Exception, plugin: str, action: str) -> None:
    """Raise a `PluginError` whose cause is `error`. Return if `error` is meant for the user, to be raised as it is.

    Code that runs on every call uses this in an `except` clause, which costs nothing. The rest uses `blaming`.
    """
    raise_if_from_signal(error)
    if isinstance(error, PluginError):
        if 'plugin "' not in str(error):  # or it has been traced to a plugin already
            raise PluginError(f'plugin "{plugin}": {action} failed: {error}') from error
    elif not isinstance(error, LiteError | MemoryError):
        advice = f". {_OPEN_SIZE_ADVICE}" if isinstance(error, TypeError) and "'Size'" in str(error) else ""
        raise PluginError(f'plugin "{plugin}": {action} failed: {error!r}{advice}') from error


@contextmanager
def blaming(plugin: str, action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame(error, plugin, action)
        raise
