"""Time PP-OCRv4 from its ONNX files and from its Paddle files, in turns: python -m benchmarks.formats [target]"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import lite_core as lite
from benchmarks.cpu_models import OCR, SHAPES
from tests import assets

FORMATS = ("paddle", "onnx")


def _milliseconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    call(*arguments, **options)
    return 1e3 * (time.perf_counter() - started)


def _row(name: str, rounds: int, **options: Any) -> str:
    paths = [assets.ocr_model(name, format) for format in FORMATS]
    predictors = [lite.load(path, strict=True, **options) for path in paths]
    x = np.random.default_rng(0).normal(size=SHAPES[name]).astype(np.float32)
    np.testing.assert_allclose(*(predictor.run(x)[0] for predictor in predictors), atol=4e-4)
    pairs = []
    for turn in range(rounds):
        order = slice(None, None, -1 if turn % 2 else 1)  # neither always runs on the other's warm caches
        pairs.append([_milliseconds(predictor.run, x) for predictor in predictors[order]][order])
    runs = [statistics.median(times) for times in zip(*pairs)]
    ratio = statistics.median(onnx / paddle for paddle, onnx in pairs)
    loads = [min(_milliseconds(lite.load, path, **options) for _ in range(3)) for path in paths]
    kernels = [sorted(placed.kernel for placed in predictor.placement) for predictor in predictors]
    cells = (name, *(f"{t:.2f}" for t in runs), f"{ratio:.3f}", *(f"{t:.0f}" for t in loads))
    return f"| {' | '.join(cells)} | {'yes' if kernels[0] == kernels[1] else 'no'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    print("| model | Paddle, ms | ONNX, ms | paired ratio | Paddle load, ms | ONNX load, ms | same kernels |")
    print("| --- " * 7 + "|")
    for name in OCR:
        print(_row(name, options.rounds, target=options.target, threads=options.threads), flush=True)


if __name__ == "__main__":
    main()
