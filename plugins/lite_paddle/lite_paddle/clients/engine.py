"""What runs a model behind the handles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import attrs
import numpy as np

import lite_core as lite
from lite_core.graph import Signature
from lite_paddle.clients import errors


class Content(NamedTuple):
    """What a handle holds."""

    array: np.ndarray
    lod: list[list[int]]


class Engine(Protocol):
    inputs: Sequence[Signature]
    outputs: Sequence[Signature]

    def run(self, feeds: Sequence[Content]) -> list[Content]: ...

    def clone(self) -> Engine:
        """The same weights, for another thread."""


class LiteEngine:
    def __init__(self, predictor: lite.Predictor) -> None:
        self.context = predictor.context
        self.inputs: Sequence[Signature] = predictor.inputs
        self.outputs: Sequence[Signature] = predictor.outputs
        self._predictor = predictor
        self._gives_float16 = False

    def use_float16_at(self, *, inputs: bool, outputs: bool) -> None:
        """Declare the model's float32 inputs or outputs as float16."""
        self.inputs = [_as_float16(port) if inputs else port for port in self.inputs]
        self.outputs = [_as_float16(port) if outputs else port for port in self.outputs]
        self._gives_float16 = outputs

    def run(self, feeds: Sequence[Content]) -> list[Content]:
        with errors.as_both():
            tensors = self._predictor.run_tensors(*(lite.Tensor.from_numpy(x, lod) if lod else x for x, lod in feeds))
            results = [Content(tensor.numpy(copy=False), tensor.lod) for tensor in tensors]
        if self._gives_float16:
            return [Content(x.astype(np.float16) if x.dtype == np.float32 else x, lod) for x, lod in results]
        return results

    def clone(self) -> LiteEngine:
        return self


def _as_float16(port: Signature) -> Signature:
    return attrs.evolve(port, dtype=np.dtype(np.float16)) if port.dtype == np.float32 else port
