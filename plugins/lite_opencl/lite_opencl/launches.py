"""One recorded launch of a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_opencl.templates import FieldValue, Variant

Argument: TypeAlias = "View | FieldValue"
Arguments: TypeAlias = dict[str, Argument]


@attrs.define(eq=False)
class Launch:
    node: Node
    variant: Variant
    grid: tuple[Dim, Dim, Dim]
    """Nothing is launched for a shape where one of these is zero."""
    counts_groups: bool
    """Whether the grid's first axis is in work-groups rather than items."""
    group: int
    """The preferred work-group size. The driver may allow less."""
    arguments: Arguments = attrs.Factory(dict)
    least_group: int = 1
    fallback: Callable[[], Launch] | None = None
    """Makes an equivalent launch, for a driver that allows this kernel fewer than `least_group` work-items."""

    def set(self, **fields: Argument) -> None:
        """Set fields of the kernel's `Arguments` struct, with a view for each buffer. Fields never set are zero."""
        self.arguments.update(fields)

    def needs_group(self, least: int, *, otherwise: Callable[[], Launch]) -> None:
        self.least_group, self.fallback = least, otherwise
