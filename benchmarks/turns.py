"""Timing engines in turns, so that a machine's drift cancels in their ratios."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.cpu_engines import Feeds, Runner

Row = dict[str, Any]


def seconds(run: Runner, feeds: Feeds) -> float:
    start = time.perf_counter()
    run(feeds)
    return time.perf_counter() - start


def turn(run: Runner, feeds: Feeds) -> float:
    """An engine's warm time, after the last one's threads have stopped spinning."""
    time.sleep(0.02)
    return statistics.median(seconds(run, feeds) for _ in range(3 + int(0.03 / seconds(run, feeds))))


def times_in_turns(runners: dict[str, Runner], feeds: Feeds, rounds: int) -> dict[str, Sequence[float]]:
    times = [[turn(run, feeds) for run in runners.values()] for _ in range(rounds)]
    return dict(zip(runners, zip(*times)))


def in_turns(runners: dict[str, Runner], feeds: Feeds, rounds: int) -> Row:
    return compared(times_in_turns(runners, feeds, rounds))


def paired_ratio(times: dict[str, Sequence[float]], peer: str) -> float:
    """How many times as fast as the peer Lite is, in the median turn."""
    return statistics.median(theirs / ours for theirs, ours in zip(times[peer], times["lite"]))


def compared(times: dict[str, Sequence[float]], scale: float = 1e3) -> Row:
    """Each engine's median, and the median of Lite's paired ratios to the fastest peer and to ONNX Runtime."""
    row: Row = {engine: statistics.median(values) * scale for engine, values in times.items()}
    peers = sorted((engine for engine in times if engine != "lite"), key=row.__getitem__)
    labels = {"x fastest": peers[0]} if len(peers) > 1 else {}
    for label, peer in (labels | {"x onnxruntime": "onnxruntime"}).items():
        if peer in times:
            row[label] = paired_ratio(times, peer)
    return row


def print_table(title: str, rows: Sequence[Row]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str.rjust, line, widths))} |" for line in lines), sep="\n", flush=True)


def _cell(value: Any) -> str:
    return f"{value:.{2 if value >= 0.1 else 4}f}" if isinstance(value, float) else str(value or "")
