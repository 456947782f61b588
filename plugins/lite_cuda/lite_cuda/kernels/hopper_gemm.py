"""Launching hopper_gemm.cu: which products it takes, and the size of its tiles."""

from __future__ import annotations

from typing import NamedTuple

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, ceil_div, less, maximum, minimum, round_up, select, static
from lite_cuda.arguments import Arguments
from lite_cuda.device import Chip, TensorMap
from lite_cuda.kernels.tiles import HOPPER
from lite_cuda.launches import Variant, exceeds
from lite_cuda.source import Constants, is_half

_CLUSTER_BLOCKS = 2
_WARP_ROWS, _GROUP_ROWS, _ROW_BYTES = 16, 64, 128
_HEIGHTS, _WIDTHS = range(_GROUP_ROWS, 193, _GROUP_ROWS), range(64, 193, 16)
_THREADS = 128 * (len(_HEIGHTS) + 1)  # the consumer warp groups, and one for the producers
_HEADER_BYTES = 34 << 10  # `Header` in hopper_gemm.cu
_MAX_STAGES = 8
_ALIGNMENT = 8  # of K and N, since TMA moves rows that are aligned to 16 bytes
_MIN_WEIGHT_BYTES = 128 << 10  # the tensor maps start at the weights, and CUDA may need this much behind a map's start

# The tensor cores idle during the epilogue, so a shallower product is better off with gemm.cu's many small blocks.
_MIN_PANELS, _MIN_PANELS_WITH_RESIDUAL = 4, 8
# Work is results times panels, for each multiprocessor. A block takes a whole multiprocessor, so it cannot overlap
# with the kernels before and after it. That costs most among convolutions, which load their weights ahead.
_MIN_WORK, _MIN_CONVOLUTION_WORK = 1 << 16, 1 << 18
# With few results, gemm.cu wins however deep the product is, since it splits K among its warps.
_MOST_PANELS_COUNTED, _MIN_ROWS = 48, 32


@attrs.frozen(eq=False)
class DenseProduct:
    """x[rows, depth] times a layer's weights."""

    x: View
    stored: View
    """The constant that holds the weights. Whatever its layout, the tensor maps start there."""
    out: View
    rows: Dim
    depth: int
    columns: int
    element: np.dtype
    arithmetic: str
    has_residual: bool
    """Whether the epilogue reads a tensor as large as the result."""
    is_convolution: bool

    @property
    def panels(self) -> int:
        return -(-self.depth * self.element.itemsize // _ROW_BYTES)


class _Tiling(NamedTuple):
    cost: Dim
    rows: Dim
    columns: Dim


def takes(product: DenseProduct, chip: Chip) -> bool:
    """Whether the kernel suits the product, given enough rows."""
    return (
        chip.capability == HOPPER
        and chip.multiprocessors >= _CLUSTER_BLOCKS
        and product.arithmetic != "FLOAT32"
        and product.x.dtype == product.element
        and (is_half(product.out.dtype) or product.out.dtype == np.float32)
        and product.depth % _ALIGNMENT == product.columns % _ALIGNMENT == 0
        and product.columns >= _CLUSTER_BLOCKS * _WIDTHS[0]
        and product.panels >= (_MIN_PANELS_WITH_RESIDUAL if product.has_residual else _MIN_PANELS)
        and static(product.stored.type.nbytes) >= _MIN_WEIGHT_BYTES
    )


def variant(product: DenseProduct, chip: Chip) -> Variant:
    """The variant that goes before those of gemm.cu."""
    constants: Constants = {
        "CLUSTER_BLOCKS": _CLUSTER_BLOCKS,
        "GROUP_ROWS": _GROUP_ROWS,
        "MAX_TILE_ROWS": _HEIGHTS[-1],
        "MIN_TILE_COLUMNS": _WIDTHS[0],
        "MAX_TILE_COLUMNS": _WIDTHS[-1],
        "COLUMN_STEP": _WIDTHS.step,
        "MAX_STAGES": _MAX_STAGES,
        "HEADER_BYTES": _HEADER_BYTES,
        "VECTOR": 2,
        "Result": product.out.dtype,
    }
    blocks = chip.multiprocessors // _CLUSTER_BLOCKS * _CLUSTER_BLOCKS
    when, maps = exceeds(product.rows, _row_threshold(product, chip)), _tensor_maps(product)
    return Variant(blocks, _THREADS, constants, chip.shared_bytes, when, kernel="hopper_gemm", tensor_maps=maps)


def tile_arguments(product: DenseProduct, chip: Chip) -> Arguments:
    """The arguments that the kernel needs beyond those of gemm.cu."""
    tile = _best_tiling(product.rows, product.columns, chip.multiprocessors // _CLUSTER_BLOCKS)
    stages = (chip.shared_bytes - _HEADER_BYTES) // _ROW_BYTES // (tile.rows + tile.columns)
    return {
        "map_base": product.stored,
        "tile_rows": tile.rows,
        "tile_columns": tile.columns,
        "tiles_down": ceil_div(product.rows, tile.rows),
        "clusters_across": ceil_div(product.columns, _CLUSTER_BLOCKS * tile.columns),
        "stages": minimum(stages, _MAX_STAGES),
    }


def _row_threshold(product: DenseProduct, chip: Chip) -> float:
    work = (_MIN_CONVOLUTION_WORK if product.is_convolution else _MIN_WORK) * chip.multiprocessors
    return max(work / (product.columns * min(product.panels, _MOST_PANELS_COUNTED)), _MIN_ROWS)


def _best_tiling(rows: Dim, columns: int, clusters: int) -> _Tiling:
    best, *others = (_tiling(height, rows, columns, clusters) for height in reversed(_HEIGHTS))
    for other in others:
        is_better = less(other.cost, best.cost)
        best = _Tiling(*(select(is_better, new, old) for new, old in zip(other, best)))
    return best


def _tiling(height: int, rows: Dim, columns: int, clusters: int) -> _Tiling:
    """The narrowest tiles of this height that need no more waves than the widest do, so that the last wave is full."""
    down = maximum(ceil_div(rows, height), 1)
    waves = ceil_div(down * ceil_div(columns, _CLUSTER_BLOCKS * _WIDTHS[-1]), clusters)
    across = waves * clusters // down * _CLUSTER_BLOCKS
    width = maximum(round_up(ceil_div(columns, across), _WIDTHS.step), _WIDTHS[0])
    # A tile's time grows with its products, and with the rows and the weights that it loads. The 64 was measured.
    return _Tiling(waves * (height * width + 64 * (height + width)), height, width)


def _tensor_maps(product: DenseProduct) -> tuple[TensorMap, ...]:
    """`TensorMaps` in hopper_tiles.cuh. The size of a box is part of its map, so each size of tile has one."""
    base, factor = product.stored.memory.address + static(product.stored.offset), product.arithmetic
    return (
        *(TensorMap(base, factor, product.depth, height // _CLUSTER_BLOCKS) for height in _HEIGHTS),
        *(TensorMap(base, factor, _ROW_BYTES // product.element.itemsize, width) for width in _WIDTHS),
        TensorMap(base, product.out.dtype.name.upper(), product.columns, _WARP_ROWS),
    )
