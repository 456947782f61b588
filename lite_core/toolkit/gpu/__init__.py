"""What GPU backends share: their passes, the ops that those make, portable kernels, and chains as C.

Only these names are public.
"""

from lite_core.toolkit.gpu.attention_step import AttentionStep, Rows
from lite_core.toolkit.gpu.blend import Part, SqueezeParam, UpsampleConcatParam
from lite_core.toolkit.gpu.c_printer import Dialect, extremes
from lite_core.toolkit.gpu.half import store_as_half
from lite_core.toolkit.gpu.half_range import keeps_magnitude, overflows
from lite_core.toolkit.gpu.late_sizes import LateSizes
from lite_core.toolkit.gpu.operands import (
    always_divides,
    as_dense_matrices,
    attention_out_strides,
    broadcasting_strides,
    constant_factor,
    is_pointwise,
)
from lite_core.toolkit.gpu.order import bring_independent_nodes_together, producer_behind_views
from lite_core.toolkit.gpu.passes import minimise_launches
from lite_core.toolkit.gpu.planar import PlanarConvParam
from lite_core.toolkit.gpu.portable import portable_kernels
from lite_core.toolkit.gpu.portable.launches import PortableEngines, PortableLaunch, as_unsigned, portable_source
from lite_core.toolkit.gpu.portable.scanning import record_scan
from lite_core.toolkit.gpu.portable.transposing import tiled_transpose
from lite_core.toolkit.gpu.product_step import ProductStep
from lite_core.toolkit.gpu.takes import StridedTakeParam

__all__ = [
    "AttentionStep",
    "Dialect",
    "LateSizes",
    "Part",
    "PlanarConvParam",
    "PortableEngines",
    "PortableLaunch",
    "ProductStep",
    "Rows",
    "SqueezeParam",
    "StridedTakeParam",
    "UpsampleConcatParam",
    "always_divides",
    "as_dense_matrices",
    "as_unsigned",
    "attention_out_strides",
    "bring_independent_nodes_together",
    "broadcasting_strides",
    "constant_factor",
    "extremes",
    "is_pointwise",
    "keeps_magnitude",
    "minimise_launches",
    "overflows",
    "portable_kernels",
    "portable_source",
    "producer_behind_views",
    "record_scan",
    "store_as_half",
    "tiled_transpose",
]
