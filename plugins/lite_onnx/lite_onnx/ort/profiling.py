"""`enable_profiling`: a session's times, in the trace format that ONNX Runtime writes."""

from __future__ import annotations

import json
import os
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np

import lite_core as lite
from lite_onnx.ort.devices import CPU, CUDA

_MOST_EVENTS = 1_000_000  # as in ONNX Runtime


class Profiler:
    """Writes its file at `end`, or else when the session is dropped."""

    def __init__(self, prefix: str, load_started: float) -> None:
        load_took = time.perf_counter() - load_started
        self.start_ns = time.time_ns() - round(load_took * 1e9)
        self._origin = load_started
        self._events: list[dict[str, object]] = []
        self._shapes_seen: set[object] = set()
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")[:-3]
        self._file = f"{prefix}_{stamp}.json"
        self._write = weakref.finalize(self, _write, os.path.abspath(self._file), self._events)
        self._add("Session", "session_initialization", load_started, load_took, {})

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._add("Session", name, start, time.perf_counter() - start, {})

    def time_ops(self, predictor: lite.Predictor, feed: Mapping[str, Any]) -> None:
        """A call's ops run as one program, so they are timed in calls of their own, once for each set of shapes."""
        from lite_core import diagnostics  # it is slow to import

        shapes = tuple((name, np.shape(given)) for name, given in feed.items())
        if shapes in self._shapes_seen:
            return
        self._shapes_seen.add(shapes)
        start = time.perf_counter()
        for op in diagnostics.profile(predictor, feed, runs=1).ops:
            operator, name = (op.origins[0].op, op.origins[0].name) if op.origins else (op.op, op.op)
            provider = CUDA if op.target.startswith("cuda") else CPU
            details = {"op_name": operator, "provider": provider, "fused": [str(origin) for origin in op.origins]}
            self._add("Node", f"{name}_kernel_time", start, op.ms / 1e3, details)
            start += op.ms / 1e3

    def end(self) -> str:
        self._write()
        return self._file

    def _add(self, category: str, name: str, start: float, seconds: float, details: Mapping[str, object]) -> None:
        if len(self._events) < _MOST_EVENTS:
            where = {"cat": category, "pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"dur": round(seconds * 1e6), "ts": round((start - self._origin) * 1e6)}
            self._events.append({**where, **when, "ph": "X", "name": name, "args": details})


def _write(file: str, events: list[dict[str, object]]) -> None:
    with open(file, "w", encoding="utf-8") as stream:
        stream.write("[\n" + ",\n".join(map(json.dumps, events)) + "\n]\n")
