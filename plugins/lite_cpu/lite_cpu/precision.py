"""Which products multiply bfloat16. That follows from a layer's fixed sizes alone, so it is the same on every call."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import attrs

from lite_core import TargetError
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_core.toolkit.fusion import is_named
from lite_cpu.processor import Processor
from lite_cpu.system import vendor

PRECISIONS = ("float32", "bfloat16", "tf32")
"""Each at the index of how many bfloat16 parts a factor has in it."""

_LANES = 16
_TILE_WORDS = 16
_LEAST_GAIN = {(False, 1): 1.1, (True, 1): 1.5, (True, 2): 2.6}
"""The estimated speed-up at which a layer begins to gain when it is timed, by whether it is on AMX and by its parts."""
_LEAST_REUSE = {1: 8, 2: 24}
"""The same for a product of two run-time operands, in multiplications for each element that it reads or writes."""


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
        multiple = min(2 * _TILE_WORDS, 1 << (channels - 1).bit_length()) if self.on_amx else 2
        return channels + -channels % multiple

    def speeds_up_layer(self, channels: int, columns: int, window: Sequence[int], allows_winograd: bool) -> bool:
        """Compares rough cycles for one pixel of one group."""
        taps, vectors, words = math.prod(window), math.ceil(columns / _LANES), self.padded_channels(channels) // 2
        float_cycles = taps * channels * columns / (2 * _LANES)
        if allows_winograd:  # wide weights are transformed on every call
            float_cycles /= 2.4 if channels * columns <= 128 * 128 else 1.6
        if self.on_amx:
            steps = math.prod(window[:-1]) * math.ceil(math.prod(window[-1:]) * words / _TILE_WORDS)
            products = steps * (1.25 if self.parts == 1 else 3.25)
        else:
            products = taps * words / 2
        cycles = vectors * (products + 2) + self.parts**2 * math.ceil(words / _LANES)
        return float_cycles > _LEAST_GAIN[self.on_amx, self.parts] * cycles

    def precision_of_product(self, node: Node, rows: Dim, depth: Dim, columns: Dim) -> str:
        """For two run-time operands, both of which are rounded on each call. An open size is taken to be large."""
        elements_per_product = sum(1 / max(size, 1) for size in (rows, depth, columns) if isinstance(size, int))
        gains = self.allows(node) and elements_per_product * _LEAST_REUSE[self.parts] <= 1
        return PRECISIONS[self.parts if gains else 0]


def _why_no_faster(parts: int, processor: Processor) -> str | None:
    if "amx_bf16" in processor.description and "avx512_bf16" in processor.description:
        return "the system does not let this process use AMX"
    if parts > 1:
        return "without AMX, it would be slower than float32"
    if not processor.has("avx512_bf16"):
        return "it needs AMX or AVX-512 bfloat16"
    return None if vendor() == "AuthenticAMD" else "without AMX, only AMD's cores multiply it faster than float32"
