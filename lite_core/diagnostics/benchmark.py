"""Timing whole calls."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable

import attrs
import numpy as np

from lite_core.errors import InputError
from lite_core.predictor import Predictor


@attrs.frozen
class Benchmark:
    runs: int
    first_ms: float
    """The first call, which records the plan. The other figures leave it out."""
    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    calls_per_second: float
    peak_memory_mib: float | None
    """The peak resident set size of the process since it started."""


def bench(predictor: Predictor, samples: Iterable[object]) -> Benchmark:
    """Time `predictor.run` on each sample, copies to and from a GPU included. There must be two or more."""
    seconds = []
    for sample in samples:
        started = time.perf_counter()
        predictor.run(sample)
        seconds.append(time.perf_counter() - started)
    if len(seconds) < 2:
        raise InputError("a benchmark needs at least two calls, since the first is set aside")
    first, *rest = (1e3 * duration for duration in seconds)
    mean = sum(rest) / len(rest)
    p50, p90, p99 = np.percentile(rest, (50, 90, 99)).tolist()
    return Benchmark(len(rest), first, mean, p50, p90, p99, 1e3 / mean, _peak_memory_mib())


def _peak_memory_mib() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
