"""Products and embeddings whose weights stay packed."""

from __future__ import annotations

import math

import attrs
import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import same, static
from lite_core.toolkit.chain import Chain, Step
from lite_core.toolkit.fusion import layer_of
from lite_core.toolkit.strided import broadcast_strides
from lite_cpu.chains import compile_chain
from lite_cpu.commands import CpuCommands
from lite_cpu.device import CpuDevice
from lite_cpu.kernels.base import FLOAT32, CpuKernel
from lite_cpu.layers.strips import QUANTISED_BLOCK_SIZES, packed_rows, refuses_format

_FLOAT32 = np.dtype(np.float32)


def _after_bias(epilogue: Chain | None) -> Chain:
    """A chain that adds its input 1 to its input 0, and then does the epilogue, whose other inputs follow."""
    others, steps = (epilogue.inputs[1:], epilogue.steps) if epilogue else ((), ())
    biased = 2 + len(others)

    def renamed(register: int) -> int:
        return biased if register == 0 else register + 1 if register <= len(others) else register + 2

    later = (
        attrs.evolve(step, args=tuple(renamed(arg) if isinstance(arg, int) else arg for arg in step.args))
        for step in steps
    )
    return Chain((_FLOAT32, _FLOAT32, *others), (Step("elementwise_add", (0, 1), _FLOAT32), *later))


def _quantises_input(node: Node) -> bool:
    """Where the model allows it, and in the cases in which ONNX Runtime does, so that the answers agree."""
    param, (x, weight, _, zero_point, *_), _ = layer_of(node)
    packing = param.format
    is_plain = not packing.codebook and zero_point.dtype == weight.dtype
    holds_row = packing.blocks(x.shape[-1]) > 1 or weight.shape[1] * 8 <= packing.block_size * packing.bits
    return param.may_quantise_input and is_plain and holds_row and packing.block_size in QUANTISED_BLOCK_SIZES


class PackedProduct(CpuKernel, op=("quantised_fc", "fused_quantised_fc"), place=FLOAT32):
    """Widens weights of 2, 4 or 8 bits as it multiplies them, by floats or by blocks of the input as int8."""

    constants = (1, 2, 3)

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        param, (x, weight, _, zero_point, *_), _ = layer_of(node)
        if param.format.codebook and (param.format.bits != 4 or np.ptp(zero_point.constant)):
            return "takes a codebook only for 4 bits and one zero point"
        return refuses_format(param.format, static(x.shape[-1]), weight)

    @classmethod
    def precision_of(cls, node: Node, device: CpuDevice) -> str:
        return "int8" if _quantises_input(node) else "float32"

    def prepare(self) -> None:
        param, (x, *weights), epilogue = layer_of(self.node)
        self.weights = packed_rows(self.at_load(), param.format, static(x.shape[-1]), weights[:3])
        self.epilogue = _after_bias(epilogue) if weights[3:] else epilogue

    def record(self, commands: CpuCommands, x: View, weight: View, _scale: View, _zero: View, *views: View) -> None:
        *operands, out = views
        shape = (*x.shape[:-1], weight.shape[0])
        rows, quantises = math.prod(shape[:-1]), _quantises_input(self.node)
        product = {"x": x, "rows": rows, "weights": self.weights, "quantises_input": quantises}
        axes = (pair for view in operands for pair in zip(view.shape[::-1], shape[::-1]))
        if self.epilogue is None:
            commands.add("packed_product", out=out, **product)
        elif all(same(size, 1) or size == full for size, full in axes):
            strided = [(view, shape, broadcast_strides(view.shape, shape)) for view in operands]
            chain = compile_chain(self.epilogue, [None, *strided], None)
            commands.add("packed_product", out=out, chain=chain, **product)
        else:  # two open axes differ, and one is broadcast
            plain = commands.scratch(shape)
            commands.add("packed_product", out=plain, **product)
            commands.broadcast_chain(self.epilogue, [plain, *operands], out)


class PackedGather(CpuKernel, op="gather_packed_rows", place=FLOAT32):
    """Widens only the rows that an index names. A table that is also a product's weight is held once."""

    def prepare(self) -> None:
        rows = self.param.rows
        self.table = packed_rows(self.at_load(), rows.format, rows.length, self.node.inputs[1:])

    def record(self, commands: CpuCommands, index: View, *views: View) -> None:
        fields = {"count": index.size, "index_bytes": index.dtype.itemsize, "wraps": self.param.wraps}
        commands.add("packed_gather", index=index, out=views[-1], table=self.table, **fields)


class DequantiseBlocks(CpuKernel, op="dequantise_blocks", place=FLOAT32):
    """Records nothing itself: a pass joins it with the gather that picks its rows, or else expands it."""


KERNELS = (PackedProduct, DequantiseBlocks, PackedGather)
