"""How channel_squeeze.cu and upsample_concat.cu divide an image's channels and pixels among blocks."""

from __future__ import annotations

import math

import attrs

from lite_core.sizes import Dim, ceil_div, maximum, minimum

THREADS = 256
_MOST_VECTORS = 8
_MOST_PARTIAL_SUMS = 96
_PIXELS_PER_THREAD = 4


@attrs.frozen
class ChannelPartition:
    """The channels as `count` partitions, each of `vectors` vectors of `vector` channels."""

    channels: int
    vector: int
    count: int
    vectors: int

    @classmethod
    def across(cls, channels: int, widest: int = 8) -> ChannelPartition:
        vector = math.gcd(channels, widest)
        count = -(-channels // (vector * _MOST_VECTORS))
        return cls(channels, vector, count, -(-channels // (vector * count)))

    @property
    def constants(self) -> dict[str, int]:
        return {"CHANNELS": self.channels, "VECTOR": self.vector, "VECTORS": self.vectors}

    def splits_for_mean(self, pixels: Dim) -> Dim:
        """How many blocks share a partition's pixels for an average.

        Each writes a partial sum that every block of the next kernel reads, so there must be few.
        """
        return self._splits(pixels, max(_MOST_PARTIAL_SUMS // self.count, 1))

    def splits_for_output(self, batch: Dim, pixels: Dim, multiprocessors: int) -> Dim:
        return self._splits(pixels, ceil_div(3 * multiprocessors, maximum(batch, 1) * self.count))

    def _splits(self, pixels: Dim, most: Dim) -> Dim:
        return maximum(minimum(ceil_div(pixels, THREADS // self.vectors * _PIXELS_PER_THREAD), most), 1)


def count_terms(pixels: Dim, channels: int) -> Dim:
    """How many partial sums `channel_squeeze` writes for each sample: one for each of its blocks."""
    partition = ChannelPartition.across(channels)
    return partition.splits_for_mean(pixels) * partition.count
