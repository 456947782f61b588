"""A layer's quantised weights on the GPU, as quantised.cuh reads them."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.graph import Value
from lite_core.ops import BlockFormat
from lite_core.sizes import static
from lite_cuda.arguments import Arguments, CompileTime, NullPointer
from lite_cuda.kernels.gemm import GemmKernel, in_panels
from lite_cuda.source import Constants

SMALLEST_PIECE, STRIP_WIDTH = 16, 16


@attrs.frozen(eq=False)
class Layout:
    piece: int
    """How many weights a piece has."""
    pieces: int
    """How many pieces a column has."""
    scale_type: np.dtype
    zero_type: np.dtype
    is_whole: bool
    stage_bytes: int
    """The size of `Stage` in quantised_gemv.cu."""
    exact_types: tuple[str, ...]
    """The 16-bit types that `centred_pair` can widen them to."""

    @classmethod
    def of(cls, inputs: Sequence[Value], packing: BlockFormat, depth: int) -> Layout:
        """For a layer with these inputs."""
        weight, scale, zero_point = inputs[1:4]
        is_long = packing.bits < 8 and (packing.blocks(depth) == 1 or packing.block_size % 32 == 0)
        piece, scale_type = 32 if is_long else SMALLEST_PIECE, _scale_type(scale.constant)
        zero_type = zero_point.dtype if zero_point.dtype in (np.int8, np.uint8) else np.dtype(np.float32)
        is_whole = not packing.codebook and zero_point.dtype == weight.dtype
        stage_bytes = 4 * STRIP_WIDTH * (piece * packing.bits // 8 + scale_type.itemsize + zero_type.itemsize)
        exact_types = _exact_types(packing.bits, zero_point) if is_whole else ()
        return cls(piece, -(-depth // piece), scale_type, zero_type, is_whole, stage_bytes, exact_types)


@attrs.frozen(eq=False)
class QuantisedWeights:
    packed: View
    layout: Layout
    constants: Constants
    arguments: Arguments


def upload(kernel: GemmKernel, packing: BlockFormat, shape: Sequence[int]) -> QuantisedWeights:
    """The weights of the kernel's layer, whose values are [group, column, tap, channel]."""
    weight, scale, zero_point = kernel.layer_inputs[1:4]
    groups, columns, taps, channels = shape
    blocks, layout = packing.blocks(taps * channels), Layout.of(kernel.layer_inputs, packing, taps * channels)
    piece, pieces, zero_type = layout.piece, layout.pieces, layout.zero_type
    row_bytes = static(weight.type.size) // (groups * columns)
    in_bytes = groups, columns, taps, row_bytes // taps
    panels = in_bytes, (columns * row_bytes, row_bytes, 1, taps), piece * packing.bits // 8
    packed = kernel.laid_out(weight, weight.dtype, panels, lambda x: _in_strips(in_panels(*panels, x).swapaxes(1, 2)))

    def table(value: Value, dtype: np.dtype) -> View:
        by_block = groups, columns, blocks, 1
        return kernel.laid_out(value, dtype, by_block, lambda x: _in_strips(np.resize(x, by_block)))

    scales, common = table(scale, layout.scale_type), _common_integer(zero_point.constant)
    constants: Constants = {
        "BITS": packing.bits,
        "IS_SIGNED": weight.dtype == np.int8,
        "IS_WHOLE": layout.is_whole,
        "PIECE": piece,
        "STRIP_WIDTH": STRIP_WIDTH,
        "PIECES_PER_BLOCK": pieces if blocks == 1 else packing.block_size // piece,
        "HAS_CODEBOOK": bool(packing.codebook),
        "HAS_ZERO_POINTS": common is None,
        "ZERO_POINT": common or 0,
        "Scale": scales.dtype,
        "ZeroPoint": zero_type,
    }
    arguments: Arguments = {
        "packed": packed,
        "pieces": CompileTime(pieces),
        "stored_pieces": CompileTime(packed.shape[2]),  # a file's rows may end in padding
        "scales": scales,
        "zero_points": table(zero_point, zero_type) if common is None else NullPointer(zero_type),
        "blocks": CompileTime(blocks),
        "codebook": kernel.constant(packing.codebook) if packing.codebook else NullPointer(),
    }
    return QuantisedWeights(packed, layout, constants, arguments)


def _in_strips(array: np.ndarray) -> np.ndarray:
    """[group, column, position, element] as [group, strip, position, column, element], padded with zeros."""
    groups, columns, *rest = array.shape
    padded = np.pad(array, [(0, 0), (0, -columns % STRIP_WIDTH), (0, 0), (0, 0)])
    return padded.reshape(groups, -1, STRIP_WIDTH, *rest).swapaxes(2, 3)


def _exact_types(bits: int, zero_point: Value) -> tuple[str, ...]:
    if bits == 2:
        return ()
    return ("float16", "bfloat16") if bits == 4 and zero_point.constant.max() < 128 else ("float16",)


def _scale_type(scales: np.ndarray) -> np.dtype:
    """A float16 model's scales take no more room than in its file."""
    with np.errstate(over="ignore"):
        return np.dtype(np.float16 if np.array_equal(scales.astype(np.float16), scales) else np.float32)


def _common_integer(zero_points: np.ndarray) -> int | None:
    first = zero_points.flat[0]
    return int(first) if first in range(-128, 256) and (zero_points == first).all() else None
