"""The state of one call, and the caches that its steps keep per shape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from lite_core.backend.tensor import Tensor, TensorArray
from lite_core.graph import Node, Value
from lite_core.runtime.arenas import Arenas, ArenaTrimmer
from lite_core.runtime.lock import ForkSafeLock
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings

K = TypeVar("K")
T = TypeVar("T")

Slots = dict[Value, Any]
"""The tensors and tensor arrays that pass between steps. The graph's types say which of the two each one is."""

Timings = list[tuple[Node, float]]

_MOST_SHAPES = 256


class Frame:
    """What one call at a time works in. Frames are reused, so arenas are allocated only when they grow."""

    def __init__(self) -> None:
        self.sizes: Bindings = {}
        self.arenas = Arenas()
        self.timings: Timings | None = None
        self.inputs: Sequence[Tensor | TensorArray] = ()
        self.launches = 0  # segments that the call has enqueued on a GPU
        self.unsettled: Callable[[], None] | None = None
        """The rest of the last segment that was enqueued on a GPU, such as a wait to report its faults."""
        self.capture: list[Callable[[], None]] | None = None
        """While a loop captures a step: the calls that would repeat it. A step that cannot be repeated sets None."""

    def settle(self) -> None:
        """This is put off until the next segment or the call's end, by when a download has often waited anyway."""
        if settle := self.unsettled:
            self.unsettled = None
            settle()


class Frames:
    """The frames of one model, which all its plans share."""

    def __init__(self) -> None:
        self.all: list[Frame] = []
        self._idle: list[Frame] = []
        self._trimmer = ArenaTrimmer()
        self.lock = ForkSafeLock()
        self.take_turns = False
        """Whether some device takes one call at a time, so that calls must hold `lock`."""

    def take(self) -> Frame:
        """A frame that no other thread has."""
        try:
            return self._idle.pop()
        except IndexError:
            self.all.append(frame := Frame())
            return frame

    def give_back(self, frame: Frame) -> None:
        """This settles the frame. Its fault replaces any error that the wrong data have caused since."""
        frame.inputs, frame.capture, frame.launches = (), None, 0
        try:
            self._trimmer.after_call(frame.arenas)  # first, while a GPU is still at work
        finally:
            try:
                if frame.unsettled:
                    frame.settle()
            finally:
                self._idle.append(frame)


class Step(Protocol):
    uses: list[Value]
    """The slots that must not be emptied before this step has run."""

    def run(self, frame: Frame, slots: Slots) -> None: ...


def keep_recent(entries: dict[K, T], key: K, entry: T) -> T:
    """Add an entry for one shape, and drop the oldest if there are too many. Threads may do so at once."""
    if len(entries) >= _MOST_SHAPES:
        for old in list(entries)[: _MOST_SHAPES // 8]:
            entries.pop(old, None)
    entries[key] = entry
    return entry


class ShapeCache(Generic[T]):
    """What a step has worked out for recent values of the open sizes that it depends on."""

    def __init__(self, symbols: Iterable[Size]) -> None:
        self.symbols = sorted(symbols, key=lambda size: size.serial)
        self._key_of: Callable[[Bindings], Hashable] = (
            operator.itemgetter(*self.symbols) if self.symbols else lambda sizes: ()
        )
        self.entries: dict[Hashable, T] = {}

    def get(self, sizes: Bindings, make: Callable[[Bindings], T]) -> T:
        """`make` is called for new values, with a dictionary of its own that has just `symbols`, in order."""
        entry = self.entries.get(key := self._key_of(sizes))
        if entry is None:
            return keep_recent(self.entries, key, make({symbol: sizes[symbol] for symbol in self.symbols}))
        return entry
