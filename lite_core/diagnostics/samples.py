"""Made-up inputs, for when only the time or the shapes matter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lite_core._limits import limits
from lite_core.backend.tensor import Tensor
from lite_core.graph import Signature
from lite_core.runtime.feeds import full_shapes

Shapes = Mapping[str, Sequence[int]]


def random_inputs(inputs: Sequence[Signature], shapes: Shapes | None = None, seed: int = 0) -> dict[str, Tensor]:
    """Floats from a normal distribution, and ones for the rest, since those are often indices or masks."""
    rng = np.random.default_rng(seed)
    tensors = {}
    for port, shape in zip(inputs, full_shapes(inputs, shapes).values()):
        limits.check_elements(int(np.prod(shape, dtype=object)), shape)
        array = rng.standard_normal(shape, np.float32) if port.dtype.kind == "f" else np.ones(shape, port.dtype)
        lod = [[0, 1]] * (port.lod_level - 1) + [[0, *shape[:1]]] if port.lod_level else []
        tensors[port.name] = Tensor.from_numpy(np.asarray(array, port.dtype), lod)
    return tensors
