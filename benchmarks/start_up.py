"""Time a new process from its start to its first result, with and without `cache=`, against ONNX Runtime. Linux only.

python -m benchmarks.start_up [--rounds 9] [--models det minilm large]
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import cpu_models, scaling_memory
from benchmarks.cpu_engines import Feeds
from benchmarks.turns import Row, print_table
from tests import assets

_PROCESSES = 4
_LARGE_LAYERS = 8
_PROGRAM = """
import sys, numpy as np
engine, path, cache, *names = sys.argv[1:]
feeds = {name: np.load(f"{name}.npy") for name in names}
if engine == "onnxruntime":
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(path, options)
    result = model.run(None, feeds)[0]
else:
    import lite_core
    model = lite_core.load(path, threads=1, cache=cache if engine == "cached" else None)
    result = model.run(feeds)[0]
print(np.abs(result).mean(), flush=True)
sys.stdin.read()
"""
# Every engine gets cached bytecode, as after `pip install`.
_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(assets.CACHE / "bytecode")}


@contextlib.contextmanager
def _process(engine: str, path: Path, feeds: Feeds, folder: Path) -> Iterator[tuple[int, float]]:
    """Its id and a summary of its result, as soon as it has one. It lives until the block ends."""
    command = [sys.executable, "-c", _PROGRAM, engine, path, folder / "cache", *feeds]
    environment = os.environ | _ENVIRONMENT | {"ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, stdin=-1, stdout=-1, cwd=folder, env=environment) as process:
        assert process.stdout is not None
        yield process.pid, float(process.stdout.readline())


def _shared_mebibytes(engine: str, path: Path, feeds: Feeds, folder: Path) -> int:
    """Of several processes together. A page that they share counts once."""
    with contextlib.ExitStack() as stack:
        ids = [stack.enter_context(_process(engine, path, feeds, folder))[0] for _ in range(_PROCESSES)]
        reports = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in ids]
    return sum(int(report.partition("\nPss:")[2].split()[0]) for report in reports) >> 10


def measure(name: str, rounds: int, folder: Path) -> Row:
    if name == "large":
        path, feeds = scaling_memory.write_onnx(_LARGE_LAYERS, folder), {"x": np.ones((1, 4096), np.float32)}
    else:
        path, feeds = cpu_models.onnx_file(name), cpu_models.inputs(name)
    for key, array in feeds.items():
        np.save(folder / key, array)
    times: dict[str, list[float]] = {"cached": [], "lite": [], "onnxruntime": []}
    results = []
    for _ in range(1 + rounds):  # the first fills the caches
        for engine, taken in times.items():
            start = time.perf_counter()
            with _process(engine, path, feeds, folder) as (_, result):
                taken.append(time.perf_counter() - start)
            results.append(result)
    np.testing.assert_allclose(results, results[-1], rtol=2e-3, atol=1e-6)
    row: Row = {"model": name, "file, MiB": path.stat().st_size >> 20}
    row |= {f"{engine}, ms": statistics.median(taken[1:]) * 1e3 for engine, taken in times.items()}
    for engine in ("cached", "lite"):
        row[f"{engine}, ratio"] = statistics.median(np.divide(times["onnxruntime"], times[engine])[1:].tolist())
    return row | {f"{_PROCESSES} x {engine}, MiB": _shared_mebibytes(engine, path, feeds, folder) for engine in times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--models", nargs="+", choices=[*cpu_models.SHAPES, "large"], default=["det", "minilm", "large"]
    )
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    rows = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(name, options.rounds, Path(folder)))
    print_table("A new process, on one thread", rows)


if __name__ == "__main__":
    main()
