"""One recorded launch of a kernel."""

from __future__ import annotations

from typing import Any

import attrs

from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_opencl.templates import Variant


@attrs.frozen
class Launch:
    node: Node
    variant: Variant
    grid: tuple[Dim, Dim, Dim]
    """Nothing is launched for a shape where one of these is zero."""
    counts_groups: bool
    """Whether the grid's first axis is in work-groups rather than items."""
    group: int
    """The size of work-group that it would like."""
    arguments: dict[str, Any] = attrs.Factory(dict)

    def set(self, **fields: Any) -> None:
        """Give fields of the kernel's struct, with a view for each buffer. Those never given are zero."""
        self.arguments.update(fields)
