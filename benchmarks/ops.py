"""Time single ops on the `cpu` target against ONNX Runtime, and check that their outputs agree.

python -m benchmarks.ops [WORD ...] [--threads 1 2] [--cpu-time] [--growth]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import lite_core as lite
from benchmarks import cpu_engines, turns
from benchmarks.cpu_engines import Feeds, Runner
from benchmarks.op_cases import CASES, GROWING, Case
from tests.onnx.graphs import assert_matches, parsed, reference_session, saved


def _model(case: Case, folder: Path) -> Path:
    model = parsed(f"() => (float y) {{ {case.source} }}", **case.weights or {})
    for name, array in case.feeds.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.node[-1].output)
    return saved(onnx.shape_inference.infer_shapes(model), folder)


def _runners(name: str, case: Case, threads: int) -> dict[str, Runner]:
    with tempfile.TemporaryDirectory() as folder:
        path = _model(case, Path(folder))
        predictor = lite.load(path, threads=threads)
        try:
            assert_matches(predictor, reference_session(path), case.feeds, 1e-4)
        except AssertionError as error:
            raise SystemExit(f"{name}: ONNX Runtime and Lite give different results: {error}") from error
        theirs = cpu_engines.onnxruntime(path, threads, case.feeds)
    return {"lite": lambda feeds: predictor.run(feeds)[0], "onnxruntime": theirs}


def _least_cpu_seconds(run: Runner, feeds: Feeds) -> float:
    times: list[float] = []
    while sum(times) < 0.004:
        start = time.thread_time()
        run(feeds)
        times.append(time.thread_time() - start)
    return min(times)


def _time(name: str, case: Case, threads: int, options: argparse.Namespace) -> turns.Row:
    runners = _runners(name, case, threads)
    if not options.cpu_time:
        return turns.in_turns(runners, case.feeds, options.rounds)
    times = [[_least_cpu_seconds(run, case.feeds) for run in runners.values()] for _ in range(options.rounds)]
    return turns.compared({engine: [least] for engine, least in zip(runners, np.min(times, 0).tolist())})


def _growth(name: str, options: argparse.Namespace) -> turns.Row:
    usual, larger = (_time(name, GROWING[name](factor), 1, options) for factor in (1, 10))
    return {"op": name, **{engine: larger[engine] / usual[engine] for engine in ("lite", "onnxruntime")}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="time only the cases whose names hold one of these")
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine takes")
    parser.add_argument("--cpu-time", action="store_true", help="take the least CPU time, for a busy machine")
    parser.add_argument("--growth", action="store_true", help="compare the times at the usual size and ten times that")
    options = parser.parse_args()
    if options.cpu_time and options.threads != [1]:
        parser.error("--cpu-time measures one thread")
    names = [name for name in (GROWING if options.growth else CASES) if any(w in name for w in options.words or [""])]
    if options.growth:
        turns.print_table("Time at ten times the size, over the usual", [_growth(name, options) for name in names])
        return
    rows = [
        {"op": name, "threads": threads, **_time(name, CASES[name](), threads, options)}
        for name in names
        for threads in options.threads
    ]
    turns.print_table("Least CPU ms" if options.cpu_time else "Median ms", rows)


if __name__ == "__main__":
    main()
