"""Time `lite.load` against the creation of an ONNX Runtime session, at its default optimisation level.

    python -m benchmarks.loading [NAME or FILE.onnx ...] [--threads 1]

Both libraries are imported, and the files are in the page cache, before the clock starts.
"""

from __future__ import annotations

import argparse
import gc
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import cpu_engines, cpu_models, networks, turns


def _files(names: Sequence[str]) -> Iterator[tuple[str, Path, Path]]:
    """Each network's name, what Lite reads, and the ONNX file. Networks that differ only in their inputs come once."""
    seen = set()
    for name in names:
        if name in cpu_models.SHAPES:
            ours, theirs = cpu_models.lite_file(name), cpu_models.onnx_file(name)
        elif name in networks.NETWORKS:
            network = networks.NETWORKS[name]()
            ours, theirs = network.paddle or network.onnx, network.onnx
        else:
            ours = theirs = Path(name)
        if ours not in seen:
            seen.add(ours)
            yield name, ours, theirs


def _seconds(load: Callable[[], object], clock: Callable[[], float]) -> float:
    """With the collection that the load leaves due, and without the time to free the model."""
    gc.collect()
    start = clock()
    loaded = load()
    gc.collect(0)
    elapsed = clock() - start
    del loaded
    return elapsed


def _time(ours: Path, theirs: Path, threads: int, rounds: int, clock: Callable[[], float]) -> turns.Row:
    loads = (
        lambda: cpu_engines.lite(ours, threads, {}, strict=False),
        lambda: cpu_engines.onnxruntime(theirs, threads, {}),
    )
    _warm_up, *pairs = ([_seconds(load, clock) for load in loads] for _ in range(1 + rounds))
    lite, onnxruntime = (statistics.median(times) * 1e3 for times in zip(*pairs))
    return {"lite": lite, "onnxruntime": onnxruntime, "ratio": statistics.median(a / b for a, b in pairs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = [*cpu_models.SHAPES, *networks.NETWORKS]
    parser.add_argument("names", nargs="*", metavar="NAME", default=known, help=", ".join(known))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--cpu-time", action="store_true", help="which is steadier on a busy machine")
    options = parser.parse_args()
    networks.FOLDER.mkdir(parents=True, exist_ok=True)
    clock = time.process_time if options.cpu_time else time.perf_counter
    rows = [
        {"network": name, **_time(ours, theirs, options.threads, options.rounds, clock)}
        for name, ours, theirs in _files(options.names)
    ]
    turns.print_table("Median ms to load, and the median of Lite's time over ONNX Runtime's", rows)


if __name__ == "__main__":
    main()
