"""Time the `cpu` target against ONNX Runtime, OpenVINO and MNN, in turns, in one run.

    python -m benchmarks.cpu [--threads 1 2] [--models det rec] [--parts models unseen] [--json results.json]

A peer that is not installed is left out. Every peer's output is checked against Lite's before it is timed.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import statistics
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cpu_engines, cpu_models
from benchmarks.cpu_engines import Runner
from benchmarks.turns import Row, compared, in_turns, print_table, seconds, turn

_PACKAGES = {"onnxruntime": "onnxruntime", "openvino": "openvino", "openvino-fixed": "openvino", "mnn": "MNN"}
_TOLERANCE = 2e-3


def _open(engine: str, name: str, threads: int) -> Runner:
    path = cpu_models.lite_file(name) if engine == "lite" else cpu_models.onnx_file(name)
    return cpu_engines.ENGINES[engine](path, threads, cpu_models.inputs(name))


def _checked_runners(name: str, threads: int, peers: Iterable[str]) -> dict[str, Runner]:
    runners, feeds = {engine: _open(engine, name, threads) for engine in ("lite", *peers)}, cpu_models.inputs(name)
    ours = runners["lite"](feeds)
    for engine, run in runners.items():
        theirs = run(feeds)
        if theirs.shape != ours.shape or not np.abs(theirs - ours).max() <= _TOLERANCE * max(1, np.abs(ours).max()):
            raise SystemExit(f"{name}: {engine} and Lite give different results")
    return runners


def time_models(options: argparse.Namespace) -> Iterable[Row]:
    """Median ms of a repeated shape"""
    from benchmarks.cpu_floors import floor_seconds

    for name in options.models:
        for threads in options.threads:
            runners, feeds = _checked_runners(name, threads, options.peers), cpu_models.inputs(name)
            times = in_turns(runners, feeds, options.rounds)
            yield {"model": name, "threads": threads, "floor": floor_seconds(name, threads) * 1e3, **times}


def time_unseen_shapes(options: argparse.Namespace) -> Iterable[Row]:
    """ms per megapixel when every shape is new; `unseen/warm` is Lite's total over that for the same shapes again"""
    for name in (name for name in ("det", "rec") if name in options.models):
        threads, shapes = options.threads[0], cpu_models.unseen_shapes(name)
        runners = _checked_runners(name, threads, (peer for peer in options.peers if peer != "openvino-fixed"))
        totals, again = dict.fromkeys(runners, 0.0), 0.0
        for feeds in (cpu_models.inputs(name, shape) for shape in shapes):
            for engine, run in runners.items():
                totals[engine] += seconds(run, feeds)
        # Paired with no peer in between, which would leave only the first call with cold caches.
        fresh, first = _open("lite", name, threads), 0.0
        fresh(cpu_models.inputs(name))
        for feeds in (cpu_models.inputs(name, shape) for shape in shapes):
            first, again = first + seconds(fresh, feeds), again + seconds(fresh, feeds)
        megapixels = sum(shape[2] * shape[3] for shape in shapes) / 1e6
        rates = compared({engine: [total] for engine, total in totals.items()}, 1e3 / megapixels)
        yield {"model": name, "threads": threads, **rates, "unseen/warm": first / again}


def _peak_mebibytes(engine: str) -> float:
    path = cpu_models.lite_file("det") if engine == "lite" else cpu_models.onnx_file("det")
    command = [sys.executable, "-m", "benchmarks.cpu_process", engine, str(path)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1]).split()[-1])


def measure_processes(options: argparse.Namespace) -> Iterable[Row]:
    """det on one thread, each engine in a process of its own"""
    engines = ["lite", *(peer for peer in options.peers if peer != "openvino-fixed")]
    yield {"measure": "peak MiB, 30 unseen sizes", **compared({name: [_peak_mebibytes(name)] for name in engines}, 1)}


def measure_scaling(options: argparse.Namespace) -> Iterable[Row]:
    """det's time, and the memory of its tensors, for ten times the input"""

    def memory(shape: tuple[int, ...]) -> int:
        run, feeds = _open("lite", "det", 1), cpu_models.inputs("det", shape)
        tracemalloc.start()
        run(feeds)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    run, small = _open("lite", "det", 1), cpu_models.SHAPES["det"]
    for label, large in (("pixels", (1, 3, 1280, 3200)), ("batch", (10, 3, 640, 640))):
        assert math.prod(large) == 10 * math.prod(small)
        feeds = [cpu_models.inputs("det", shape) for shape in (large, small)]
        ratios = [turn(run, feeds[0]) / turn(run, feeds[1]) for _ in range(options.rounds)]
        yield {"ten times the": label, "x time": statistics.median(ratios), "x memory": memory(large) / memory(small)}


_PARTS: dict[str, Callable[[argparse.Namespace], Iterable[Row]]] = {
    "models": time_models,
    "unseen": time_unseen_shapes,
    "processes": measure_processes,
    "scaling": measure_scaling,
}


def main() -> None:
    import lite_core

    installed = [peer for peer, package in _PACKAGES.items() if importlib.util.find_spec(package)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=cpu_models.SHAPES, default=list(cpu_models.SHAPES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="*", choices=installed, default=installed)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    results: dict[str, Any] = {"device": lite_core.Context("cpu").device.name}
    print(results["device"])
    for part in options.parts:
        results[part] = list(_PARTS[part](options))
        print_table(_PARTS[part].__doc__ or part, results[part])
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
