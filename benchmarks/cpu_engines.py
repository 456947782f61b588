"""Lite and its peers behind one interface, each at its best float32 setting. Nothing is imported until it is used."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tests import assets

Feeds = dict[str, np.ndarray]
Runner = Callable[[Feeds], np.ndarray]
"""Gives the model's first output."""


def lite(path: Path, threads: int, example: Feeds, *, strict: bool = True, precision: str = "float32") -> Runner:
    import lite_core

    predictor = lite_core.load(path, threads=threads, strict=strict, precision=precision)
    return lambda feeds: predictor.run(feeds)[0]


def onnxruntime_session(path: Path, threads: int, *, is_exact: bool = False) -> Any:
    """Without VNNI, its products of bytes saturate unless `is_exact`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its workers spin during a run, as by default, but not through the next engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def onnxruntime(path: Path, threads: int, example: Feeds) -> Runner:
    session = onnxruntime_session(path, threads)
    return lambda feeds: session.run(None, feeds)[0]


def openvino(
    path: Path, threads: int, example: Feeds, *, fixes_shape: bool = False, precision: str | None = "f32"
) -> Runner:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if fixes_shape:
        model.reshape({name: list(array.shape) for name, array in example.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = core.compile_model(model, "CPU", {**settings, "ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True)[0]


def openvino_fixed(path: Path, threads: int, example: Feeds) -> Runner:
    return openvino(path, threads, example, fixes_shape=True)


def mnn_file(path: Path) -> Path:
    converted = assets.CACHE / f"{path.stem}-{path.stat().st_size}.mnn"
    if not converted.exists():  # the converter itself: its `mnnconvert` wrapper reports usage over the network
        arguments = ["mnnconvert", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(converted)]
        script = "import sys, _tools; _tools.mnnconvert(sys.argv[1:])"
        subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True, cwd=assets.CACHE)
    return converted


def mnn(path: Path, threads: int, example: Feeds) -> Runner:
    import MNN

    runtime = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    network = MNN.nn.load_module_from_file(str(mnn_file(path)), list(example), [], runtime_manager=runtime)

    def variable(array: np.ndarray) -> object:
        if array.dtype.kind == "f":
            return MNN.expr.const(array, array.shape, MNN.expr.NCHW, MNN.expr.float)
        return MNN.expr.const(array.astype(np.int32), array.shape, MNN.expr.NCHW, MNN.expr.int)

    def run(feeds: Feeds, _keep: object = runtime) -> np.ndarray:
        result = MNN.expr.convert(network.forward([variable(array) for array in feeds.values()])[0], MNN.expr.NCHW)
        return result.read().copy()

    return run


ENGINES = {"lite": lite, "onnxruntime": onnxruntime, "openvino": openvino, "openvino-fixed": openvino_fixed, "mnn": mnn}
