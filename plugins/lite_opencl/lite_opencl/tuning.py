"""How work is divided among work-items. The rules are expressions of the sizes, so they need no guards."""

from __future__ import annotations

import attrs

from lite_core.sizes import Dim, ceil_div, less, maximum, minimum

LARGEST_GROUP = 256
SMALL_GROUP = 128
MOST_VECTORS = 8
_ITEMS_PER_UNIT = 512
_COALESCED = 32


@attrs.frozen
class Tuning:
    units: int
    is_cpu: bool
    """A CPU device gets a few general kernels, since its compiler is slow and the `cpu` target is faster anyway."""
    tiles_in_local_memory: bool
    local_bytes: int

    @property
    def items(self) -> int:
        """How many work-items keep the device busy."""
        return self.units * (8 if self.is_cpu else _ITEMS_PER_UNIT)

    def team(self, jobs: Dim, length: Dim, *, adjacent: Dim = 1, least_share: int = 4) -> Dim:
        """How many work-items share each of `jobs` reductions of `length` elements.

        If the elements are `adjacent` in memory, the team is made large enough for its loads to coalesce.
        """
        wanted = maximum(self.items // maximum(jobs, 1), adjacent * _COALESCED)
        return power_of_two(minimum(wanted, ceil_div(length, least_share)), LARGEST_GROUP)


def power_of_two(size: Dim, most: int) -> Dim:
    """The largest power of two that exceeds neither `size` nor `most`, and at least 1."""
    return 1 + sum(less((2 << i) - 1, size) * (1 << i) for i in range(most.bit_length() - 1))


def partition_channels(channels: int) -> tuple[int, int]:
    """Split the channels into partitions. Returns the vectors of four channels in each, and the partition count."""
    vectors = max(-(-channels // 4), 1)
    partitions = -(-vectors // MOST_VECTORS)
    return -(-vectors // partitions), partitions
