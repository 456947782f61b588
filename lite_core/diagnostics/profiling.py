"""Timing each op."""

from __future__ import annotations

import statistics
from collections import Counter
from typing import Any

import attrs

from lite_core.errors import InputError
from lite_core.graph import Node, Origin
from lite_core.predictor import Predictor


@attrs.frozen
class OpTime:
    op: str
    target: str
    kernel: str
    origins: tuple[Origin, ...]
    ms: float
    flops: int
    gflops_per_second: float


@attrs.frozen
class Profile:
    ops: tuple[OpTime, ...]
    """In the order in which they ran. An op in a loop has the sum of its steps."""
    total_ms: float

    def trace(self) -> dict[str, Any]:
        """The ops back to back, with a track per target, in the JSON trace format that Perfetto opens."""
        tracks = {target: i for i, target in enumerate(dict.fromkeys(op.target for op in self.ops), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": target}}
            for target, track in tracks.items()
        ]
        clock = 0
        for op in self.ops:
            length = round(op.ms * 1e6)  # whole nanoseconds, so that rounding never makes two ops overlap
            details = {"kernel": op.kernel, "origins": list(map(str, op.origins)), "GFLOP/s": op.gflops_per_second}
            span = {"ts": clock / 1e3, "dur": length / 1e3}
            events.append({"ph": "X", "pid": 1, "tid": tracks[op.target], "name": op.op, **span, "args": details})
            clock += length + 1
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def profile(predictor: Predictor, sample: object, runs: int = 10) -> Profile:
    """Each op's median time over `runs` calls, by the device's own timer."""
    if runs < 1:
        raise InputError("a profile needs at least one run")
    predictor.run(sample)
    totals = []
    for _ in range(runs):
        timings: list[tuple[Node, float]] = []
        _, variant, sizes = predictor._call([sample], {}, timings=timings)
        totals.append(total := dict.fromkeys((node for node, _ in timings), 0.0))
        for node, seconds in timings:
            total[node] += seconds
    ms = {node: 1e3 * statistics.median(total.get(node, 0) for total in totals) for node in totals[0]}

    # Where one of the model's layers became several nodes, its FLOPs are credited to the slowest.
    worker = {origin: node for node in sorted(ms, key=ms.__getitem__) for origin in node.origins}
    flops: Counter[Node | None] = Counter()
    for origin, count in variant.cost.flops(sizes).items():
        flops[worker.get(origin)] += count
    rows = tuple(
        OpTime(n.op, str(n.target), getattr(n.kernel, "__name__", ""), n.origins, t, flops[n], t and flops[n] / t / 1e6)
        for n, t in ms.items()
    )
    return Profile(rows, sum(ms.values()))
