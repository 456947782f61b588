"""GRU, LSTM and plain recurrences over ragged sequences."""

from __future__ import annotations

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, ceil_div, less, minimum, static
from lite_cuda.arguments import Arguments, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.kernels.base import FloatKernel
from lite_cuda.launches import Variant
from lite_cuda.source import Constants, Identifier

_MOST_DIRECTIONS = 16
_REGISTERS = 65536
_WORKING_REGISTERS = 40
_WIDE_THREADS = 256
_PLANES = 4


class Recurrent(FloatKernel, op="recurrent"):
    """One block for each sequence if the weights fit on a multiprocessor. Otherwise all blocks share each step."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        hidden = node.inputs[1].shape[2]
        if not isinstance(hidden, int) or len(node.param.reverse) > _MOST_DIRECTIONS:
            return f"takes a fixed hidden size, in up to {_MOST_DIRECTIONS} directions"
        return super().refuses(node)

    @classmethod
    def precision_of(cls, node: Node, device: CudaDevice) -> str:
        return "float32"

    def prepare(self) -> None:
        self._zero = self.constant([0], self.node.output.dtype)
        self._counters = self.constant([0, 0], "uint64")

    def record(self, commands: CudaCommands, *views: View) -> None:
        x, weights, bias, state, starts, lengths, *peepholes, out, final_state = views
        param, sequences = self.param, starts.shape[0]
        commands.strided_copy([out.size], self._zero, [0], out)
        hidden = static(weights.shape[2])
        constants: Constants = {"CELL": Identifier(param.cell.upper()), "GATES": param.gates, "HIDDEN": hidden}
        constants |= {"DIRECTIONS": len(param.reverse), "HAS_PEEPHOLES": bool(peepholes)}
        constants["REVERSED"] = sum(bool(reverse) << direction for direction, reverse in enumerate(param.reverse))
        fault = commands.fault("a sequence's length is negative or runs past the rows of the input")
        arguments: Arguments = {"x": x, "weights": weights, "bias": bias, "state": state}
        arguments |= {"starts": starts, "lengths": lengths, "peepholes": peepholes[0] if peepholes else NullPointer()}
        arguments |= {"out": out, "final_state": final_state, "rows": x.shape[0], "sequences": sequences}
        arguments |= {"stride": param.stride, "flag": commands.fault_flag, "fault": fault}
        if variant := self._on_chip(sequences * len(param.reverse), hidden):
            commands.launch("recurrent", [variant], constants, arguments)
            return
        workspace = commands.scratch((_PLANES, *state.shape[1:]))
        for copy in (workspace, final_state):
            commands.strided_copy([state.size], state, [1], copy)
        arguments |= {"workspace": workspace, "counters": self._counters}
        commands.launch("wide_recurrent", self._wide(sequences, hidden), constants, arguments)

    def _on_chip(self, blocks: Dim, hidden: int) -> Variant | None:
        """The variant of recurrent.cu, or None if the weights do not fit in registers and shared memory."""
        width = self.param.gates * hidden
        padded, threads = -(-hidden // 4) * 4, -(-width // 32) * 32
        registers = min(_REGISTERS // (-(-threads // 128) * 128) // 8 * 8, 248)  # allocated in units of four warps
        held = min(padded, registers - _WORKING_REGISTERS)
        shared_bytes = 4 * (2 * padded + width + (padded - held + 1) * threads) + 16
        fits = threads <= 1024 and shared_bytes <= self.device.chip.shared_bytes
        return Variant(blocks, threads, {"IN_REGISTERS": held}, shared_bytes) if fits else None

    def _wide(self, sequences: Dim, hidden: int) -> list[Variant]:
        """The variants of wide_recurrent.cu. There are blocks for two steps, so that half can load weights ahead."""
        variants = []
        for together, when in ((8, less(2, sequences)), (2, 1)):
            tasks = ceil_div(sequences, together) * len(self.param.reverse) * ceil_div(hidden, _WIDE_THREADS // 32)
            blocks = minimum(2 * tasks, 2 * self.device.chip.multiprocessors)
            variants.append(Variant(blocks, _WIDE_THREADS, {"SEQUENCES": together}, 8, when, resident_blocks=2))
        return variants
