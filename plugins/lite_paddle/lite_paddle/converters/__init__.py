"""Converters from Paddle's operators to the core's ops, one module for each family."""

from lite_paddle.converters import (  # noqa: F401 (importing them fills the table)
    activations,
    arithmetic,
    arrays,
    control,
    creation,
    detection,
    fourier,
    indexed_pooling,
    indexing,
    norms,
    products,
    quantisation,
    recurrent,
    reductions,
    resizing,
    sampling,
    search,
    sequences,
    shapes,
    slicing,
    windows,
)
from lite_paddle.converters.table import CONVERTERS

__all__ = ["CONVERTERS"]
