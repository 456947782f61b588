"""The quantised ops that are neither layers nor elementwise."""

from __future__ import annotations

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import ceil_div, minimum, same
from lite_cuda.arguments import Arguments, CompileTime, Divisor, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel
from lite_cuda.launches import Variant, per_item, widest_vector

_RANGE_THREADS, _LOADS_PER_THREAD = 512, 4


class DequantiseBlocks(FloatKernel, op="dequantise_blocks"):
    """Widens packed rows, so that an embedding table stays packed."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        return None

    def prepare(self) -> None:
        self._codebook = self.constant(self.param.format.codebook) if self.param.format.codebook else NullPointer()

    def record(self, commands: CudaCommands, packed: View, scales: View, zero_points: View, out: View) -> None:
        packing, length = self.param.format, self.param.length
        constants = {"BITS": packing.bits, "BLOCK_SIZE": packing.block_size or length}
        constants |= {"HAS_CODEBOOK": bool(packing.codebook), "HAS_ZERO_POINTS": not same(zero_points.size, 1)}
        arguments: Arguments = {"packed": packed, "scales": scales, "zero_points": zero_points, "out": out}
        arguments |= {"codebook": self._codebook, "count": out.size, "length": CompileTime(length)}
        arguments |= {"blocks": CompileTime(scales.shape[-1]), "row_bytes": CompileTime(packed.shape[-1])}
        commands.launch("dequantise_blocks", [per_item(out.size, 128)], constants, arguments)


class QuantisationRange(FloatKernel, op="quantisation_range"):
    """Both ends of the range in one pass, on all multiprocessors."""

    def prepare(self) -> None:
        self._finished = self.constant([0], "uint64")

    def record(self, commands: CudaCommands, x: View, scale: View, zero_point: View) -> None:
        vector, most = widest_vector([x.size], 4), self.device.chip.multiprocessors
        blocks = minimum(ceil_div(x.size, _RANGE_THREADS * _LOADS_PER_THREAD * vector), most)
        arguments: Arguments = {"x": x, "scale": scale, "zero_point": zero_point, "finished": self._finished}
        arguments |= {"ranges": commands.scratch((most, 2)), "lines": 1, "length": x.size, "inner": Divisor(1)}
        constants = {"VECTOR": vector, "LINE_THREADS": _RANGE_THREADS, "IS_CONTIGUOUS": True}
        variant = Variant(blocks, _RANGE_THREADS, shared_bytes=8 * _RANGE_THREADS + 8)
        commands.launch("quantisation_range", [variant], constants, arguments)
