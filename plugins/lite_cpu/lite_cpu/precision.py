"""Which products multiply bfloat16. That follows from a layer's fixed sizes alone, so it is the same on every call."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import attrs

from lite_core import TargetError
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, round_up
from lite_core.toolkit.fusion import is_named
from lite_cpu.processor import Processor, vendor

PRECISIONS = ("float32", "bfloat16", "tf32")
"""Each at the index of how many bfloat16 parts a factor has in it."""

_LANES = 16
_TILE_WORDS = 16
_WINOGRAD_GAIN = 2.4
_LEAST_GAIN = {(False, 1): 1.1, (True, 1): 1.5, (True, 2): 2.6}


@attrs.frozen
class Rounding:
    """How a device rounds the factors of products."""

    parts: int = 0
    """0 leaves them float32. 1 rounds each to a bfloat16, and 2 splits each into a high and a low one."""
    on_amx: bool = False
    keep_float32: Collection[str] = ()

    @classmethod
    def of(cls, precision: str, processor: Processor, keep_float32: Collection[str]) -> Rounding:
        if not (parts := PRECISIONS.index(precision)):
            return cls()
        on_amx = processor.has("avx512_bf16") and processor.has("amx_bf16")
        if not on_amx and (reason := _why_no_faster(parts, processor)):
            raise TargetError(
                f'cpu has no {precision} precision with {processor.description}: {reason}. Use "float32".'
            )
        return cls(parts, on_amx, keep_float32)

    def allows(self, node: Node) -> bool:
        return bool(self.parts) and not is_named(node, self.keep_float32)

    def padded_channels(self, channels: int) -> int:
        """A tile's rows load fastest from whole cache lines. A pixel of up to four channels may be read from planes."""
        if channels <= 4:
            return 4
        if not self.on_amx:
            return round_up(channels, 2)
        return round_up(channels, min(2 * _TILE_WORDS, 1 << (channels - 1).bit_length()))

    def speeds_up_layer(self, channels: int, columns: int, window: Sequence[int], allows_winograd: bool) -> bool:
        """Compares rough cycles for one pixel of one group."""
        taps, vectors, words = math.prod(window), ceil_div(columns, _LANES), self.padded_channels(channels) // 2
        in_floats = taps * channels * columns / (2 * _LANES) / (_WINOGRAD_GAIN if allows_winograd else 1)
        if self.on_amx:
            steps = math.prod(window[:-1]) * ceil_div(math.prod(window[-1:]) * words, _TILE_WORDS)
            products = steps * (1.25 if self.parts == 1 else 3.25)
        else:
            products = taps * words / 2
        rounded = vectors * (products + 2) + self.parts**2 * ceil_div(words, _LANES)
        return in_floats > _LEAST_GAIN[self.on_amx, self.parts] * rounded

    def precision_of_product(self, node: Node, rows: Dim, depth: Dim, columns: Dim) -> str:
        """For two run-time operands, both of which are rounded on each call. An open size is taken to be large."""
        is_thin = any(isinstance(size, int) and size < self._least_size for size in (rows, depth, columns))
        return PRECISIONS[self.parts if self.allows(node) and not is_thin else 0]

    @property
    def _least_size(self) -> int:
        return 12 if self.on_amx and self.parts == 1 else 32


def _why_no_faster(parts: int, processor: Processor) -> str | None:
    if "amx_bf16" in processor.description and "avx512_bf16" in processor.description:
        return "the system does not let this process use AMX"
    if parts > 1:
        return "without AMX, it would be slower than float32"
    if not processor.has("avx512_bf16"):
        return "it needs AMX or AVX-512 bfloat16"
    return None if vendor() == "AuthenticAMD" else "without AMX, only AMD's cores multiply it faster than float32"
