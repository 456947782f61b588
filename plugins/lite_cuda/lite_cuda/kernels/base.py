"""What the kernels share."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lite_core import Kernel, Place
from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim
from lite_core.toolkit.layers import Epilogue
from lite_cuda.arguments import Arguments, CompileTime, Divisor
from lite_cuda.chains import Operand, chain_code
from lite_cuda.device import CudaDevice
from lite_cuda.half import is_named
from lite_cuda.source import Constants, Identifier

_OFFSETS = {"channel": "at.channel", "full": "at.element", "sample": "at.sample_channel(a)", "scalar": "0"}


class FloatKernel(Kernel, place=Place("cuda")):
    """Reads and writes float32 or float16, in any mixture, and sums in float32."""

    device: CudaDevice

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None if node.inputs[0].dtype in (np.float16, np.float32) else "takes float16 or float32"

    def constant(self, array: ArrayLike | None, dtype: DTypeLike = np.float32) -> View:
        return View.of_constant(np.ascontiguousarray(array, dtype), self.device)

    def element_type(self) -> np.dtype:
        """The type that a product's operands are multiplied in: float16 if the node reads or writes that."""
        is_half = np.float16 in (self.node.inputs[0].dtype, self.node.output.dtype)
        return np.dtype(np.float16 if is_half else np.float32)

    def math_mode(self) -> str:
        """One of `Arithmetic` in common.cuh. All but FLOAT32 use the tensor cores."""
        if self.element_type() == np.float16:
            return "FLOAT16"
        return "TF32" if self.may_use_tf32() and not is_named(self.node, self.device.keep_float32) else "FLOAT32"

    def arithmetic(self) -> Constants:
        """The constants that panels.cuh needs."""
        return {"ARITHMETIC": Identifier(self.math_mode()), "Element": self.element_type()}

    def may_use_tf32(self) -> bool:
        return self.device.precision == "tf32"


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
