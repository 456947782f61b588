"""Recorded commands, bound to a shape and replayed by one call into C."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lite_core import InputError, LimitError
from lite_core.backend import Program
from lite_core.graph import Node
from lite_core.sizes import Size
from lite_cpu import _native
from lite_cpu.table import Table, constant

if TYPE_CHECKING:
    from lite_cpu.device import CpuDevice


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, table: Table, nodes: Sequence[Node]) -> None:
        self._device = device
        self._nodes = nodes
        self._kept = table.kept
        words: list[Any] = list(table.words)
        positions = [position for position, word in enumerate(words) if type(word) is Size]
        slots: dict[Size, int] = {}
        self._positions = np.array(positions, np.intp)
        self._slots = np.array([slots.setdefault(words[position], len(slots)) for position in positions], np.intp)
        self.sizes = list(slots)
        for position in positions:
            words[position] = 0
        self._words = np.array(words, np.int64)

    def bind(self, values: list[int]) -> np.ndarray:
        if not values:
            return self._words
        words = self._words.copy()
        words[self._positions] = np.array(values, np.int64)[self._slots]
        return words

    def replay(self, bound: np.ndarray, memories: list[np.ndarray], seconds: np.ndarray | None = None) -> None:
        fault = _native.replay(self._device.instruction_set, self._device.threads, bound, tuple(memories), seconds)
        if fault is not None:
            raise self._explain(*fault)

    def profile(self, bound: np.ndarray, memories: list[np.ndarray]) -> list[tuple[Node, float]]:
        seconds = np.zeros(len(self._nodes))
        self.replay(bound, memories, seconds)
        return list(zip(self._nodes, seconds.tolist()))

    def _explain(self, code: int, command: int, value: int, limit: int) -> Exception:
        label = self._nodes[command].label if self._nodes else "cpu"
        if code == constant("fault", "index"):
            return InputError(f"{label}: index {value} is out of range for an axis of {limit}")
        if code == constant("fault", "sequence"):
            return InputError(f"{label}: a sequence's length is negative or runs past the {limit} rows of the input")
        return LimitError(f"{label}: out of memory: {value:,} bytes could not be allocated")
