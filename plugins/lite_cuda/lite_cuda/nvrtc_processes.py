"""Compiling in short-lived processes while many kernels are wanted at once.

NVRTC parses under one lock for the whole process, for about a quarter of a kernel's time. So threads wait for each
other, and beyond the fourth they gain nothing.
"""

from __future__ import annotations

import logging
import marshal
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from cuda import pathfinder

_log = logging.getLogger("lite_core.cuda")

_SCRIPT = Path(__file__).with_name("nvrtc_script.py")
_USEFUL_THREADS = 4
_MOST_PROCESSES = 28


def _can_start_python() -> bool:
    """In a frozen or embedding program, `sys.executable` is that program."""
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not getattr(sys, "frozen", False)
    return is_python and _SCRIPT.is_file()


def most_processes() -> int:
    """Two for each core, since the kernels that a call waits for start while others are still being compiled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(2 * cores, _MOST_PROCESSES) if cores > _USEFUL_THREADS else 0


class NvrtcProcesses:
    def __init__(self, most: int, threads: int = 1) -> None:
        self._threads, self._processes = threading.Semaphore(threads), threading.Semaphore(most)
        self._works = _can_start_python()

    def cubin(self, name: str, text: str, options: Sequence[str], in_this_process: Callable[[], bytes]) -> bytes:
        """If another process fails, this one compiles the kernel, and so reports any error in it."""
        if self._threads.acquire(blocking=False):
            try:
                return in_this_process()
            finally:
                self._threads.release()
        if self._works and self._processes.acquire(blocking=False):
            try:
                return _in_another_process(name, text, options)
            except (OSError, RuntimeError, EOFError, ValueError, subprocess.SubprocessError) as error:
                _log.info("NVRTC failed in a process of its own, so only threads compile from now on: %s", error)
                self._works = False
            finally:
                self._processes.release()
        return in_this_process()


def _in_another_process(name: str, text: str, options: Sequence[str]) -> bytes:
    library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path  # the one that CuPy has loaded
    job = marshal.dumps((library, name.encode(), text.encode(), [option.encode() for option in options]))
    done = subprocess.run([sys.executable, "-I", "-S", _SCRIPT], input=job, capture_output=True, check=True)
    return marshal.loads(done.stdout)
