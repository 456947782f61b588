"""Strided copies that transpose."""

from __future__ import annotations

import math

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, same
from lite_core.toolkit.engines import Dims
from lite_core.toolkit.gpu.portable.launches import PortableLaunch, as_unsigned

_TILE_ELEMENTS = 2048
_SHORTEST_SIDE = 16
_FEWEST_ELEMENTS = 1 << 18  # a smaller copy takes about as long as any launch, in whatever order it reads


def tiled_transpose(shape: Dims, x: View, x_strides: Dims, out: View, out_strides: Dims) -> PortableLaunch | None:
    """A launch for `Engines.copy`, if the copy is large and its two sides are contiguous along different axes."""
    down = next((axis for axis, stride in enumerate(x_strides[:-1]) if same(stride, 1)), None)
    if down is None or x.dtype != out.dtype or not same(out_strides[-1], 1):
        return None
    rows, columns, pitch = shape[down], shape[-1], x_strides[-1]
    has_fixed_side = isinstance(rows, int) or isinstance(columns, int)  # two open ones might both be short
    is_narrow = any(_is_below(size, _SHORTEST_SIDE) for size in (rows, columns, pitch))
    if not has_fixed_side or is_narrow or _is_below(math.prod(shape), _FEWEST_ELEMENTS):
        return None

    tile_rows = 32 if isinstance(rows, int) and -rows % 64 >= 32 else 64
    tile_columns = _TILE_ELEMENTS // tile_rows
    others = list(zip(shape, x_strides, out_strides))[:-1]
    batch, x_steps, out_steps = zip(*(others[:down] + others[down + 1 :] or [(1, 0, 0)]))
    tiles = {"tiles_down": ceil_div(rows, tile_rows), "tiles_across": ceil_div(columns, tile_columns)}
    jobs = math.prod((*batch, *tiles.values()))
    numbers = {"jobs": jobs, "rows": rows, "columns": columns, "x_pitch": pitch, "out_pitch": out_strides[down]}
    return PortableLaunch(
        "transpose",
        jobs,
        {"x": as_unsigned(x)},
        {"out": as_unsigned(out)},
        {**numbers, "x_strides": x_steps, "out_strides": out_steps},
        {**tiles, "shape": batch},
        {"RANK": len(batch), "ROWS": tile_rows, "COLUMNS": tile_columns},
    )


def _is_below(size: Dim, limit: int) -> bool:
    """For every shape."""
    return (size if isinstance(size, int) else size.high) < limit
