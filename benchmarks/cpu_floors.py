"""The least time that a model's layers could take on this machine, computed directly.

Each convolution and product costs the larger of its FLOPs at the peak rate and its weights at the memory's bandwidth.
Activations are taken to stay in cache. Winograd's algorithm does fewer FLOPs, so it can go below this floor.
"""

from __future__ import annotations

import functools
import math
import timeit
from collections.abc import Iterator

import numpy as np

import lite_core as lite
from benchmarks import cpu_models
from lite_core.graph import GraphBuilder, Port
from lite_core.sizes import Size
from lite_core.sizes.evaluate import evaluate


@functools.cache
def peak_flops() -> float:
    """Of one thread: the best rate of a long run of matrix products that fit in cache."""
    b, rows, size, count = GraphBuilder(), 96, 192, 8
    y = x = b.input(lite.TensorType(np.float32, (rows, size)))
    weight = b.constant(np.eye(size), np.float32)
    for _ in range(count):
        y = b.unary("relu", b.linear(y, weight))
    predictor, data = lite.Predictor(b.model([Port("x", x)], [Port("y", y)]), threads=1), np.ones((rows, size), "f")
    return 2 * count * rows * size * size / min(timeit.repeat(lambda: predictor.run(data), number=1, repeat=1000))


@functools.cache
def bandwidth() -> float:
    """Bytes a second that one thread reads from memory."""
    data = np.ones(64 << 20, np.int32)
    return data.nbytes / min(timeit.repeat(data.max, number=1, repeat=5))


def _layers(name: str) -> Iterator[tuple[float, float]]:
    """The FLOPs and weight bytes of each."""
    graph = lite.read_model(cpu_models.lite_file(name)).graph
    axes = (pair for value in graph.inputs for pair in zip(value.shape, cpu_models.SHAPES[name]))
    known = {size: length for size, length in axes if isinstance(size, Size)}
    for node in graph.nodes:
        if node.op not in ("conv2d", "conv2d_transpose", "fc", "matmul"):
            continue
        x, weight, out = ([evaluate(size, known) for size in value.shape] for value in (*node.inputs[:2], node.output))
        if node.op.startswith("conv"):
            products = math.prod(out if node.op == "conv2d" else x) * math.prod(weight[1:])
        else:
            products = math.prod(out) * x[-2 if getattr(node.param, "transpose_x", False) else -1]
        yield 2 * products, 4 * math.prod(weight) * node.inputs[1].is_constant


def floor_seconds(name: str, threads: int) -> float:
    return sum(max(flops / peak_flops(), size / bandwidth()) for flops, size in _layers(name)) / threads
