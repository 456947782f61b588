"""The variants of quantised_gemv.cu, which multiplies a few rows by quantised weights."""

from __future__ import annotations

from collections.abc import Iterator

from lite_core.sizes import less, static
from lite_cuda.device import Chip
from lite_cuda.kernels.gemm import Product
from lite_cuda.kernels.quantised_weights import STRIP, QuantisedWeights
from lite_cuda.launches import Variant, vector_width, widest_vector
from lite_cuda.source import Constants

_ROWS, _FLOAT32_ROWS = (1, 4), (1, 4, 8)  # with more, the GEMM is as quick
_MOST_WARPS, _FEWEST_WARPS, _RESIDENT_BLOCKS, _MOST_STAGES = 16, 4, 2, 2  # the best of those timed on an H200


def variants(product: Product, weights: QuantisedWeights, chip: Chip) -> Iterator[Variant]:
    """One for each number of rows that fits in shared memory. The sizes are those of `Shared`."""
    x, strips = product.left.view, -(-static(product.tiling.columns) // STRIP)
    warps = min(_MOST_WARPS, max(-(-weights.pieces // 4), _FEWEST_WARPS))
    blocks, piece_bytes = min(strips, _RESIDENT_BLOCKS * chip.multiprocessors), weights.piece * x.dtype.itemsize
    stages = min(-(-strips // blocks) * -(-weights.pieces // (4 * warps)), _MOST_STAGES)
    constants: Constants = {"Input": x.dtype, "VECTOR": 1, "USES_MMA": x.dtype.name in weights.exact_types}
    constants["ROW_VECTOR"] = widest_vector([product.right.shape[3]], vector_width(x))
    for rows in _FLOAT32_ROWS if product.tiling.arithmetic == "FLOAT32" else _ROWS:
        fixed = rows * (weights.pieces * (piece_bytes + 16) + 4 * warps * STRIP) + piece_bytes
        if (shared_bytes := fixed + stages * warps * weights.stage_bytes) <= chip.shared_bytes:
            own = {**constants, "ROWS": rows, "STAGES": stages, "SHARED_BYTES": shared_bytes}
            when = less(product.left.rows, rows + 1)
            yield Variant(blocks, 32 * warps, own, shared_bytes, when, _RESIDENT_BLOCKS, kernel="quantised_gemv")
