"""Errors that name the op and the kernel that an exception came from."""

from __future__ import annotations

from lite_core.errors import LimitError, LiteError, PluginError
from lite_core.graph import Node
from lite_core.signals import raise_if_from_signal


def kernel_error(error: Exception, node: Node) -> LiteError:
    """What to raise in place of an exception from the node's kernel."""
    raise_if_from_signal(error)
    if isinstance(error, LiteError):
        return type(error)(f"{node.label}: {error}")
    if isinstance(error, MemoryError):
        return LimitError(f"{node.label}: out of memory")
    return PluginError(f"{node.label}: kernel {getattr(node.kernel, '__name__', '')} failed: {error!r}")
