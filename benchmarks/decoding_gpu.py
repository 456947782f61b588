"""The decoding benchmark's rows for CUDA: seeded float16 weights, against `torch.compile` with a static cache."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import decoding_models as models
from benchmarks.gpu_timing import median_ms
from benchmarks.turns import Row
from tests.onnx.decoders import Shape, decoder, seeded_weights, tokens_after

SHAPES = {
    "135M": Shape(models.LAYERS, models.HEADS, models.SHARED_HEADS, models.DEPTH, models.HIDDEN, models.WORDS),
    "1B": Shape(16, 32, 8, 64, 8192, 128256),
}
_STEPS = 32


def torch_step(shape: Shape, weights: Mapping[str, Any], caches: Sequence[Any]) -> Callable[[Any, Any], Any]:
    """The logits for one token [1, 1] at a position [1]. Each cache is [1, heads, capacity, depth], keys first."""
    import torch
    from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

    def step(token: Any, position: Any) -> Any:
        def normed(x: Any, name: str) -> Any:
            return rms_norm(x, x.shape[-1:], weights[f"{name}_weight"], 1e-5)

        def rotated(x: Any) -> Any:
            low, high = x.chunk(2, -1)
            return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

        x, cos, sin = weights["embedding"][token], weights["cos_table"][position], weights["sin_table"][position]
        is_seen = (torch.arange(caches[0].shape[2], device=x.device) <= position).view(1, 1, 1, -1)
        for i, (keys, values) in enumerate(zip(caches[::2], caches[1::2])):
            q, k, v = ((normed(x, f"first{i}") @ weights[f"w{name}{i}"]).view(1, -1, 1, shape.depth) for name in "qkv")
            keys.index_copy_(2, position, rotated(k))
            values.index_copy_(2, position, v)
            rows = rotated(q).view(1, shape.shared_heads, -1, shape.depth)
            x = x + scaled_dot_product_attention(rows, keys, values, is_seen).reshape(x.shape) @ weights[f"wo{i}"]
            y = normed(x, f"second{i}")
            x = x + (silu(y @ weights[f"wgate{i}"]) * (y @ weights[f"wup{i}"])) @ weights[f"wdown{i}"]
        return normed(x, "final") @ weights["unembedding"]

    return step


def _compiled(shape: Shape, weights: Mapping[str, Any], cache: np.ndarray) -> Callable[[int], np.ndarray]:
    """A step at some position, as one CUDA graph, with the download of its logits."""
    import torch

    padded = np.pad(cache, [(0, 0), (0, 0), (0, _STEPS), (0, 0)])
    caches = [torch.tensor(padded, device="cuda") for _ in range(2 * shape.layers)]
    token, position = torch.full((1, 1), 7, device="cuda"), torch.full((1,), cache.shape[2], device="cuda")
    torch.compiler.reset()
    step, graph = torch.compile(torch_step(shape, weights, caches), fullgraph=True), torch.cuda.CUDAGraph()
    for _ in range(3):
        step(token, position)
    with torch.cuda.graph(graph):
        logits = step(token, position)

    def run(at: int) -> np.ndarray:
        position.fill_(at)
        graph.replay()
        return logits.cpu().numpy()

    return run


def _ms_a_step(run: Callable[[int], object], context: int) -> float:
    ends = [(run(position), time.perf_counter())[1] for position in range(context, context + _STEPS)]
    return 1e3 * float(np.median(np.diff(ends)))


def rows(name: str, contexts: Sequence[int], rounds: int) -> Iterator[Row]:
    import torch

    shape, positions = SHAPES[name], max(contexts) + _STEPS
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save_model(decoder("plain", shape, np.float16, positions), path, save_as_external_data=True)
        engine = models.lite(path, 1, "cuda", "float16")
    weights = {key: torch.tensor(x, device="cuda") for key, x in seeded_weights(shape, np.float16, positions).items()}
    read = sum(x.nbytes for key, x in weights.items() if key != "embedding")
    source = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
    bytes_a_ms = 2 * source.nbytes / median_ms(source.clone, torch.cuda.synchronize)
    for context in contexts:
        cache = np.random.default_rng(0).standard_normal((1, shape.shared_heads, context, shape.depth)).astype("f2")
        state = {f"past_{kind}_{i}": cache for i in range(shape.layers) for kind in ("key", "value")}

        def ours() -> Callable[[int], np.ndarray]:
            stream = engine(state)  # noqa: B023
            return lambda position: stream(tokens_after([[7]], position))

        theirs = _compiled(shape, weights, cache)
        np.testing.assert_allclose(ours()(context), theirs(context), atol=0.25)
        times = [(_ms_a_step(ours(), context), _ms_a_step(theirs, context)) for _ in range(rounds)]
        lite_ms, peer_ms = map(statistics.median, zip(*times))
        floor = (read + len(state) * cache.nbytes) / bytes_a_ms
        row = {"case": f"{name}, context {context}", "lite, ms": lite_ms, "torch.compile, ms": peer_ms}
        yield row | {
            "x": statistics.median(b / a for a, b in times),
            "floor, ms": floor,
            "floor / lite": floor / lite_ms,
        }
