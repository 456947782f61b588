"""Large products with a bias on the cuda target, beside cuBLAS through PyTorch: `python -m benchmarks.gpu_products`.

Both sides are timed by the GPU's clock, as a CUDA graph that repeats one product ten times on random operands.
"""

from __future__ import annotations

import itertools
import statistics

import numpy as np
import torch

import lite_core as lite
from lite_core import diagnostics
from lite_core.graph import GraphBuilder, Port
from lite_core.ops import FcParam
from lite_core.sizes import symbol

TRANSFORMER_ROWS = (1024, 1576, 4096, 6304)  # BERT-base's 128 tokens and ViT-B/16's 197, at batches of 8 and 32
CASES = {
    (4096, 4096): (4096,),
    **dict.fromkeys([(768, 2304), (768, 768), (768, 3072), (3072, 768)], TRANSFORMER_ROWS),
    (768, 30522): (1024,),  # BERT's vocabulary, which is no multiple of 8
    (1001, 1024): (8192,),
}
REPEATS, TIMINGS, ROUNDS = 10, 3, 5  # the first two as in Lite's own profiles


def load(weight: np.ndarray, bias: np.ndarray, precision: str) -> lite.Predictor:
    b = GraphBuilder()
    x = b.input(lite.TensorType(weight.dtype, (symbol("rows"), len(weight))))
    y = b.apply(FcParam(), x, b.constant(weight), b.constant(bias))
    return lite.Predictor(b.model([Port("x", x)], [Port("y", y)]), target="cuda", precision=precision, strict=True)


def cublas_graph(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            torch.nn.functional.linear(x, weight, bias)
    return graph


def graph_ms(graph: torch.cuda.CUDAGraph) -> float:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMINGS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return min(start.elapsed_time(end) for start, end in itertools.pairwise(events)) / REPEATS


def compare(predictor: lite.Predictor, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> str:
    operands = [torch.from_numpy(array).cuda() for array in (x, weight.T.copy(), bias)]
    difference = abs(predictor.run(x)[0] - torch.nn.functional.linear(*operands).cpu().numpy()).max()
    graph = cublas_graph(*operands)
    rounds = [(diagnostics.profile(predictor, x, runs=1).total_ms, graph_ms(graph)) for _ in range(ROUNDS)]
    ours, theirs = (1e3 * statistics.median(side) for side in zip(*rounds))
    teraflops = 2 * len(x) * weight.size / ours / 1e6
    return f"{ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} | {teraflops:.0f} | {difference:.0e}"


def main() -> None:
    rng = np.random.default_rng(0)
    print(torch.cuda.get_device_name())
    print("| precision | M x K x N | Lite µs | cuBLAS µs | ratio | Lite TFLOP/s | difference |")
    print("| --- " * 7 + "|")
    for precision, dtype in (("float16", np.float16), ("tf32", np.float32), ("float32", np.float32)):
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        for (depth, columns), row_counts in CASES.items():
            weight = (rng.standard_normal((depth, columns), np.float32) / depth**0.5).astype(dtype)
            bias = rng.standard_normal(columns).astype(dtype)
            predictor = load(weight, bias, precision)
            for rows in row_counts:
                x = rng.standard_normal((rows, depth), np.float32).astype(dtype)
                print(f"| {precision} | {rows} x {depth} x {columns} | {compare(predictor, x, weight, bias)} |")


if __name__ == "__main__":
    main()
