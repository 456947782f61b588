"""Layer norm, RMS norm and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div, static
from lite_core.toolkit.kernels import Softmax
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_cuda.arguments import CompileTime, Divisor
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel, epilogue_code
from lite_cuda.launches import Variant, widest_vector

_LONGEST_ROW = 8192
_HELD = 16  # about how many values each thread keeps in registers


class LayerNorm(LayerKernel, FloatKernel, op=("layer_norm", "rms_norm", "fused_layer_norm", "fused_rms_norm")):
    """Reads each row once, into registers."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        length = node.inputs[0].shape[-1]
        if not isinstance(length, int) or not 0 < length <= _LONGEST_ROW:
            return f"takes rows of a fixed length, up to {_LONGEST_ROW}"
        return super().refuses(node)

    def prepare(self) -> None:
        length = self.layer_inputs[0].shape[-1]
        self._defaults = [self.constant(np.ones(length)), self.constant(np.zeros(length))]

    def record_layer(
        self, commands: CudaCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        x, scale, bias = *inputs, *self._defaults[len(inputs) - 1 :]
        length = static(x.shape[-1])
        lines, vector = math.prod(x.shape[:-1]), widest_vector([length], 4)
        line_threads = min(max(1 << (-(-length // _HELD) - 1).bit_length(), 8), 512)
        threads = max(line_threads, 64) if line_threads >= 32 else 128
        constants = {
            "LINE_THREADS": line_threads,
            "VECTOR": vector,
            "IS_CONTIGUOUS": True,
            "SUBTRACTS_MEAN": self.layer.op == "layer_norm",
        }
        constants["HAS_CONSTANT_WEIGHTS"] = scale.region is None and bias.region is None
        code, arguments = epilogue_code(epilogue, out, length)
        arguments |= {"x": x, "scale": scale, "bias": bias, "epsilon": self.layer.epsilon}
        arguments |= {"lines": lines, "length": CompileTime(length), "inner": Divisor(1)}
        variant = Variant(ceil_div(lines, threads // line_threads), threads, shared_bytes=4 * threads)
        commands.launch("layer_norm", [variant], constants, arguments, code)


class AnySoftmax(FloatKernel, op=Softmax.ops, alias="any", priority=-1):
    """Softmax or log-softmax that also takes float16, and sums in float32."""

    record = Softmax.record
