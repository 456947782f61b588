"""A program's graphs. Kernels stride over their work whatever their grid, so one serves all shapes of about a size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from lite_core.sizes import Dim, Size
from lite_core.toolkit.gpu import LateSizes
from lite_cuda.device import Call, CudaDevice
from lite_cuda.source import Source

_MOST_GRAPHS = 32
_MOST_FITTED = 8
_REACH = 2  # a graph serves shapes with up to this many times more or less work than its first
_SAMPLES = 4
_BLOCKS_AT_ONCE = 4  # on a multiprocessor, about
_MOST_BLOCKS = 1 << 20
_LAUNCHES_WORTH_FORESEEING = 16
_FORESEEN_SCALES = [2 ** (sign * step / 2) for step in (1, 2, 3, 4) for sign in (1, -1)]

Graph = Callable[[], None]


@attrs.frozen(eq=False)
class Option:
    """The first of a launch's options whose `when` is not zero runs, or else the last."""

    source: Source
    when: Dim
    blocks: Dim


class Outline(NamedTuple):
    """What the choice of a graph needs to know of a shape."""

    conditions: list[int]
    work: int
    """The blocks of a few launches."""
    symbols: tuple[int, ...]


def open_sizes(dims: Iterable[Dim]) -> list[Size]:
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, Size)))


class Repertoire:
    def __init__(self, device: CudaDevice, launches: Sequence[Sequence[Option]], arguments: Sequence[int]) -> None:
        """Each launch has its options, and the address of its arguments."""
        self._device = device
        self._launches = list(zip(launches, arguments))
        conditions = open_sizes(option.when for options in launches for option in options[:-1])
        grids = open_sizes(options[-1].blocks for options in launches)
        samples = grids[:: len(grids) // _SAMPLES + 1]
        self._conditions, self._samples = slice(len(conditions)), slice(len(conditions), len(conditions) + len(samples))
        self._late = [*conditions, *samples, *open_sizes(option.blocks for options in launches for option in options)]
        self._evaluator = LateSizes(self._late)
        self.sizes = [*conditions, *samples, *self._evaluator.symbols]
        """What `outline` needs the values of."""
        self._graphs: list[tuple[Outline, Graph]] = []  # the latest first
        self._fitted: dict[tuple[int, ...], Graph] = {}
        self._kernels: Any = None

    def outline(self, values: list[int]) -> Outline:
        symbols = values[self._samples.stop : len(self.sizes)]
        return Outline(values[self._conditions], sum(values[self._samples]), tuple(symbols))

    def graph_for(self, outline: Outline) -> Graph:
        if graph := self._fitted.get(outline.symbols):
            return graph
        if (i := self._find(outline)) is not None:
            self._graphs.insert(0, self._graphs.pop(i))
            return self._graphs[0][1]
        graph, is_first = self._device.graph(self.calls(outline, spares=True)), not self._graphs
        self._graphs = [(outline, graph), *self._graphs[: _MOST_GRAPHS - 1]]
        if is_first and len(self._launches) >= _LAUNCHES_WORTH_FORESEEING:
            self._foresee(outline)
        return graph

    def fit(self, outline: Outline) -> None:
        """Give a shape that keeps coming a graph of its own, without spare blocks."""
        if outline.symbols and outline.symbols not in self._fitted:
            kept = list(self._fitted.items())[1 - _MOST_FITTED :]
            self._fitted = dict([*kept, (outline.symbols, self._device.graph(self.calls(outline)))])

    def calls(self, outline: Outline, *, spares: bool = False) -> list[Call]:
        known: dict[Any, int] = dict(zip(self._late, self._evaluator.values(outline.symbols)))

        def value(size: Dim) -> int:
            return known[size] if isinstance(size, Size) else size

        calls = []
        for options, arguments in self._launches:
            option = next((option for option in options[:-1] if value(option.when)), options[-1])
            blocks = min(max(value(option.blocks), 1), _MOST_BLOCKS)
            if spares and isinstance(option.blocks, Size):
                blocks = _with_spares(blocks, self._device.chip.multiprocessors)
            calls.append(Call(option.source, blocks, arguments))
        if self._kernels is None:
            # This shape's kernels come first. The others follow in the background, so no later shape compiles.
            others = (option.source for options, _ in self._launches for option in options)
            self._kernels = self._device.prepare([*(call.source for call in calls), *others])
        return calls

    def _find(self, outline: Outline) -> int | None:
        for i, (first, _) in enumerate(self._graphs):
            if first.conditions == outline.conditions and first.work / _REACH <= outline.work <= first.work * _REACH:
                return i
        return None

    def _foresee(self, first: Outline) -> None:
        """Building a graph takes as long as several calls, so those for shorter and longer inputs are built ahead."""
        longest = max(first.symbols, default=0)
        for scale in _FORESEEN_SCALES:
            symbols = [round(size * scale) if size == longest else size for size in first.symbols]
            outline = self.outline(self._evaluator.values(symbols)[: self._samples.stop] + symbols)
            if self._find(outline) is None:
                self._graphs.append((outline, self._device.graph_ahead(self.calls(outline, spares=True))))


def _with_spares(blocks: int, multiprocessors: int) -> int:
    """For the larger shapes that a graph will serve. A grid with a multiprocessor to each block stays so."""
    room = multiprocessors * (1 if blocks <= multiprocessors else _BLOCKS_AT_ONCE)
    return max(blocks, min(_REACH * blocks, room))
