"""The tiles of tiled_convolution.cl, and the rule that picks one from the sizes."""

from __future__ import annotations

import attrs

from lite_core.sizes import Dim, ceil_div, less
from lite_opencl.tuning import Tuning

MOST_LOCAL_BYTES = 32 << 10


@attrs.frozen
class Tile:
    """The macros of tiled_convolution.cl, which explains them."""

    rows: int
    down: int
    across: int
    slices: int
    k_tile: int
    unroll: int

    @property
    def macros(self) -> dict[str, int]:
        return {name.upper(): value for name, value in attrs.asdict(self).items()}

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return 4 * self.across

    @property
    def group(self) -> int:
        return self.slices * self.down * self.across


# The best three of some forty, timed on 33 layers on an H200.
_LARGE = Tile(rows=8, down=16, across=8, slices=1, k_tile=32, unroll=1)
_SMALL = Tile(rows=4, down=8, across=8, slices=4, k_tile=64, unroll=4)
_TINY = Tile(rows=4, down=4, across=4, slices=16, k_tile=128, unroll=2)
TILES = (_SMALL, _LARGE, _TINY)


def choose_tiles(
    tuning: Tuning, rows: Dim, columns: int, total_k: int, groups: int, is_aligned: bool
) -> list[tuple[Tile, Dim]]:
    """Each tile that some shape may need, with a condition that is 1 for those shapes and 0 for the others.

    The largest tile that gives the compute units enough work is chosen. Layers whose channels are not aligned are rare,
    so only one tile is built for them.
    """

    def count(tile: Tile) -> Dim:
        return ceil_div(rows, tile.height) * ceil_div(columns, tile.width) * groups

    if not is_aligned:
        return [(_SMALL, 1)]
    is_large = less(tuning.units, count(_LARGE))
    is_tiny = less(count(_SMALL), 2 * tuning.units // 3) if total_k >= _TINY.k_tile else 0
    return [(_LARGE, is_large), (_SMALL, 1 - is_large - is_tiny), (_TINY, is_tiny)]
