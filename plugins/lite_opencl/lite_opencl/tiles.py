"""Which tile of convolution.cl serves which size of product."""

from __future__ import annotations

import attrs

from lite_core.sizes import Dim, ceil_div, less, maximum, minimum
from lite_opencl.tuning import Tuning, power_of_two

_LARGEST_TEAM = 16
_LEAST_SHARE = 16


@attrs.frozen
class Tile:
    """What one item keeps in registers: `rows` by 4 * `vectors` results."""

    rows: int
    vectors: int
    unroll: int
    splits: bool = False
    most_lanes: int = 8
    group: int = 128

    def lanes(self, columns: int) -> tuple[int, int]:
        """How many neighbouring items lie along the columns, and how many such blocks cover them."""
        across = -(-columns // (4 * self.vectors))
        blocks = -(-across // self.most_lanes)
        return -(-across // blocks), blocks


@attrs.frozen
class Choice:
    tile: Tile
    team: Dim = 1
    when: Dim = 1


_ON_CPU = Tile(4, 2, 1, most_lanes=1)
_PLAIN = Tile(4, 1, 2)
_LARGE = Tile(8, 1, 2)
_SHARED = Tile(4, 1, 2, splits=True)


def choose_tiles(tuning: Tuning, rows: Dim, columns: int, depth: int, *, is_common: bool) -> list[Choice]:
    """For `rows` by `columns` sums of `depth` terms. Only common kinds of layer are worth building several for."""
    if tuning.is_cpu or not is_common:
        return [Choice(_ON_CPU if tuning.is_cpu else _PLAIN)]
    items = ceil_div(rows, _SHARED.rows) * -(-columns // 4)
    is_large = less(2 * tuning.items, items)
    team = power_of_two(minimum(tuning.items // maximum(items, 1), depth // _LEAST_SHARE), _LARGEST_TEAM)
    return [Choice(_LARGE, when=is_large), Choice(_SHARED, team, when=1 - is_large)]
