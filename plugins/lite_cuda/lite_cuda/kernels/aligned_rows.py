"""Launching aligned_rows.cu, which copies a product's factors into the form that hopper_gemm.cu reads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.sizes import Dim, static
from lite_cuda.arguments import Arguments, Divisor
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.hopper_tiles import ROW_BYTES
from lite_cuda.launches import per_item, widest_vector
from lite_cuda.source import Constants

_CHUNK_BYTES = 16


@attrs.frozen(eq=False)
class AlignedCopier:
    """Its copies are made, and take room, only for the shapes for which `when` is 1."""

    commands: CudaCommands
    element: np.dtype
    parts: int
    length: int
    """Of each part of a row, in whole panels."""
    when: Dim

    @property
    def _panel(self) -> int:
        return ROW_BYTES // self.element.itemsize

    def rows(self, x: View, shape: Sequence[Dim]) -> View:
        """A dense tensor of this shape, in whose last axis the parts then follow each other."""
        *outer, channels = shape
        rows, pitch = math.prod(outer), self.parts * self.length
        strides = (channels, ROW_BYTES // x.dtype.itemsize), (pitch, self._panel, self.length)
        return self._copy(x, rows, static(channels), *strides).part((*outer, pitch))

    def weights(self, packed: View) -> View:
        """Those of gemm.cu, as [part, panel, column, k]."""
        _, panels, columns, panel = map(static, packed.shape)
        strides = (panel, columns * panel), (self._panel, columns * self._panel, columns * self.length)
        return self._copy(packed, columns, panels * panel, *strides)

    def _copy(self, source: View, rows: Dim, length: int, strides: Sequence[Dim], out_strides: Sequence[int]) -> View:
        out = self.commands.scratch((self.when * rows, self.parts * self.length), self.element)
        chunk = _CHUNK_BYTES // self.element.itemsize
        count = rows * (self.length // chunk)
        constants: Constants = {"Element": self.element, "PARTS": self.parts}
        constants["ACCESS_WIDTH"] = widest_vector([length], min(chunk, _CHUNK_BYTES // source.dtype.itemsize))
        arguments: Arguments = {"source": source, "source_strides": strides, "out": out, "out_strides": out_strides}
        arguments |= {"count": count, "row_chunks": Divisor(self.length // chunk), "length": length}
        self.commands.launch("aligned_rows", [per_item(count)], constants, arguments, only_if=self.when)
        return out
