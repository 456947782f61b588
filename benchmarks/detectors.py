"""Time the `cpu` target against ONNX Runtime on detectors, from image to boxes, and compare their detections.

    python -m benchmarks.detectors [NAME ...] [--threads 1 2] [--rounds 5] [--cpu-time]

Each round has a new picture, so the numbers of boxes vary as they do in use. The first run exports the models, in
environments of their own.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import lite_core as lite
from benchmarks import cpu_engines, turns
from benchmarks.detector_images import SIZES, picture
from tests import assets

FOLDER = assets.CACHE / "networks"
_LEAST_MATCHED = 0.95  # rounding may reorder two close scores, and so change which of two boxes survives


def files(name: str) -> tuple[Path, Path]:
    """What Lite reads, and what ONNX Runtime does."""
    onnx, is_paddle = FOLDER / f"{name}.onnx", name == "ppyoloe"
    if not onnx.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        if is_paddle:
            python = assets.python_with("paddlepaddle==2.6.2", "numpy<2", "setuptools", "paddle2onnx==1.3.1")
        else:
            python = assets.python_with("torch==2.14.1", "torchvision==0.29.1", "transformers", "onnx")
        module = "benchmarks.detectors_paddle" if is_paddle else "benchmarks.detectors_torch"
        subprocess.run([python, "-W", "ignore", "-m", module, FOLDER, name], check=True, cwd=Path(__file__).parents[1])
    return FOLDER / name if is_paddle else onnx, onnx


def _rows(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """A row of numbers for each detection. A mask counts by its mean."""
    if len(outputs) == 2:  # Paddle's rows, and their count
        return outputs[0]
    return np.column_stack([x.mean((1, 2, 3)) * 100 if x.ndim == 4 else x for x in outputs])


def matched(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """The share of the detections that both have, in any order."""
    a, b = _rows(ours), _rows(theirs)
    is_close = np.isclose(a[:, None], b, rtol=2e-3, atol=2e-2).all(2)
    return float(min(is_close.any(0).sum(), is_close.any(1).sum()) / max(len(a), len(b))) if len(a) + len(b) else 1.0


def _time(name: str, threads: int, rounds: int, clock: Callable[[], float]) -> turns.Row:
    ours, onnx = files(name)
    start = clock()
    predictor = lite.load(ours, threads=threads, strict=True)
    load_seconds, session = clock() - start, cpu_engines.onnxruntime_session(onnx, threads)
    runners = {"lite": predictor.run, "onnxruntime": lambda feeds: session.run(None, feeds)}
    times: dict[str, list[float]] = {engine: [] for engine in runners}
    shares, counts = [], []
    for seed in range(rounds + 1):
        feeds, outputs = {"x": picture(*SIZES[name], seed)}, []
        for engine, run in runners.items():
            time.sleep(0.02)  # the other engine's threads stop spinning
            start = clock()
            outputs.append(run(feeds))
            times[engine] += [clock() - start] if seed else []
        shares.append(matched(*outputs))
        counts.append(len(outputs[1][0]))
    if statistics.mean(shares) < _LEAST_MATCHED:
        raise SystemExit(f"{name}: ONNX Runtime and Lite give different detections; the shares that match are {shares}")
    row = {"network": name, "threads": threads, "boxes": f"{min(counts)} to {max(counts)}"}
    return row | {"matched": statistics.mean(shares), "load s": load_seconds} | turns.compared(dict(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SIZES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="pictures that each engine is timed on")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    rows = [_time(name, n, options.rounds, clock) for name in options.names or SIZES for n in options.threads]
    turns.print_table("Median ms", rows)


if __name__ == "__main__":
    main()
