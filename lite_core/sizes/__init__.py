"""Sizes that may be open: integers that record their arithmetic, so one plan serves many shapes."""

from lite_core.sizes.algebra import (
    Dim,
    Size,
    as_float,
    broadcast,
    ceil_div,
    equal,
    less,
    maximum,
    minimum,
    round_up,
    same,
    select,
    symbol,
)
from lite_core.sizes.checks import broadcast_shapes, data_dependent, require, require_equal, static

__all__ = [
    "Dim",
    "Size",
    "as_float",
    "broadcast",
    "broadcast_shapes",
    "ceil_div",
    "data_dependent",
    "equal",
    "less",
    "maximum",
    "minimum",
    "require",
    "require_equal",
    "round_up",
    "same",
    "select",
    "static",
    "symbol",
]
