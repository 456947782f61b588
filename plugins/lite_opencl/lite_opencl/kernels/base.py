"""What the kernels share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lite_core import Kernel, Place
from lite_core.backend import Device, View
from lite_core.graph import Node
from lite_core.toolkit.fusion import MOST_OPERANDS, MOST_STEPS, layer_of
from lite_core.toolkit.layers import Epilogue, LayerKernel
from lite_opencl.commands import OpenCLCommands
from lite_opencl.epilogues import FusedEpilogue, fuse_epilogue


def refuses_types(node: Node) -> str | None:
    """What plain OpenCL 1.2 cannot compute."""
    chain = getattr(node.param, "chain", None) or layer_of(node)[2]
    dtypes = [*(value.dtype for value in (*node.inputs, *node.outputs)), *(chain.register_dtypes if chain else ())]
    if np.dtype(np.float64) in dtypes:
        return "does not compute in float64"
    if node.op.startswith(("arg_", "cumsum")) and np.dtype(np.float16) in dtypes:
        return "does not take float16"
    if chain and (len(chain.inputs) > MOST_OPERANDS or len(chain.steps) > MOST_STEPS):
        return f"takes chains of up to {MOST_OPERANDS} inputs and {MOST_STEPS} steps"
    return None


class FloatKernel(Kernel, place=Place("opencl")):
    """Reads and writes float32 or float16, in any mixture, and computes in float32."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return refuses_types(node) if node.inputs[0].dtype in (np.float16, np.float32) else "takes float16 or float32"

    @classmethod
    def precision_of(cls, node: Node, device: Device) -> str:
        return "float16" if np.float16 in (node.inputs[0].dtype, node.output.dtype) else "float32"


class OpenCLLayer(LayerKernel, FloatKernel):
    def launch(self, commands: OpenCLCommands, inputs: Sequence[View], out: View, epilogue: FusedEpilogue) -> None:
        raise NotImplementedError

    def record_layer(
        self, commands: OpenCLCommands, inputs: Sequence[View], out: View, epilogue: Epilogue | None
    ) -> None:
        if fused := fuse_epilogue(epilogue, out.shape, may_generate=not commands.tuning.is_cpu):
            self.launch(commands, inputs, out, fused)
        elif epilogue:
            plain = commands.scratch(out.shape)
            self.record_layer(commands, inputs, plain, None)
            commands.broadcast_chain(epilogue.chain, [plain, *epilogue.operands], out)
