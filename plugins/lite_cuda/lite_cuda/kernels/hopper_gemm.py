"""Launching hopper_gemm.cu: which products it takes, and what is compiled into it for each."""

from __future__ import annotations

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, round_up, select, static
from lite_cuda.arguments import Arguments, Derived, Divisor, ImageMapOf, NullMap, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.device import Chip, TensorMap
from lite_cuda.kernels.aligned_rows import AlignedCopier
from lite_cuda.kernels.hopper_tiles import (
    GROUP_ROWS,
    HEIGHTS,
    MAX_STAGES,
    ROW_BYTES,
    WIDTHS,
    Tiler,
    Tiling,
    useful_widths,
)
from lite_cuda.kernels.tiles import HOPPER
from lite_cuda.kernels.windows import Windows
from lite_cuda.launches import Variant, exceeds, widest_vector
from lite_cuda.source import HALF_TYPES, Constants, Identifier, is_half

_WARP_ROWS = 16
_THREADS = 128 * (len(HEIGHTS) + 1)  # the consumer warp groups, and one for the producers
_HEADER_BYTES = 25 << 10  # `Header` in hopper_ring.cuh
_ALIGNMENT = 8  # of N, since TMA moves rows that are aligned to 16 bytes
_SHALLOW_PANELS = 4
_SPLIT_WIDTHS = 64, 96, 128  # which leave registers for a second set of sums
_WIDEST_SHARING_TAPS = 96  # with more columns, too few stages of three taps fit in shared memory
_SHARED_CONSTANTS = ["HAS_BIAS", "HAS_CONSTANT_WEIGHTS"]
_SHARED_CONSTANTS += ["IS_POINTWISE", "WINDOW_Y", "WINDOW_X", "DILATION_Y", "DILATION_X"]

# Work is results times panels, for each multiprocessor. A block takes a whole multiprocessor, so it cannot overlap
# with the kernels before and after it. gemm.cu is slower at gathering windows than at reading rows.
_MIN_WORK, _MIN_WORK_WITH_WINDOWS = 1 << 16, 1 << 15
# With few results, gemm.cu wins however deep the product is, since it splits K among its warps.
_MOST_PANELS_COUNTED, _MIN_ROWS = 48, 32
# A split product also copies its weights, and its tiles take six times as long.
_MIN_SPLIT_WORK, _MIN_SPLIT_RESULTS, _MIN_SPLIT_ROWS = 3 << 13, 1 << 12, 256


@attrs.frozen(eq=False)
class DenseProduct:
    """The rows of x, or its windows, and then any shortcut's pixels, times a layer's weights."""

    x: View
    windows: Windows | None
    shortcut: Windows | None
    stored: View
    """The constant that holds the weights. Whatever its layout, the tensor maps start there."""
    residual: View | None
    """A tensor of floats as large as the result, which the epilogue reads."""
    has_operands: bool
    """Whether the epilogue reads any tensor."""
    out: View
    rows: Dim
    taps: int
    channels: int
    columns: int
    element: np.dtype
    arithmetic: str

    @property
    def is_split(self) -> bool:
        """Whether both factors are float32, which the tensor cores take as sums of bfloat16."""
        return self.arithmetic == "FLOAT32"

    @property
    def is_copied(self) -> bool:
        """Whether TMA cannot read x as it is."""
        return self.is_split or self.x.dtype != self.element or self.channels * self.element.itemsize % 16 > 0

    @property
    def factor(self) -> np.dtype:
        return HALF_TYPES["bfloat16"] if self.is_split else self.element

    @property
    def factor_arithmetic(self) -> str:
        return "BFLOAT16" if self.is_split else self.arithmetic

    @property
    def parts(self) -> int:
        return 3 if self.is_split else 1

    @property
    def panel(self) -> int:
        return ROW_BYTES // self.factor.itemsize

    @property
    def pitch(self) -> int:
        """Of the rows that TMA reads."""
        return self.parts * static(round_up(self.channels, self.panel)) if self.is_copied else self.channels

    @property
    def shortcut_channels(self) -> int:
        return static(self.shortcut.image.shape[3]) if self.shortcut else 0

    @property
    def panels(self) -> int:
        return self.taps * -(-self.channels // self.panel) + -(-self.shortcut_channels // self.panel)

    @property
    def cluster_blocks(self) -> int:
        return 2 if self.columns > 192 else 1

    @property
    def widths(self) -> tuple[int, ...]:
        """Of tiles. A shallow product's time goes into storing its results, which is quickest in whole boxes."""
        is_shallow = self.panels <= _SHALLOW_PANELS and self.columns % 64 == 0
        widths = _SPLIT_WIDTHS if self.is_split else (64, 128) if is_shallow else WIDTHS
        return useful_widths(-(-self.columns // self.cluster_blocks), widths)

    @property
    def shared_taps(self) -> int:
        """How many neighbouring taps read the same pixels in shared memory. Narrow layers are bound by those loads."""
        if self.windows is None or self.shortcut or self.columns > _WIDEST_SHARING_TAPS:
            return 1
        width, layer = self.windows.window[1], self.windows.layer
        return width if width <= 3 and layer.strides[1] == 1 and layer.dilations[1] <= 4 else 1


def takes(product: DenseProduct, chip: Chip) -> bool:
    """Whether the kernel suits the product, given enough rows."""
    return (
        chip.capability == HOPPER
        and chip.multiprocessors >= 2
        and not (product.is_split and product.windows)
        and not (product.is_copied and product.shortcut)
        and (is_half(product.out.dtype) or product.out.dtype == np.float32)
        and product.shortcut_channels % _ALIGNMENT == 0
        and (product.columns % _ALIGNMENT == 0 or not product.has_operands)
        and all(windows.suit_tma for windows in (product.windows, product.shortcut) if windows)
        and _pays(product)
    )


def _pays(product: DenseProduct) -> bool:
    is_mostly_padding = 3 * product.channels < 2 * round_up(product.channels, product.panel)
    if product.columns % _ALIGNMENT and product.panels < _SHALLOW_PANELS:  # its time would go into plain stores
        return False
    if product.is_copied and product.columns * product.taps < least_uses_of_copy(product):
        return False
    return product.columns >= WIDTHS[0] and not (is_mostly_padding and (product.taps > 1 or product.panels == 1))


def least_uses_of_copy(product: DenseProduct) -> int:
    """How many columns and taps must read each element for a copy of x to pay. Odd rows slow gemm.cu most."""
    if product.is_split or product.x.dtype != product.element:
        return 256
    return 512 // product.element.itemsize * widest_vector([product.channels], 4)


def launch(commands: CudaCommands, product: DenseProduct, weights: View, only_if: Dim = 1) -> tuple[Variant, Arguments]:
    """The variant that goes before those of gemm.cu, and the arguments that it needs beyond theirs.

    Any copies that it needs are recorded.
    """
    chip, x, windows, rows, reach = commands.device.chip, product.x, product.windows, product.rows, 0
    when = only_if * exceeds(rows, row_threshold(product, chip))
    clusters = chip.multiprocessors // product.cluster_blocks
    if product.is_copied:
        copier = AlignedCopier(commands, product.factor, product.parts, product.pitch // product.parts, when)
        weights = copier.weights(weights) if product.is_split else weights
        x = copier.rows(x, windows.image.shape if windows else (rows, product.channels))
        windows = windows and attrs.evolve(windows, image=x)
    if windows and product.shared_taps > 1:  # see REACH in hopper_tiles.cuh
        reach = (product.shared_taps - 1) * windows.layer.dilations[1]
        windows = attrs.evolve(windows, counts=(windows.counts[0], windows.counts[1] + reach))
        rows = windows.image.shape[0] * windows.counts[0] * windows.counts[1]
    stage = product.shared_taps, static(round_up(reach, 8)), chip.shared_bytes - _HEADER_BYTES
    tiler, rows = (
        Tiler(product.columns, product.widths, clusters, product.cluster_blocks, *stage),
        select(when, rows, 0),
    )

    def image_map(own: Windows | None) -> ImageMapOf | NullMap:
        return ImageMapOf(own.image, product.arithmetic, own.bounds, rows, tiler.pixels) if own else NullMap()

    arguments: Arguments = {
        "map_base": product.stored,
        "dense_x": x,
        "weights_by_tap": weights,
        "residual": product.residual or NullPointer(),
        "image_map": image_map(windows),
        "shortcut_map": image_map(product.shortcut),
        "line_rows": Divisor(windows.counts[1] if windows and reach else 1),
        "tiling": Derived(rows, tiler, Tiling._fields),
        "dense_columns": product.columns,
        "dense_channels": product.pitch,
        "shortcut_channels": product.shortcut_channels,
        "steps": product.panels // product.shared_taps,
    }
    for prefix, own in (("", windows), ("shortcut_", product.shortcut)):
        arguments |= zip((f"{prefix}stride_y", f"{prefix}stride_x"), own.layer.strides if own else (1, 1))
    blocks, constants, maps = clusters * product.cluster_blocks, _constants(product), _tensor_maps(product)
    if product.is_split:
        constants["HAS_CONSTANT_WEIGHTS"] = False
    variant = Variant(blocks, _THREADS, constants, chip.shared_bytes, when, kernel="hopper_gemm", tensor_maps=maps)
    return attrs.evolve(variant, shared_constants=_SHARED_CONSTANTS, effort=sum(product.widths)), arguments


def _constants(product: DenseProduct) -> Constants:
    return {
        "ARITHMETIC": Identifier(product.factor_arithmetic),
        "Element": product.factor,
        "PARTS": product.parts,
        "CLUSTER_BLOCKS": product.cluster_blocks,
        "GROUP_ROWS": GROUP_ROWS,
        "MAX_TILE_ROWS": HEIGHTS[-1],
        "MIN_TILE_COLUMNS": product.widths[0],
        "MAX_TILE_COLUMNS": static(round_up(product.widths[-1], 32)),
        "WIDTHS": sum(1 << width // 16 for width in product.widths),
        "MAX_STAGES": MAX_STAGES,
        "HEADER_BYTES": _HEADER_BYTES,
        "HAS_SHORTCUT": product.shortcut is not None,
        "HAS_ALIGNED_RESULT": product.columns % _ALIGNMENT == 0,
        "SHARED_TAPS": product.shared_taps,
        "VECTOR": 2,
        "HAS_RESIDUAL": product.residual is not None,
        "Residual": product.residual.dtype if product.residual else np.dtype(np.float32),
        "Result": product.out.dtype,
    }


def row_threshold(product: DenseProduct, chip: Chip) -> float:
    if product.is_split:
        results = max(_MIN_SPLIT_WORK / product.panels, _MIN_SPLIT_RESULTS)
        return max(results * chip.multiprocessors / product.columns, _MIN_SPLIT_ROWS)
    work_in_row = product.columns * min(product.panels, _MOST_PANELS_COUNTED)
    work = _MIN_WORK_WITH_WINDOWS if product.windows or product.shortcut else _MIN_WORK
    return max(work * chip.multiprocessors / work_in_row, _MIN_ROWS)


def _tensor_maps(product: DenseProduct) -> tuple[TensorMap, ...]:
    """`TensorMaps` in hopper_tiles.cuh. The size of a box is part of its map, so each size of tile has one."""
    base, factor = product.stored.memory.address + static(product.stored.offset), product.factor_arithmetic
    residual, result = (view.dtype.name.upper() for view in (product.residual or product.out, product.out))
    pitch = static(round_up(product.columns, _ALIGNMENT))  # which differs only if the maps are not used
    return (
        *(TensorMap(base, factor, product.pitch, height // product.cluster_blocks) for height in HEIGHTS),
        *(TensorMap(base, residual, pitch, height) for height in HEIGHTS),
        *(TensorMap(base, factor, product.panel, width) for width in product.widths),
        TensorMap(base, result, pitch, _WARP_ROWS),
    )
