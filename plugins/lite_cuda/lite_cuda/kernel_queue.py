"""The order in which kernels are compiled: those that a call waits for go before those that later shapes may need."""

from __future__ import annotations

import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from lite_cuda.source import Source
from lite_cuda.thread_pool import ThreadPool

_Loaded = TypeVar("_Loaded")

_KEPT_KERNELS = 512


class LazyKernel(Generic[_Loaded]):
    """Is loaded by the first thread that asks for it. After a failure, the next one tries again."""

    def __init__(self, load: Callable[[], _Loaded]) -> None:
        self._load, self._lock = load, threading.Lock()
        self.loaded: _Loaded | None = None

    def get(self) -> _Loaded:
        with self._lock:
            if self.loaded is None:
                self.loaded = self._load()
            return self.loaded


class KernelQueue(Generic[_Loaded]):
    def __init__(self, load: Callable[[Source], _Loaded], threads: int) -> None:
        self._load = load
        self._kernels: weakref.WeakValueDictionary[Source, LazyKernel[_Loaded]] = weakref.WeakValueDictionary()
        self._recent: deque[LazyKernel[_Loaded]] = deque(maxlen=_KEPT_KERNELS)
        self._awaited: set[LazyKernel[_Loaded]] = set()
        self._ahead: set[LazyKernel[_Loaded]] = set()  # those that are being loaded in the background
        self._spare = threads // 2  # more would slow an awaited kernel, where two threads share a core
        self._lock = threading.Condition()
        # With threads of its own, an urgent kernel need not wait for a background one to end.
        self._urgent, self._background = ThreadPool(threads, "lite-nvrtc"), ThreadPool(threads, "lite-nvrtc")

    def start(self, sources: Iterable[Source]) -> list[LazyKernel[_Loaded]]:
        """Load these in the background, in order. They stay loaded as long as the result is kept."""
        kernels, new = [], []
        with self._lock:
            for source in sources:
                if (kernel := self._kernels.get(source)) is None:
                    kernel = self._kernels[source] = LazyKernel(functools.partial(self._load, source))
                    new.append(kernel)
                kernels.append(kernel)
            self._recent += new
        for kernel in new:
            self._background.submit(self.in_turn, kernel)
        return kernels

    def in_turn(self, kernel: LazyKernel[_Loaded]) -> _Loaded:
        """Load a kernel on this thread, once that holds up no call."""
        if kernel.loaded is None:
            with self._lock:
                self._lock.wait_for(lambda: not self._awaited or len(self._awaited | self._ahead) < self._spare)
                self._ahead.add(kernel)
        return self._get(kernel)

    def at_once(self, kernels: Sequence[LazyKernel[_Loaded]]) -> list[_Loaded]:
        for future in self._hurry(kernels):
            future.result()
        return [kernel.get() for kernel in kernels]

    def finish(self) -> None:
        """Wait until every kernel is loaded. A failure is left for the call that needs that kernel."""
        with self._lock:
            kernels = list(self._kernels.values())
        wait(self._hurry(kernels))

    def _hurry(self, kernels: Iterable[LazyKernel[_Loaded]]) -> list[Future[_Loaded]]:
        futures = []
        with self._lock:
            for kernel in (kernel for kernel in dict.fromkeys(kernels) if kernel.loaded is None):
                futures.append(self._urgent.submit(self._get, kernel))
                if not futures[-1].done():  # it may have run on this thread
                    self._awaited.add(kernel)
        return futures

    def _get(self, kernel: LazyKernel[_Loaded]) -> _Loaded:
        try:
            return kernel.get()
        finally:
            with self._lock:
                self._awaited.discard(kernel)
                self._ahead.discard(kernel)
                self._lock.notify_all()
