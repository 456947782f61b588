"""Recorded commands, bound to a shape and replayed by one call into C."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence

import numpy as np

from lite_core import CancelledError, InputError, LimitError
from lite_core.backend import Program, cancel_flags, raise_if_cancelled
from lite_core.graph import Node
from lite_core.sizes import Dim, Size
from lite_core.toolkit.native import reported_fault
from lite_cpu._native import replay
from lite_cpu.command_buffer import CommandBuffer, enum_value
from lite_cpu.processor import Processor


class CpuProgram(Program):
    def __init__(
        self, processor: Processor, buffer: CommandBuffer, nodes: Sequence[Node], faults: Sequence[str]
    ) -> None:
        self._processor = processor
        self._nodes = nodes
        self._faults = faults
        self._kept = buffer.kept
        self._quick_bytes = array("q", [-1])
        words = list(buffer.words)
        positions = [position for position, word in enumerate(words) if type(word) is Size]
        slots: dict[Dim, int] = {}
        chosen = [slots.setdefault(words[position], len(slots)) for position in positions]
        self.sizes = list(slots)
        for position in positions:
            words[position] = 0
        self._words = np.array(words, np.int64)
        self._positions, self._chosen = np.array(positions, np.intp), np.array(chosen, np.intp)
        self._idle: list[tuple[bytes | None, np.ndarray]] = []
        """Command buffers that no replay is using, each with the sizes that it was last given."""

    def bind(self, values: list[int]) -> bytes:
        """Only the sizes' values, since the core keeps hundreds of these and a filled-in command buffer is large."""
        try:
            return struct.pack(f"{len(values)}q", *values)  # several times np.array's speed
        except struct.error as error:
            raise OverflowError(error) from None

    def replay(self, bound: bytes, memories: list[np.ndarray], seconds: np.ndarray | None = None) -> None:
        processor, buffer = self._processor, self._buffer_for(bound)
        index, extensions, threads = processor.instruction_set, processor.extensions, processor.threads
        fault = replay(index, extensions, threads, buffer, tuple(memories), seconds, self._quick_bytes, cancel_flags())
        self._idle.append((bound, buffer))
        if fault is not None:
            raise _explain(self._nodes, self._faults, *fault)

    def _buffer_for(self, bound: bytes) -> np.ndarray:
        """A new shape rewrites only the open sizes, which are few among a long program's words."""
        try:
            last, buffer = self._idle.pop()
        except IndexError:
            last, buffer = None, self._words.copy()
        if last is not bound:
            buffer[self._positions] = np.frombuffer(bound, np.int64)[self._chosen]
        return buffer

    def profile(self, bound: bytes, memories: list[np.ndarray]) -> list[tuple[Node, float]]:
        seconds = np.zeros(len(self._nodes))
        self.replay(bound, memories, seconds)
        return list(zip(self._nodes, seconds.tolist()))


def run_once(processor: Processor, buffer: CommandBuffer, node: Node) -> None:
    """Run a command on constants. It has no open sizes to bind."""
    words = np.array(buffer.words, np.int64)
    if fault := replay(processor.instruction_set, processor.extensions, processor.threads, words, (), None, None, None):
        raise _explain([node], (), *fault)


def _explain(
    nodes: Sequence[Node], faults: Sequence[str], code: int, command: int, value: int, limit: int
) -> Exception:
    if code == enum_value("fault", "cancelled"):
        raise_if_cancelled()
        return CancelledError("the call's timeout has passed")  # by the C clock, which may be finer than Python's
    label = nodes[command].label if nodes else "cpu"
    if code == enum_value("fault", "plugin"):
        error = reported_fault(faults, value)
        if isinstance(error, InputError):
            return error
        return type(error)(f'plugin "{nodes[command].guest or "cpu"}": {label}: {error}')
    if code == enum_value("fault", "index"):
        return InputError(f"{label}: index {value} is out of range for an axis of {limit}")
    if code == enum_value("fault", "sequence"):
        return InputError(f"{label}: a sequence's length is negative or runs past the {limit} rows of the input")
    return LimitError(f"{label}: out of memory: {value:,} bytes could not be allocated")
