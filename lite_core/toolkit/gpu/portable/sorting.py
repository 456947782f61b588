"""Top-k and sorting.

Each line is cut into parts. One group finds a part's best elements by radix select, and sorts them into a run. Further
launches merge the runs. Elements are ordered by their value and then their position, so no two are equal, and the
result does not depend on how the line was cut.

Where very many elements are wanted, a stable radix sort of the whole lines gives the same order sooner.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from lite_core.backend import Kernel, View
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, same, select
from lite_core.toolkit.gpu.portable.launches import THREADS, PortableEngines, PortableLaunch, as_unsigned, groups_for
from lite_core.toolkit.gpu.portable.scanning import record_scan
from lite_core.types import Place

_TILE_BYTES = 16 << 10
_WAYS = 8  # how many runs one launch merges into one
_MOST_SELECTING_PARTS = _WAYS**3
_RADIX = 256  # as in digits.h
_TILES_WORTH_A_PASS = 16  # of a radix sort


class TopK(Kernel, op="top_k", place=Place("any")):
    """Radix select, a bitonic sort of what is left, and merges if a line is shared. Or else a radix sort."""

    def record(self, commands: PortableEngines, x: View, values: View, positions: View) -> None:
        axis = self.param.axis % len(x.shape)
        lines = x.part((math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
        record_sort(commands, lines, self.param.k, positions, values=values, largest=self.param.largest)


def record_sort(
    commands: PortableEngines,
    x: View,
    k: Dim,
    positions: View,
    *,
    largest: bool,
    values: View | None = None,
    least: float | None = None,
    below: Dim | None = None,
) -> None:
    """Write the int64 positions of the first `k` elements along the middle axis of x[outer, n, inner].

    NaN is the largest. With `least`, `x` is float32 and there are no `values`. What is not at least that then comes
    last, with a negative position. With `below`, `x` has integers from 0 to below that.
    """
    (outer, n, inner), itemsize = x.shape, x.dtype.itemsize
    key_bytes = max(itemsize, 4)
    tile = min(_TILE_BYTES, 1 << (commands.shared_bytes // 2).bit_length() - 1) // (2 * key_bytes)
    exponent_bits = np.finfo(x.dtype).nexp if x.dtype.kind == "f" else 0
    numbers = {"n": n, "k": k, "has_values": int(values is not None), "largest": int(largest)}
    numbers |= {"is_signed": int(x.dtype.kind == "i"), "exponent_bits": exponent_bits}
    results = {"positions": positions, "values": as_unsigned(values or commands.scratch([0], x.dtype))}
    bound = {"has_least": int(least is not None), "least": least or 0.0}
    sort = _Sort(commands, x, k, key_bytes, tile, results, {**numbers, **bound})

    differs = [1 if below is None or byte == 0 else less(_RADIX**byte, below) for byte in range(itemsize)]
    by_radix = less(tile, k) * less(_TILES_WORTH_A_PASS * tile * sum(differs), outer * n * inner)
    if not same(by_radix, 1):
        sort.record_merges(1 - by_radix)
    if not same(by_radix, 0):
        sort.record_passes([by_radix * is_needed for is_needed in differs])


@attrs.frozen(eq=False)
class _Sort:
    commands: PortableEngines
    x: View
    k: Dim
    key_bytes: int
    tile: int
    """How many entries a group can sort in shared memory."""
    results: Mapping[str, View]
    numbers: Mapping[str, Dim | float]
    """Those of entries.h."""

    def record_merges(self, when: Dim) -> None:
        (outer, n, inner), k, tile = self.x.shape, self.k, self.tile
        lines = outer * inner
        busy = minimum(ceil_div(2 * self.commands.units, maximum(lines, 1)), _MOST_SELECTING_PARTS)
        wanted = select(less(tile, k), ceil_div(n, tile), minimum(n // maximum(4 * k, 2 * tile), busy))
        part_length = maximum(ceil_div(n, maximum(wanted, 1)), 1)
        parts, kept = maximum(ceil_div(n, part_length), 1), minimum(k, part_length)
        pitch, count = parts * kept, when * lines * parts
        runs = [self._entries(lines * pitch * when * less(most, parts)) for most in (1, _WAYS)]
        together = select(less(tile // 8, n), 1, tile // 4 // maximum(n, 1))  # short lines share a group
        numbers = {"part_length": part_length, "kept": kept}
        own = numbers | {"count": count, "together": together}
        groups, writes = ceil_div(count, together), {"runs": runs[0]}
        self._launch(PortableLaunch("sort_runs", groups, {}, writes, own, {"parts": parts}, {"TILE": tile}, 512))
        span = 1
        while span < _MOST_SELECTING_PARTS:
            self._launch(
                PortableLaunch(
                    "merge_runs",
                    groups_for(lines * pitch),
                    {"runs": runs[0]},
                    {"merged": runs[1]},
                    numbers | {"count": lines * pitch, "parts": parts, "span": span},
                    {"pitch": pitch},
                    {"WAYS": _WAYS},
                    when=when * less(span, parts),
                )
            )
            span, runs = span * _WAYS, runs[::-1]

    def record_passes(self, whens: Sequence[Dim]) -> None:
        """A pass for each byte of an element, from the lowest, for as long as its `when` is 1."""
        outer, n, inner = self.x.shape
        lines = outer * inner
        busy = ceil_div(4 * self.commands.units, maximum(lines, 1))
        part_length = maximum(ceil_div(n, busy * THREADS), 2) * THREADS
        parts = minimum(maximum(ceil_div(n, part_length), 1), 4 * self.commands.units)
        runs = [self._entries(lines * n * whens[0]) for _ in range(2)]
        tallies, sums = (self.commands.scratch((lines * _RADIX * whens[0], parts, 1), np.int32) for _ in range(2))
        for byte, (when, goes_on) in enumerate(zip(whens, [*whens[1:], 0])):
            numbers = {"jobs": lines * parts, "part_length": part_length, "is_first": int(byte == 0)}
            numbers |= {"is_last": 1 - goes_on, "shift": 8 * (self.key_bytes - len(whens) + byte)}
            reads, writes = {"runs": runs[0]}, {"tallies": tallies}
            count = PortableLaunch("count_digits", lines * parts, reads, writes, numbers, {"parts": parts}, when=when)
            self._launch(count)
            record_scan(self.commands, tallies, sums, when)
            reads, writes, macros = reads | {"sums": sums}, {"moved": runs[1]}, {"MOST_THREADS": THREADS}
            self._launch(attrs.evolve(count, name="move_by_digit", reads=reads, writes=writes, macros=macros))
            runs.reverse()

    def _entries(self, count: Dim) -> View:
        return self.commands.scratch([2 * count], f"u{self.key_bytes}")

    def _launch(self, launch: PortableLaunch) -> None:
        """With the arguments of entries.h added."""
        self.commands.launch_portable(
            attrs.evolve(
                launch,
                reads={"x": as_unsigned(self.x), **launch.reads},
                writes={**launch.writes, **self.results},
                numbers={**self.numbers, **launch.numbers},
                divisors={"inner": self.x.shape[2], **launch.divisors},
                macros={"KEY_BYTES": self.key_bytes, **launch.macros},
            )
        )
