"""Made-up inputs, for when only the time or the shapes matter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lite_core._limits import limits
from lite_core.backend.tensor import Tensor
from lite_core.errors import InputError
from lite_core.graph import Signature

Shapes = Mapping[str, Sequence[int]]

_OPEN_SIZE = 64


def full_shapes(inputs: Sequence[Signature], shapes: Shapes | None = None) -> dict[str, tuple[int, ...]]:
    """A shape for each input. An open axis that is not given is 1 if it is a batch, else 64."""
    given = {name: tuple(shape) for name, shape in (shapes or {}).items()}
    if unknown := given.keys() - {port.name for port in inputs}:
        raise InputError(f'"{min(unknown)}" is not one of the model\'s inputs: {", ".join(p.name for p in inputs)}')
    if unranked := [port.name for port in inputs if not port.has_rank and port.name not in given]:
        raise InputError(f'input "{unranked[0]}" declares no shape, so it must be given one')
    named = {axis: size for port in inputs for axis, size in zip(port.shape, given.get(port.name, ()))}

    def guess(port: Signature, position: int, axis: int | str) -> int:
        is_batch = position == 0 and not port.lod_level
        return axis if isinstance(axis, int) else named.setdefault(axis, 1 if is_batch else _OPEN_SIZE)

    return {p.name: given.get(p.name) or tuple(guess(p, *axis) for axis in enumerate(p.shape)) for p in inputs}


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
