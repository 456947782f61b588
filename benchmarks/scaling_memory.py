"""Resident memory for `benchmarks.scaling`: of a large model, and of a service after a peak. Linux only.

Each figure comes from a fresh process that runs this file, and imports nothing but Lite before it measures.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import lite_core as lite
from benchmarks import cpu_models
from benchmarks.turns import Row

_WIDTH = 4096
_LAYER_MIB = 64
_ORDINARY, _HUGE = (1, 3, 320, 320), (1, 3, 2560, 2560)
_BURST_THREADS, _BURST_SHAPE = 8, (1, 3, 960, 960)
_LATER_CALLS = 30
_IDLE_SECONDS = 11


def weight_rows(mebibytes: int, target: str) -> list[Row]:
    rows = []
    for name, write in _LARGE_MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = write(max(mebibytes // _LAYER_MIB, 1), Path(folder))
            size = sum(file.stat().st_size for file in Path(folder).iterdir()) / 2**20
            figures = _in_fresh_process("weights", str(path), target)
        rows.append({"model": name, "file, MiB": round(size), **{key: held / size for key, held in figures.items()}})
    return rows


def service_rows(target: str) -> list[Row]:
    path = str(cpu_models.lite_file("det"))
    return [
        {"peak": peak, "followed by": sequel, **_in_fresh_process("service", path, target, peak, sequel)}
        for peak in ("one huge image", "a burst")
        for sequel in (f"{_LATER_CALLS} calls", f"{_IDLE_SECONDS} idle seconds")
    ]


def _in_fresh_process(*arguments: str) -> dict[str, float]:
    return json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.scaling_memory", *arguments]))


def _layer(index: int) -> np.ndarray:
    return (np.random.default_rng(index).random((_WIDTH, _WIDTH), np.float32) - 0.5) / 32


def write_onnx(layers: int, folder: Path, *, external: bool = False, two_inputs: bool = False) -> Path:
    import onnx

    from tests.onnx.graphs import parsed

    inputs = f"float[n,{_WIDTH}] x" + f", float[n,{_WIDTH}] z" * two_inputs
    body = "h0 = Add(x, z) " if two_inputs else "h0 = Identity(x) "
    body += " ".join(f"m{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(m{i})" for i in range(layers))
    model = parsed(f"({inputs}) => (float h{layers}) {{ {body} }}")
    for i in range(layers):
        model.graph.initializer.append(onnx.numpy_helper.from_array(_layer(i), f"w{i}"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights")
    return folder / "model.onnx"


def _paddle(layers: int, folder: Path) -> Path:
    from lite_paddle.formats.schema import ProgramMessage
    from tests.paddle.programs import operator, variable, weight_record

    weights = [f"w{i:04}" for i in range(layers)]  # the file holds them in the order of their names
    operators = [operator("feed", {}, {"Out": "h0"}, col=0)]
    for i, weight in enumerate(weights):
        operators.append(operator("matmul_v2", {"X": f"h{i}", "Y": weight}, {"Out": f"m{i}"}))
        operators.append(operator("tanh", {"X": f"m{i}"}, {"Out": f"h{i + 1}"}))
    operators.append(operator("fetch", {"X": f"h{layers}"}, {}, col=0))
    variables = [variable("h0", [-1, _WIDTH]), *(variable(weight, [_WIDTH, _WIDTH], True) for weight in weights)]
    program = ProgramMessage(blocks=[{"index": 0, "parent": -1, "variables": variables, "operators": operators}])
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())
    with open(folder / "model.pdiparams", "wb") as file:
        file.writelines(weight_record(_layer(i)) for i in range(layers))
    return folder


_LARGE_MODELS: dict[str, Callable[[int, Path], Path]] = {
    "ONNX": write_onnx,
    "ONNX, external weights": lambda layers, folder: write_onnx(layers, folder, external=True),
    "ONNX, two inputs that share an axis": lambda layers, folder: write_onnx(layers, folder, two_inputs=True),
    "Paddle": _paddle,
}


def resident_mebibytes(field: str = "VmRSS") -> float:
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def _measure_weights(path: str, target: str) -> dict[str, float]:
    lite.Context(target)  # imports the plugins
    before = resident_mebibytes()
    predictor = lite.load(path, target=target)
    loaded = resident_mebibytes()
    predictor.run(*(np.ones((1, _WIDTH), np.float32) for _ in predictor.inputs))
    return {
        "loaded": loaded - before,
        "after a call": resident_mebibytes() - before,
        "peak": resident_mebibytes("VmHWM") - before,
    }


def _measure_service(path: str, target: str, peak: str, sequel: str) -> dict[str, int]:
    predictor = lite.load(path, target=target)
    together = threading.Barrier(_BURST_THREADS)

    def serve(shape: tuple[int, ...], calls: int) -> None:
        x = np.ones(shape, np.float32)
        for _ in range(calls):
            predictor.run(x)

    def join_burst(_: int) -> None:
        together.wait()
        serve(_BURST_SHAPE, 3)

    with ThreadPoolExecutor(_BURST_THREADS) as threads:  # which live on, as a server's do
        serve(_ORDINARY, 3)
        before = resident_mebibytes()
        if peak == "a burst":
            list(threads.map(join_burst, range(_BURST_THREADS)))
        else:
            serve(_HUGE, 1)
        after_peak = resident_mebibytes()
        if sequel.endswith("calls"):
            serve(_ORDINARY, _LATER_CALLS)
        else:
            time.sleep(_IDLE_SECONDS)
        return {"before": round(before), "just after": round(after_peak), "in the end": round(resident_mebibytes())}


if __name__ == "__main__":
    print(json.dumps(_measure_weights(*sys.argv[2:]) if sys.argv[1] == "weights" else _measure_service(*sys.argv[2:])))
