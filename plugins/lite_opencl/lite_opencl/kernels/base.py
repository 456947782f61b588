"""What the kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lite_core import Kernel, Place
from lite_core.backend import View
from lite_core.graph import Node, Value
from lite_core.sizes import Dim, equal, select
from lite_core.toolkit.fusion import MOST_OPERANDS, MOST_STEPS, layer_of
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_core.toolkit.strided import dense_strides
from lite_opencl.commands import OpenCLCommands
from lite_opencl.epilogues import Finish, finish_with

if TYPE_CHECKING:
    from lite_opencl.device import OpenCLDevice

FLOAT32 = Place("opencl", "float32")


def refuses_types(node: Node) -> str | None:
    """What plain OpenCL 1.2 cannot compute."""
    chain = getattr(node.param, "chain", None) or layer_of(node)[2]
    dtypes = [*(value.dtype for value in (*node.inputs, *node.outputs)), *(chain.register_dtypes if chain else ())]
    if np.dtype(np.float64) in dtypes:
        return "does not compute in float64"
    if node.op.startswith(("reduce_", "arg_", "cumsum")) and np.dtype(np.float16) in dtypes:
        return "does not reduce float16"
    if chain and (len(chain.inputs) > MOST_OPERANDS or len(chain.steps) > MOST_STEPS):
        return f"takes chains of up to {MOST_OPERANDS} inputs and {MOST_STEPS} steps"
    return None


def broadcasting_strides(view: View) -> list[Dim]:
    """Zero along each axis that turns out to be of length one. This leaves no guard."""
    return [select(equal(size, 1), 0, step) for size, step in zip(view.shape, dense_strides(view.shape))]


class OpenCLKernel(Kernel):
    device: OpenCLDevice


class OpenCLLayer(LayerKernel):
    device: OpenCLDevice

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return refuses_types(node)

    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, finish: Finish) -> None:
        raise NotImplementedError

    def record_layer(
        self, commands: OpenCLCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        if finish := finish_with(epilogue, out.shape, may_generate=not commands.tuning.is_cpu):
            self.launch(commands, inputs, out, finish)
        elif epilogue:
            plain = commands.scratch(out.shape)
            self.record_layer(commands, inputs, plain, None)
            commands.broadcast_chain(epilogue.chain, [plain, *epilogue.operands], out)


class Packed:
    """Weights in the order that a kernel reads them, with zeros that pad the last axes to multiples of 4.

    Constants are packed once. Others are packed by a copy on each call, so `arrange` may only make views.
    """

    def __init__(
        self,
        weight: Value,
        device: OpenCLDevice,
        arrange: Callable[[np.ndarray], np.ndarray] = np.asarray,
        padded_axes: int = 1,
    ) -> None:
        shape: Any = weight.shape
        arranged = arrange(np.empty(shape, np.uint8) if weight.constant is None else weight.constant)
        self._shape, self._strides = arranged.shape, arranged.strides
        first_padded = arranged.ndim - padded_axes
        self._padded = [size + -size % 4 * (axis >= first_padded) for axis, size in enumerate(arranged.shape)]
        self._constant = None
        if weight.is_constant:
            packed = np.zeros(self._padded, np.float32)
            packed[tuple(map(slice, arranged.shape))] = arranged
            self._constant = View.of_memory(device.upload(packed), weight.type.with_shape(self._padded))

    def view(self, commands: OpenCLCommands, weight: View) -> View:
        if self._constant is not None:
            return self._constant
        packed = commands.scratch(self._padded)
        if packed.shape != self._shape:
            commands.fill_with_zeros(packed)
        commands.strided_copy(self._shape, weight, self._strides, packed, dense_strides(self._padded))
        return packed
