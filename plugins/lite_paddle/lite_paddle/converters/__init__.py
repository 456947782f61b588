"""Converters from Paddle's operators to the core's ops, one module for each family."""

from lite_paddle.converters import (  # noqa: F401 (each registers its converters)
    activations,
    anchors,
    arithmetic,
    arrays,
    control,
    creation,
    detection,
    diagonals,
    fourier,
    indexed_pooling,
    indexing,
    losses,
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
from lite_paddle.converters.registry import CONVERTERS as CONVERTERS
