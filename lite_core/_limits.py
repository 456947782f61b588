"""Bounds that turn a hostile or mistaken model into a quick refusal."""

from collections.abc import Sequence

import attrs

from lite_core.errors import LimitError

_MOST_ELEMENTS = 2**31 - 1


@attrs.define
class Limits:
    """Set above real use. Assign to the fields of `lite_core.limits` to change them."""

    nesting: int = 64
    """Depth of branches and loops within each other."""
    nodes: int = 200_000
    """Ops in one graph, after lowering."""
    elements: int = _MOST_ELEMENTS
    """Elements in one tensor. Kernels index with 32 bits, so this one can only be lowered."""
    memory: int = 64 * 2**30
    """Bytes in one allocation: a tensor, or the arena that holds a run's intermediates."""
    loop_steps: int = 100_000
    """Steps of one loop beyond the longest axis of the call's inputs and its own operands."""

    def most_elements(self, itemsize: int) -> int:
        """The size of the largest tensor that passes both checks."""
        return min(self.elements, _MOST_ELEMENTS, self.memory // itemsize)

    def check_elements(self, count: int, shape: Sequence[int]) -> None:
        most = min(self.elements, _MOST_ELEMENTS)
        if count > most:
            raise LimitError(f"a tensor of shape {list(shape)} has more than {most:,} elements (limits.elements)")

    def check_memory(self, nbytes: int) -> None:
        if nbytes > self.memory:
            raise LimitError(f"{nbytes:,} bytes are needed at once, above the {self.memory:,} of limits.memory")


limits = Limits()
