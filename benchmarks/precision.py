"""Time bfloat16, tf32 and int8 files on the `cpu` target against their peers, in turns.

    python -m benchmarks.precision [bfloat16] [tf32] [int8] [--threads 1 8] [--models NAME ...]

An error is the largest difference from ONNX Runtime's answer for the same file, relative to its largest output.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lite_core
from benchmarks import cpu_engines, cpu_models, quantised_models
from benchmarks.cpu_engines import Feeds, Runner
from benchmarks.turns import Row, paired_ratio, print_table, times_in_turns


def _errors(runners: dict[str, Runner], path: Path, feeds: Feeds) -> dict[str, float]:
    expected = cpu_engines.onnxruntime(path, 1, feeds)(feeds)
    return {name: float(np.abs(run(feeds) - expected).max() / np.abs(expected).max()) for name, run in runners.items()}


def _openvino(path: Path, threads: int, feeds: Feeds) -> dict[str, Runner]:
    """With its default precision, which is bfloat16 on a processor that has it."""
    if not importlib.util.find_spec("openvino"):
        return {}
    shapes = {"openvino": False, "openvino-fixed": True}
    return {
        name: cpu_engines.openvino(path, threads, feeds, fixes_shape=fixes_shape, precision=None)
        for name, fixes_shape in shapes.items()
    }


def _row(runners: dict[str, Runner], ours: dict[str, Runner], feeds: Feeds, rounds: int) -> Row:
    """Times of Lite and its peers, and of Lite's other settings, which are no peers."""
    times = times_in_turns(runners | ours, feeds, rounds)
    row: Row = {name: float(np.median(values)) * 1e3 for name, values in times.items()}
    peers = [name for name in runners if name != "lite"]
    against = {"fastest peer": min(peers, key=row.__getitem__)} if peers else {}
    against |= {name: name for name in (*ours, "onnxruntime") if name in times}
    return row | {f"x {label}": paired_ratio(times, name) for label, name in against.items()}


def time_floats(precision: str, options: argparse.Namespace) -> Iterator[Row]:
    for name in (name for name in cpu_models.SHAPES if name in options.models):
        path, feeds = cpu_models.onnx_file(name), cpu_models.inputs(name)
        for threads in options.threads:
            runners = {"lite": cpu_engines.lite(path, threads, feeds, precision=precision)}
            runners |= _openvino(path, threads, feeds) if precision == "bfloat16" else {}
            row = _row(runners, {"float32": cpu_engines.lite(path, threads, feeds)}, feeds, options.rounds)
            errors = {f"{engine} error": f"{error:.1e}" for engine, error in _errors(runners, path, feeds).items()}
            yield {"model": name, "threads": threads, **row, **errors}


def time_int8(options: argparse.Namespace) -> Iterator[Row]:
    for name in (name for name in quantised_models.NAMES if name in options.models):
        path, feeds = quantised_models.int8_file(name), quantised_models.inputs(name)
        for threads in options.threads:
            runners = {engine: cpu_engines.ENGINES[engine](path, threads, feeds) for engine in ("lite", "onnxruntime")}
            runners |= _openvino(path, threads, feeds) if options.openvino else {}
            twin = cpu_engines.lite(quantised_models.float_file(name), threads, feeds)
            row = _row(runners, {"float32": twin}, feeds, options.rounds)
            error = _errors({"lite": runners["lite"]}, path, feeds)["lite"]
            yield {"model": name, "threads": threads, **row, "error": f"{error:.1e}"}


def main() -> None:
    models = list(dict.fromkeys([*cpu_models.SHAPES, *quantised_models.NAMES]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["bfloat16", "tf32", "int8"])
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--no-openvino", dest="openvino", action="store_false", help="for int8 files")
    options = parser.parse_args()
    print(lite_core.Context("cpu").device.name)
    for part in options.parts:
        rows = []
        for row in time_int8(options) if part == "int8" else time_floats(part, options):
            print(row, file=sys.stderr, flush=True)  # a table takes minutes
            rows.append(row)
        print_table(f"{part}: median ms", rows)


if __name__ == "__main__":
    main()
