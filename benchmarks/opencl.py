"""Lite's opencl target beside PyTorch on the same NVIDIA card: `python -m benchmarks.opencl [table] [shapes] [start]`.

Times are of a call and the wait for its result, in float32, with the inputs on the GPU. Only `table` needs PyTorch.
`lite profile MODEL --target opencl` times each op.
"""

from __future__ import annotations

import functools
import statistics
import sys

import lite_core as lite
from benchmarks import cpu_models
from benchmarks.gpu_models import Case
from benchmarks.gpu_peers import module_for
from benchmarks.gpu_timing import mean_ms, median_ms, on_device, start_twice

CASES = {name: Case(name, cpu_models.SHAPES[name], "float32") for name in ("det", "rec", "resnet50", "minilm")}

START = """
import time
start = time.perf_counter()
import logging, sys, numpy as np, lite_core as lite
builds = []
logging.getLogger("lite_opencl").setLevel(logging.INFO)
logging.getLogger("lite_opencl").addFilter(builds.append)
lite.load(sys.argv[1], target="opencl", strict=True).run(np.zeros((1, 3, 640, 640), np.float32))
print(f"first result {time.perf_counter() - start:.2f} s after the first import; {len(builds)} programs built")
"""


@functools.cache
def load(name: str) -> lite.Predictor:
    return lite.Predictor(CASES[name].read(), target="opencl", strict=True)


def table() -> None:
    """PyTorch keeps its default of TF32 for convolutions, which accounts for most of the difference."""
    import torch

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    print(load("det").context.device.name)
    print("| case | Lite ms | eager ms | CUDA graph ms | eager / Lite | CUDA graph / Lite | difference |")
    print("| --- " * 7 + "|")
    for case in CASES.values():
        predictor, (module, x) = load(case.model), module_for(case)
        for _ in range(3):
            expected = module(x).cpu().numpy()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            module(x)
        difference = abs(predictor.run(case.inputs())[0] - expected).max() / max(abs(expected).max(), 1)
        sides = [
            (on_device(predictor, case.inputs()), predictor.context.synchronize, 50),
            (functools.partial(module, x), torch.cuda.synchronize, 10),
            (graph.replay, torch.cuda.synchronize, 50),
        ]
        rounds = [[median_ms(*side) for side in sides] for _ in range(5)]
        times = " | ".join(f"{statistics.median(side):.3f}" for side in zip(*rounds))
        ratios = " | ".join(f"{statistics.median(row[peer] / row[0] for row in rounds):.2f}" for peer in (1, 2))
        print(f"| {case} | {times} | {ratios} | {difference:.1e} |")


def shapes() -> None:
    """Sizes that never repeat, and the same sizes again."""
    for name in ("det", "rec"):
        predictor = load(name)
        predictor.run(cpu_models.inputs(name))
        calls = [on_device(predictor, cpu_models.inputs(name, shape)) for shape in cpu_models.unseen_shapes(name)]
        unseen, again = (mean_ms(calls, predictor.context.synchronize) for _ in range(2))
        print(
            f"{name}, {len(calls)} sizes: unseen {unseen:.3f} ms, repeated {again:.3f} ms, ratio {unseen / again:.2f}"
        )


def start() -> None:
    start_twice(START)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, table, shapes)}
    for part in sys.argv[1:] or parts:
        parts[part]()
