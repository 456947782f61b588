"""Laying weights out for the kernels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lite_core.backend import Device, View, packed_weight
from lite_core.graph import Value
from lite_core.sizes import static
from lite_core.toolkit.strided import dense_strides
from lite_opencl.commands import OpenCLCommands


class PackedWeight:
    """Weights in the order that a kernel reads them, with zeros that pad the last axes to multiples of 4.

    Constants are packed once. Others are packed by a copy on each call, so `arrange` may only make views.
    """

    def __init__(
        self,
        weight: Value,
        device: Device,
        arrange: Callable[[np.ndarray], np.ndarray] = np.asarray,
        padded_axes: int = 1,
    ) -> None:
        arranged = arrange(np.empty([*map(static, weight.shape)], np.uint8))
        self._shape, self._strides = arranged.shape, arranged.strides
        first_padded = arranged.ndim - padded_axes
        self._padded = [size + -size % 4 * (axis >= first_padded) for axis, size in enumerate(arranged.shape)]

        def pack(array: np.ndarray) -> np.ndarray:
            packed = np.zeros(self._padded, array.dtype)
            packed[tuple(map(slice, self._shape))] = arrange(array)
            return packed

        layout = self._shape, self._strides, padded_axes
        self._constant = packed_weight(weight, device, layout, pack) if weight.is_constant else None

    def view(self, commands: OpenCLCommands, weight: View) -> View:
        if self._constant is not None:
            return self._constant
        packed = commands.scratch(self._padded)
        if packed.shape != self._shape:
            commands.fill_with_zeros(packed)
        commands.strided_copy(self._shape, weight, self._strides, packed, dense_strides(self._padded))
        return packed
