"""How work is divided among items: by rule from the sizes, as expressions, so that no shape leaves a guard."""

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
    """A processor gets few, general kernels: its OpenCL compiler is slow, and `cpu` is the fast way to use it."""
    tiles_in_local_memory: bool

    @property
    def items(self) -> int:
        """How many keep the device busy."""
        return self.units * (8 if self.is_cpu else _ITEMS_PER_UNIT)

    def team(self, jobs: Dim, length: Dim, *, adjacent: Dim = 1, least_share: int = 4) -> Dim:
        """How many items share each of `jobs` sums of `length` terms. Those along `adjacent` terms load together."""
        wanted = maximum(self.items // maximum(jobs, 1), adjacent * _COALESCED)
        return power_of_two(minimum(wanted, ceil_div(length, least_share)), LARGEST_GROUP)


def power_of_two(size: Dim, most: int) -> Dim:
    """The largest that exceeds neither, and at least 1."""
    return 1 + sum(less((2 << i) - 1, size) * (1 << i) for i in range(most.bit_length() - 1))


def partition_channels(channels: int) -> tuple[int, int]:
    """How many neighbouring items take four channels each, and how many such slabs cover them all."""
    vectors = max(-(-channels // 4), 1)
    partitions = -(-vectors // MOST_VECTORS)
    return -(-vectors // partitions), partitions
