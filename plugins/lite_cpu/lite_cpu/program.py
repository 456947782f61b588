"""Recorded commands, bound to a shape and replayed by one call into C."""

from __future__ import annotations

import functools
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

_MOST_TABLES = 16


def _filled(words: np.ndarray, positions: np.ndarray, chosen: np.ndarray, values: bytes) -> np.ndarray:
    table = words.copy()
    table[positions] = np.frombuffer(values, np.int64)[chosen]
    return table


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, table: Table, nodes: Sequence[Node]) -> None:
        self._device = device
        self._nodes = nodes
        self._kept = table.kept
        words: list[Any] = list(table.words)
        positions = [position for position, word in enumerate(words) if type(word) is Size]
        slots: dict[Size, int] = {}
        chosen = [slots.setdefault(words[position], len(slots)) for position in positions]
        self.sizes = list(slots)
        for position in positions:
            words[position] = 0
        fill = functools.partial(
            _filled, np.array(words, np.int64), np.array(positions, np.intp), np.array(chosen, np.intp)
        )
        self._table_for = functools.lru_cache(_MOST_TABLES)(fill)

    def bind(self, values: list[int]) -> bytes:
        """Only the values: the core keeps hundreds of these, and a whole table is many times as large."""
        return np.array(values, np.int64).tobytes()

    def replay(self, bound: bytes, memories: list[np.ndarray], seconds: np.ndarray | None = None) -> None:
        device = self._device
        fault = _native.replay(device.instruction_set, device.threads, self._table_for(bound), tuple(memories), seconds)
        if fault is not None:
            raise self._explain(*fault)

    def profile(self, bound: bytes, memories: list[np.ndarray]) -> list[tuple[Node, float]]:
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
