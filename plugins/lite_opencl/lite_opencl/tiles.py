"""Which tile of tiled_convolution.cl serves which size of product."""

from __future__ import annotations

import attrs

from lite_core.sizes import Dim, ceil_div, less
from lite_opencl.tuning import Tuning

MOST_LOCAL_BYTES = 32 << 10


@attrs.frozen
class Tile:
    """The kernel's macros."""

    rows: int
    vectors: int
    down: int
    across: int
    slices: int
    slab: int

    @property
    def macros(self) -> dict[str, int]:
        return {name.upper(): value for name, value in attrs.asdict(self).items()}

    @property
    def height(self) -> int:
        return self.rows * self.down

    @property
    def width(self) -> int:
        return 4 * self.vectors * self.across

    @property
    def group(self) -> int:
        return self.slices * self.down * self.across


_LARGE = Tile(4, 2, 16, 8, 1, 16)
_SMALL = Tile(4, 1, 8, 8, 4, 64)


def choose_tiles(tuning: Tuning, rows: Dim, columns: int, terms: int, groups: int) -> list[tuple[Tile, Dim]]:
    """Each tile that some shape may need, with 1 for those shapes and 0 for the others."""
    is_large = less(tuning.units, ceil_div(rows, _LARGE.height) * ceil_div(columns, _LARGE.width) * groups)
    return [(_LARGE, is_large), (_SMALL, 1 - is_large)]
