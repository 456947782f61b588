"""Running sums."""

from __future__ import annotations

import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, same, select
from lite_core.toolkit.gpu.portable.launches import THREADS, PortableEngines, PortableLaunch, as_unsigned

_HELD = 8  # as in scan.c
_COALESCED = 32
_ROUNDS_WORTH_A_CUT = 4


def record_scan(commands: PortableEngines, x: View, out: View, when: Dim = 1) -> None:
    """Running sums along the middle axis of x[outer, n, inner]. A few long lines are cut into parts."""
    outer, n, inner = x.shape
    lines, is_contiguous = outer * inner, same(inner, 1)
    if x.dtype.kind == "i":  # overflow is defined only without a sign
        x, out = as_unsigned(x), as_unsigned(out)
    is_16_bits = x.dtype.kind != "u" and x.dtype.itemsize == 2

    wanted = ceil_div(n, _HELD)
    if not is_contiguous:  # a group then needs several lines for its loads to coalesce
        wanted = minimum(wanted, ceil_div(THREADS, maximum(minimum(inner, _COALESCED), 1)))
    team = 1 + sum(less(1 << i, wanted) * (1 << i) for i in range(THREADS.bit_length() - 1))
    blocks = ceil_div(lines, THREADS // team)
    rounds = ceil_div(n, _HELD * (THREADS if is_contiguous else team))
    most_parts = select(less(_ROUNDS_WORTH_A_CUT, rounds), minimum(rounds, 4 * commands.units // maximum(blocks, 1)), 1)
    part_length = maximum(ceil_div(rounds, maximum(most_parts, 1)), 1) * _HELD * team
    is_cut = less(1, most_parts)
    parts = select(is_cut, ceil_div(n, part_length), 1)

    totals = commands.scratch([lines * parts * is_cut], np.float32 if is_16_bits else x.dtype)
    numbers = {"lines": lines, "n": n, "team": team, "part_length": select(is_cut, part_length, n)}
    for writes_totals in (1, 0):
        commands.launch_portable(
            PortableLaunch(
                "scan",
                blocks * parts,
                {"x": x},
                {"out": out, "totals": totals},
                numbers | {"writes_totals": writes_totals},
                {"inner": inner, "parts": parts},
                {"IS_CONTIGUOUS": is_contiguous, "IS_16_BITS": is_16_bits, "MOST_THREADS": THREADS},
                when=when * is_cut if writes_totals else when,
            )
        )
