"""How squeeze.cu and blend.cu share an image among blocks."""

from __future__ import annotations

import math

import attrs

from lite_core.sizes import Dim, ceil_div, maximum, minimum

THREADS = 256
_MOST_LANES = 8
_MOST_TERMS = 96
_PIXELS_PER_THREAD = 4


@attrs.frozen
class Slabs:
    """`count` slabs of `lanes` x `vector` channels."""

    channels: int
    vector: int
    count: int
    lanes: int

    @classmethod
    def across(cls, channels: int, widest: int = 8) -> Slabs:
        vector = math.gcd(channels, widest)
        count = -(-channels // (vector * _MOST_LANES))
        return cls(channels, vector, count, -(-channels // (vector * count)))

    @property
    def constants(self) -> dict[str, int]:
        return {"CHANNELS": self.channels, "VECTOR": self.vector, "LANES": self.lanes}

    def summing_shares(self, pixels: Dim) -> Dim:
        """Into how many shares the pixels go for an average. Each leaves a term that many blocks must read."""
        return self._shares(pixels, max(_MOST_TERMS // self.count, 1))

    def writing_shares(self, batch: Dim, pixels: Dim, multiprocessors: int) -> Dim:
        return self._shares(pixels, ceil_div(3 * multiprocessors, maximum(batch, 1) * self.count))

    def _shares(self, pixels: Dim, most: Dim) -> Dim:
        return maximum(minimum(ceil_div(pixels, THREADS // self.lanes * _PIXELS_PER_THREAD), most), 1)


def count_terms(pixels: Dim, channels: int) -> Dim:
    """One for each block of a squeeze."""
    slabs = Slabs.across(channels)
    return slabs.summing_shares(pixels) * slabs.count
