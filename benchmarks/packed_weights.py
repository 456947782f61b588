"""Time MatMulNBits on `cpu` in turns with ONNX Runtime, and compare their loading and their memory. Linux only.

    python -m benchmarks.packed_weights [--threads 1 8] [--rows 1 128] [--levels 0 4] [--bits 4] [--mebibytes 400]

A model is the products of a language model's layers, with seeded weights, repeated until they outgrow the caches.
To time both engines without VNNI or AVX-512, preload hide_avx512.c.
"""

from __future__ import annotations

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import cpu_engines
from benchmarks.scaling_memory import resident_mebibytes
from benchmarks.turns import Row, in_turns, print_table

SHAPES = {"SmolLM2-135M": (576, 1536), "Llama-3.2-1B": (2048, 8192)}
"""The widths of the residual stream and of the feed-forward layer."""
ENGINES = {"lite": cpu_engines.lite, "onnxruntime": cpu_engines.onnxruntime}


def write_model(path: Path, widths: tuple[int, int], level: int, mebibytes: int, options: argparse.Namespace) -> None:
    import onnx

    from tests.onnx.graphs import parsed

    rng, (narrow, wide), bits, block = np.random.default_rng(0), widths, options.bits, options.block_size
    layer = [(narrow, narrow), (narrow, wide), (wide, narrow)]
    layer_bytes = sum(depth * columns for depth, columns in layer) * (bits / 8 + 4 / block)
    products = layer * max(1, round(mebibytes * 2**20 / layer_bytes))
    nodes, weights = [], {}
    for i, (depth, columns) in enumerate(products):
        blocks = depth // block
        weights[f"w{i}"] = rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        # Signs and sizes that keep the activations near 1.
        weights[f"s{i}"] = rng.standard_normal((columns, blocks), np.float32) * (12 / depth) ** 0.5 / 2**bits
        if options.zero_points:
            values = rng.integers(-1, 1, (columns, -(-blocks * bits // 8)), endpoint=True) + (1 << bits - 1)
            weights[f"z{i}"] = (values * (255 // (2**bits - 1))).astype(np.uint8)
        settings = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
        operands = f"h{i}, w{i}, s{i}" + f", z{i}" * options.zero_points
        nodes.append(f"h{i + 1} = com.microsoft.MatMulNBits<{settings}>({operands})")
    graph = f"(float[rows,{narrow}] h0) => (float h1, float h{len(products)}) {{ {' '.join(nodes)} }}"
    onnx.save(parsed(graph, domains=["com.microsoft"], **weights), path)


def speed_rows(path: Path, width: int, options: argparse.Namespace) -> Iterator[Row]:
    """The error is that of the first product, since a quantised input magnifies the last digits of those before it."""
    for threads in options.threads:
        runners = {name: engine(path, threads, {}) for name, engine in ENGINES.items()}
        for rows in options.rows:
            feeds = {"h0": np.random.default_rng(0).standard_normal((rows, width), np.float32)}
            ours, theirs = (run(feeds) for run in runners.values())
            error = np.abs(ours - theirs).max() / np.abs(theirs).max()
            times = in_turns(runners, feeds, options.rounds)
            speed = path.stat().st_size / times["lite"] / 1e6
            yield {"threads": threads, "rows": rows, **times, "lite, GB/s": speed, "error": f"{error:.0e}"}


def measure_loading(engine: str, path: Path, width: int) -> Row:
    ENGINES[engine](path.with_stem("small"), 1, {})  # so that imports do not count
    before, start, size = resident_mebibytes(), time.perf_counter(), path.stat().st_size / 2**20
    run = ENGINES[engine](path, 1, {})
    seconds = time.perf_counter() - start
    run({"h0": np.ones((1, width), np.float32)})
    held = {"resident": resident_mebibytes() - before, "peak": resident_mebibytes("VmHWM") - before}
    return {"load, s": seconds, **{f"{name} / file": mebibytes / size for name, mebibytes in held.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--rows", nargs="*", type=int, default=[1, 128])
    parser.add_argument("--levels", nargs="+", type=int, default=[0, 4], help="accuracy levels; 4 allows int8")
    parser.add_argument("--bits", type=int, choices=(2, 4, 8), default=4)
    parser.add_argument("--block-size", type=int, default=32)
    parser.add_argument("--zero-points", action="store_true")
    parser.add_argument("--mebibytes", type=int, default=400, help="of each model")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--loading", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        engine, path, width = options.measure
        print(json.dumps(measure_loading(engine, Path(path), int(width))))
        return
    speeds, loads = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for shape, level in itertools.product(options.shapes, options.levels):
            case, width = {"shapes of": shape, "level": str(level)}, SHAPES[shape][0]
            write_model(path, SHAPES[shape], level, options.mebibytes, options)
            write_model(path.with_stem("small"), (256, 256), level, 0, options)
            speeds += [case | row for row in speed_rows(path, width, options)]
            for engine in ENGINES if options.loading else ():
                command = [sys.executable, "-m", "benchmarks.packed_weights", "--measure", engine, path, str(width)]
                loads.append(case | {"engine": engine} | json.loads(subprocess.check_output(command)))
    for title, rows in (("Milliseconds a call", speeds), ("Loading, in a fresh process", loads)):
        if rows:
            print_table(title, rows)


if __name__ == "__main__":
    main()
