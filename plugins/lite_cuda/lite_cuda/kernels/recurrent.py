"""GRU, LSTM and plain recurrences over ragged sequences."""

from __future__ import annotations

from typing import Any

from lite_core.backend import View
from lite_core.graph import Node
from lite_cuda.arguments import Absent, Arguments
from lite_cuda.commands import CudaCommands
from lite_cuda.kernels.base import FloatKernel
from lite_cuda.launches import Variant

_CELLS = ("gru", "gru_reset_first", "lstm", "tanh", "relu")
_MOST_HIDDEN = 2048
_REGISTERS = 65536
_WORKING_REGISTERS = 40


class Recurrent(FloatKernel, op="recurrent"):
    """A block to a sequence. The weights stay in registers and shared memory where they fit."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        hidden = node.inputs[1].shape[2]
        if not isinstance(hidden, int) or hidden > _MOST_HIDDEN or len(node.param.reverse) > 16:
            return f"takes a fixed hidden size, up to {_MOST_HIDDEN}, in up to 16 directions"
        return super().refuses(node)

    def prepare(self) -> None:
        self._zero = self.constant([0], self.node.output.dtype)

    def record(self, commands: CudaCommands, *views: View) -> None:
        x, weights, bias, state, starts, lengths, *peepholes, out, final_state = views
        param, sequences = self.param, starts.shape[0]
        commands.strided_copy([out.size], self._zero, [0], out)
        hidden: Any = weights.shape[2]
        constants = {"CELL": _CELLS.index(param.cell), "GATES": param.gates, "HIDDEN": hidden}
        constants |= {"DIRECTIONS": len(param.reverse), "HAS_PEEPHOLES": bool(peepholes)}
        constants["REVERSED"] = sum(bool(reverse) << direction for direction, reverse in enumerate(param.reverse))
        fault = commands.fault("a sequence's length is negative or runs past the rows of the input")
        arguments: Arguments = {"x": x, "weights": weights, "bias": bias, "state": state}
        arguments |= {"starts": starts, "lengths": lengths, "peepholes": peepholes[0] if peepholes else Absent()}
        arguments |= {"out": out, "final_state": final_state, "rows": x.shape[0], "sequences": sequences}
        arguments |= {"stride": param.stride, **commands.fault_arguments(fault)}
        commands.launch("recurrent", [self._variant(sequences * len(param.reverse), hidden)], constants, arguments)

    def _variant(self, blocks: Any, hidden: int) -> Variant:
        width = self.param.gates * hidden
        padded, threads = -(-hidden // 4) * 4, -(-width // 32) * 32
        vectors = 4 * (2 * padded + width) + 16
        registers = min(_REGISTERS // (-(-threads // 128) * 128) // 8 * 8, 248)  # they are dealt to four warps at once
        held = min(padded, registers - _WORKING_REGISTERS)
        on_chip = vectors + 4 * (padded - held + 1) * threads
        if threads <= 1024 and on_chip <= self.device.chip.shared_bytes:
            return Variant(blocks, threads, {"IS_ON_CHIP": True, "IN_REGISTERS": held}, on_chip)
        return Variant(blocks, 1024, {"IS_ON_CHIP": False, "IN_REGISTERS": 0}, vectors + 4)
