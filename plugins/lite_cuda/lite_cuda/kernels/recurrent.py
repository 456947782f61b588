"""GRU, LSTM and plain recurrences over ragged sequences."""

from __future__ import annotations

import numpy as np

from lite_core.backend import View
from lite_core.graph import Node
from lite_core.sizes import Dim, less, same, static
from lite_core.toolkit.fusion import is_named
from lite_cuda.arguments import Arguments, NullPointer
from lite_cuda.commands import CudaCommands
from lite_cuda.device import CudaDevice
from lite_cuda.kernels.base import FloatKernel, precision_label
from lite_cuda.kernels.wide_recurrent import WideRecurrence, largest_weight
from lite_cuda.launches import Variant
from lite_cuda.source import Constants, Identifier

_MOST_DIRECTIONS = 16
_REGISTERS = 65536
_WORKING_REGISTERS = 40
_RESIDENT_FOR_ANY_BATCH = 6  # with so many blocks of recurrent.cu on a multiprocessor, the tensor cores gain nothing


class Recurrent(FloatKernel, op="recurrent"):
    """One block for each sequence if the weights fit on a multiprocessor. Otherwise they are spread over all."""

    @classmethod
    def refuses(cls, node: Node) -> str | None:
        hidden = node.inputs[1].shape[2]
        if not isinstance(hidden, int) or len(node.param.reverse) > _MOST_DIRECTIONS:
            return f"takes a fixed hidden size, in up to {_MOST_DIRECTIONS} directions"
        return super().refuses(node)

    @classmethod
    def precision_of(cls, node: Node, device: CudaDevice) -> str:
        on_chip = _on_chip(node, device, node.inputs[4].shape[0])
        return precision_label(node, _wide_precision(node, device), on_chip.when if on_chip else 0)

    def prepare(self) -> None:
        self._zero = self.constant([0], self.node.output.dtype)
        self._wide = WideRecurrence(self.node, self.device, _wide_precision(self.node, self.device))

    def record(self, commands: CudaCommands, *views: View) -> None:
        x, weights, bias, state, starts, lengths, *peepholes, out, final_state = views
        param, sequences = self.param, starts.shape[0]
        commands.strided_copy([out.size], self._zero, [0], out)
        hidden, directions = static(weights.shape[2]), len(param.reverse)
        constants: Constants = {"CELL": Identifier(param.cell.upper()), "GATES": param.gates, "HIDDEN": hidden}
        constants |= {"DIRECTIONS": directions, "HAS_PEEPHOLES": bool(peepholes)}
        constants["REVERSED"] = sum(bool(reverse) << direction for direction, reverse in enumerate(param.reverse))
        fault = commands.fault("a sequence's length is negative or runs past the rows of the input")
        arguments: Arguments = {"x": x, "bias": bias, "state": state}
        arguments |= {"starts": starts, "lengths": lengths, "peepholes": peepholes[0] if peepholes else NullPointer()}
        arguments |= {"out": out, "final_state": final_state, "rows": x.shape[0], "sequences": sequences}
        arguments |= {"stride": param.stride, "flag": commands.fault_flag, "fault": fault}
        variants = []
        if on_chip := _on_chip(self.node, self.device, sequences):
            arguments["weights"] = weights
            variants.append(on_chip)
        if not (on_chip and same(on_chip.when, 1)):
            arguments |= self._wide.arguments(commands, weights, sequences)
            variants += self._wide.variants(sequences)
        commands.launch("wide_recurrent", variants, constants, arguments)


def _on_chip(node: Node, device: CudaDevice, sequences: Dim) -> Variant | None:
    """The variant of recurrent.cu, or None if the weights do not fit in registers and shared memory."""
    directions, hidden = len(node.param.reverse), static(node.inputs[1].shape[2])
    width = node.param.gates * hidden
    padded, threads = -(-hidden // 4) * 4, -(-width // 32) * 32
    registers = min(_REGISTERS // (-(-threads // 128) * 128) // 8 * 8, 248)  # allocated in units of four warps
    held = min(padded, registers - _WORKING_REGISTERS)
    shared_bytes = 4 * (2 * padded + width + (padded - held + 1) * threads) + 16
    if threads > 1024 or shared_bytes > device.chip.shared_bytes:
        return None
    resident, precision = max(_REGISTERS // (threads * (held + _WORKING_REGISTERS)), 1), _wide_precision(node, device)
    is_best, blocks = precision == "float32" or resident >= _RESIDENT_FOR_ANY_BATCH, sequences * directions
    when = 1 if is_best else less(blocks, resident * device.chip.multiprocessors + 1)
    constants: Constants = {"IN_REGISTERS": held, "ARITHMETIC": Identifier(precision.upper())}
    return Variant(blocks, threads, constants, shared_bytes, when, kernel="recurrent")


def _wide_precision(node: Node, device: CudaDevice) -> str:
    """What wide_recurrent.cu multiplies the weights and the hidden state in. The state itself is always float32."""
    if device.precision == "float32" or is_named(node, device.keep_float32):
        return "float32"
    if device.precision == "float16" and not _suits_float16(node):
        return "tf32" if device.chip.has_tf32 else "float32"
    return device.precision


def _suits_float16(node: Node) -> bool:
    """Whether the weights are known to be in its range, and the cell keeps the hidden state there."""
    half = np.finfo(np.float16)
    return node.param.cell != "relu" and float(half.smallest_normal) <= largest_weight(node) <= float(half.max)
