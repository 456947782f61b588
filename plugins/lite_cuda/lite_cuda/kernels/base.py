"""What the kernels share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lite_core import Kernel, Place
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, same
from lite_core.toolkit.fusion import is_named
from lite_core.toolkit.layers import Epilogue
from lite_cuda.arguments import Arguments, CompileTime, Divisor
from lite_cuda.chains import Operand, chain_code
from lite_cuda.device import CudaDevice
from lite_cuda.source import Constants, Identifier, is_half

_OFFSETS = {"channel": "at.channel", "full": "at.element", "sample": "at.sample_channel(a)", "scalar": "0"}
_OFFSETS["computed"] = ""


class FloatKernel(Kernel, place=Place("cuda")):
    """Reads and writes float32, float16 or bfloat16, in any mixture, and sums in float32."""

    device: CudaDevice

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        dtype = node.inputs[0].dtype
        return None if dtype == np.float32 or is_half(dtype) else "takes float16 or float32"

    @classmethod
    def precision_of(cls, node: Node, device: CudaDevice) -> str:
        return precision_label(node, "float32")

    def constant(self, array: ArrayLike | None, dtype: DTypeLike = np.float32) -> View:
        return View.of_constant(np.ascontiguousarray(array, dtype), self.device)


class ProductKernel(FloatKernel):
    """Multiplies matrices, on the tensor cores at every precision but float32."""

    @classmethod
    def precision_of(cls, node: Node, device: CudaDevice) -> str:
        return precision_label(node, cls.math_mode(node, device).lower(), cls.takes_float32_kernel(node, device))

    @classmethod
    def takes_float32_kernel(cls, node: Node, device: CudaDevice) -> Dim:
        """1 for the shapes whose kernel multiplies in float32, whatever `math_mode` is."""
        return 0

    @classmethod
    def math_mode(cls, node: Node, device: CudaDevice) -> str:
        """One of `Arithmetic` in intrinsics.cuh."""
        if is_half(element := element_type(node)):
            return element.name.upper()
        return "TF32" if cls.may_use_tf32(node, device) and not is_named(node, device.keep_float32) else "FLOAT32"

    @classmethod
    def may_use_tf32(cls, node: Node, device: CudaDevice) -> bool:
        return device.precision == "tf32"

    def arithmetic(self) -> Constants:
        """The constants that panels.cuh needs."""
        return {"ARITHMETIC": Identifier(self.math_mode(self.node, self.device)), "Element": element_type(self.node)}


def element_type(node: Node) -> np.dtype:
    """The type that a product's operands are multiplied in: a 16-bit one if the node reads or writes that."""
    return next(filter(is_half, (node.inputs[0].dtype, node.outputs[0].dtype)), np.dtype(np.float32))


def precision_label(node: Node, arithmetic: str, is_float32: Dim = 0) -> str:
    """For a node that is computed in `arithmetic`, except at the shapes for which `is_float32` is 1."""
    if arithmetic != "float32" and not same(is_float32, 1):
        return arithmetic if same(is_float32, 0) else f"{arithmetic} or float32"
    return f"float32 on {element.name} tensors" if is_half(element := element_type(node)) else "float32"


def epilogue_code(epilogue: Epilogue | None, out: View, channels: Dim) -> tuple[str, Arguments]:
    """The generated code and the arguments that epilogue.cuh needs."""
    # The fusion pass attaches only operands that have a kind.
    pairs = list(zip(epilogue.operands, filter(None, epilogue.kinds), strict=True)) if epilogue else []
    operands = [Operand(view, _OFFSETS[kind], kind != "scalar") for view, kind in pairs]
    code, pointers = chain_code(epilogue.chain if epilogue else None, operands, out, takes_value=True)
    sample_size = math.prod(out.shape[1:]) if any(kind == "sample" for _, kind in pairs) else 1
    return code, {"out": out, "out_channels": CompileTime(channels), "sample_size": Divisor(sample_size), **pointers}


def window_constants(window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Constants:
    fields = {"WINDOW": window, "STRIDE": strides, "DILATION": dilations}
    return {f"{name}_{axis}": value for name, pair in fields.items() for axis, value in zip("YX", pair)}
