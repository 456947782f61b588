"""Top-k and sorting.

Each line is cut into parts. One group finds a part's best elements by radix select, and sorts them into a run. Further
launches merge the runs. Elements are ordered by their value and then their position, so no two are equal, and the
result does not depend on how the line was cut.
"""

from __future__ import annotations

import math

import numpy as np

from lite_core.backend import Kernel, View
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, select
from lite_core.toolkit.gpu.portable.launches import PortableEngines, PortableLaunch, as_unsigned, groups_for
from lite_core.types import Place

_TILE_BYTES = 16 << 10
_WAYS = 8  # how many runs one launch merges into one
_MOST_SELECTING_PARTS = _WAYS**3
_LONGEST_LINE = 1 << 31


class TopK(Kernel, op="top_k", place=Place("any")):
    """Radix select, a bitonic sort of what is left, and merges if a line is shared among groups."""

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
) -> None:
    """Write the int64 positions of the first `k` elements along the middle axis of x[outer, n, inner].

    NaN is the largest. With `least`, `x` is float32 and there are no `values`. What is not at least that then comes
    last, with a negative position.
    """
    outer, n, inner = x.shape
    lines, key_bytes = outer * inner, max(x.dtype.itemsize, 4)
    tile = min(_TILE_BYTES, 1 << (commands.shared_bytes // 2).bit_length() - 1) // (2 * key_bytes)
    busy = minimum(ceil_div(2 * commands.units, maximum(lines, 1)), _MOST_SELECTING_PARTS)
    wanted = select(less(tile, k), ceil_div(n, tile), minimum(n // maximum(4 * k, 2 * tile), busy))
    part_length = maximum(ceil_div(n, maximum(wanted, 1)), 1)
    parts, kept = maximum(ceil_div(n, part_length), 1), minimum(k, part_length)
    pitch, is_cut = parts * kept, less(1, parts)
    runs = [commands.scratch([lines * pitch * 2 * used], f"u{key_bytes}") for used in (is_cut, less(_WAYS, parts))]

    macros = {"KEY_BYTES": key_bytes}
    numbers = {"n": n, "k": k, "part_length": part_length, "kept": kept, "has_values": int(values is not None)}
    reads = {"x": as_unsigned(x)}
    results = {"positions": positions, "values": as_unsigned(values or commands.scratch([0], x.dtype))}
    together = select(less(tile // 8, n), 1, tile // 4 // maximum(n, 1))  # short lines share a group
    exponent_bits = np.finfo(x.dtype).nexp if x.dtype.kind == "f" else 0
    order = {"is_signed": int(x.dtype.kind == "i"), "exponent_bits": exponent_bits, "largest": int(largest)}
    bound = {"has_least": int(least is not None), "least": least or 0.0}
    commands.launch_portable(
        PortableLaunch(
            "sort_runs",
            ceil_div(lines * parts, together),
            reads,
            {"runs": runs[0], **results},
            {**numbers, **order, **bound, "count": lines * parts, "together": together},
            {"inner": inner, "parts": parts},
            macros | {"TILE": tile},
            threads=512,
        )
    )
    span, most_parts = 1, _MOST_SELECTING_PARTS if isinstance(k, int) and k <= tile else _LONGEST_LINE // tile
    while span < most_parts:
        commands.launch_portable(
            PortableLaunch(
                "merge_runs",
                groups_for(lines * pitch),
                {**reads, "runs": runs[0]},
                {"merged": runs[1], **results},
                numbers | {"count": lines * pitch, "parts": parts, "span": span},
                {"inner": inner, "pitch": pitch},
                macros | {"WAYS": _WAYS},
                when=less(span, parts),
            )
        )
        span, runs = span * _WAYS, runs[::-1]
