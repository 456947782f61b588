"""The state of one call, and the caches that its steps keep per shape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from lite_core.errors import LimitError
from lite_core.graph import Node, Value
from lite_core.runtime.arenas import Arenas, ArenaTrimmer
from lite_core.runtime.lock import ForkSafeLock
from lite_core.sizes import Size
from lite_core.sizes.evaluate import Bindings

T = TypeVar("T")

Slots = dict[Value, Any]
"""The tensors and tensor arrays that pass between the steps of one graph."""

Timings = list[tuple[Node, float]]

Key = tuple[int, ...]
"""The values of a step's open sizes."""

_MOST_SHAPES = 256


class Frame:
    """What one call at a time works in. Frames are reused, so arenas are allocated only when they grow."""

    def __init__(self) -> None:
        self.sizes: Bindings = {}
        self.arenas = Arenas()
        self.timings: Timings | None = None
        self.inputs: Sequence[Any] = ()


class Frames:
    """The frames of one model, which all its plans share."""

    def __init__(self) -> None:
        self._idle: list[Frame] = []
        self._trimmer = ArenaTrimmer()
        self.lock = ForkSafeLock()
        self.take_turns = False
        """Whether some device takes one call at a time."""

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work` with a frame that no other thread has."""
        if not self.take_turns:
            return self._in_idle_frame(work, arguments)
        with self.lock:
            return self._in_idle_frame(work, arguments)

    def _in_idle_frame(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame()
        try:
            return work(frame, *arguments)
        except MemoryError:
            raise LimitError("out of memory while running the model") from None
        finally:
            self._trimmer.after_call(frame.arenas)
            self._idle.append(frame)


class Step(Protocol):
    reads: list[Value]

    def run(self, frame: Frame, slots: Slots) -> None: ...


def keep_recent(entries: dict[Any, T], key: Any, entry: T) -> T:
    """Add an entry for one shape, and drop the oldest if there are too many. Threads may do so at once."""
    if len(entries) >= _MOST_SHAPES:
        for old in list(entries)[: _MOST_SHAPES // 8]:
            entries.pop(old, None)
    entries[key] = entry
    return entry


class ShapeCache(Generic[T]):
    """What was worked out for recent values of some open sizes."""

    def __init__(self, symbols: Iterable[Size]) -> None:
        self.symbols = sorted(symbols, key=lambda size: size.serial)
        self._entries: dict[Key, T] = {}

    def key_of(self, sizes: Bindings) -> Key:
        return tuple([sizes[symbol] for symbol in self.symbols])

    def get(self, key: Key, make: Callable[[Key], T]) -> T:
        entry = self._entries.get(key)
        return keep_recent(self._entries, key, make(key)) if entry is None else entry

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        self._entries = {}
