"""A pool of threads that takes work for as long as the process runs.

`ThreadPoolExecutor` refuses work once the main thread has returned, though a server's other threads go on.
"""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")

_IDLE_SECONDS = 0.1


class ThreadPool:
    """Jobs start in order. Idle threads end, so that Python can join them before it exits."""

    def __init__(self, most: int, name: str) -> None:
        self._most, self._name = most, name
        # Not a SimpleQueue: where another thread takes a job at its deadline, its `get` may then wait for ever.
        self._jobs: queue.Queue[Callable[[], None]] = queue.Queue()
        self._running = 0
        self._lock = threading.Lock()

    def submit(self, function: Callable[..., _Result], *arguments: object) -> Future[_Result]:
        """If no thread can be started, the job runs before this returns."""
        future: Future[_Result] = Future()
        job = functools.partial(_run, future, functools.partial(function, *arguments))
        with self._lock:
            if self._running < self._most and not _is_in_exit_handler():
                with contextlib.suppress(RuntimeError):  # Python 3.12.0 starts none after the main thread has returned
                    threading.Thread(target=self._work, name=self._name, daemon=False).start()
                    self._running += 1
            if self._running:
                self._jobs.put(job)
                return future
        job()
        return future

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._jobs.empty():
                        self._running -= 1
                        return


def _run(future: Future[_Result], function: Callable[[], _Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def _is_in_exit_handler() -> bool:
    """Whether this is an `atexit` handler. Python would not wait for a thread that starts there."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()
