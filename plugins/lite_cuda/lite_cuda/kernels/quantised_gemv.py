"""The variants of quantised_gemv.cu, which multiplies a few rows by quantised weights."""

from __future__ import annotations

from collections.abc import Iterator

from lite_core.sizes import less
from lite_cuda.device import Chip
from lite_cuda.kernels.few_rows import FewRows
from lite_cuda.kernels.quantised_weights import STRIP_WIDTH, Layout
from lite_cuda.launches import Variant
from lite_cuda.source import Constants

_ROWS, _FLOAT32_ROWS = (1, 4), (1, 4, 8)  # with more, the GEMM is as quick
_MOST_WARPS, _FEWEST_WARPS, _RESIDENT_BLOCKS, _MOST_STAGES = 16, 4, 2, 2  # the best of those timed on an H200


def variants(product: FewRows, weights: Layout, chip: Chip) -> Iterator[Variant]:
    """One for each number of rows that fits in shared memory. The sizes are those of `Shared`."""
    strips, matrices = -(-product.columns // STRIP_WIDTH), product.matrices
    warps = min(_MOST_WARPS, max(-(-weights.pieces // 4), _FEWEST_WARPS))
    blocks, piece_bytes = min(strips, _RESIDENT_BLOCKS * chip.multiprocessors), weights.piece * product.dtype.itemsize
    stages = min(matrices * -(-strips // blocks) * -(-weights.pieces // (4 * warps)), _MOST_STAGES)
    constants: Constants = {**product.constants, "USES_MMA": product.dtype.name in weights.exact_types}
    for rows in _FLOAT32_ROWS if product.arithmetic == "FLOAT32" else _ROWS:
        fixed = rows * (weights.pieces * (piece_bytes + 16) + 4 * matrices * warps * STRIP_WIDTH) + piece_bytes
        if (shared_bytes := fixed + stages * warps * weights.stage_bytes) <= chip.shared_bytes:
            own = {**constants, "ROWS": rows, "STAGES": stages, "SHARED_BYTES": shared_bytes}
            when = less(product.rows, rows + 1)
            yield Variant(blocks, 32 * warps, own, shared_bytes, when, _RESIDENT_BLOCKS, kernel="quantised_gemv")
