"""Errors that name the op, the kernel and the plugin that an exception came from."""

from __future__ import annotations

from typing import NoReturn

from lite_core import plugins
from lite_core.backend import NumpyKernel
from lite_core.backend.kernel import action_of
from lite_core.blame import blame
from lite_core.errors import LimitError, PluginError
from lite_core.graph import Node


def raise_kernel_error(error: Exception, node: Node, method: str | None = None) -> NoReturn:
    """Raise what the user should see in place of an exception from the node's kernel."""
    assert node.kernel is not None
    runs_reference = method is None and getattr(node.kernel, "compute", None) is NumpyKernel.compute
    if runs_reference and (author := plugins.installed().author_of(type(node.param))):
        blame(error, author, f"{type(node.param).__name__}.reference for {node.label}")
    blame(error, node.kernel.plugin_name, action_of(node.kernel, node, method))
    if isinstance(error, MemoryError):
        raise LimitError(f"{node.label}: out of memory") from error
    cause = error.__cause__ if isinstance(error, PluginError) else None
    raise type(error)(f"{node.label}: {error}") from cause or error
