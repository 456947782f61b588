"""Runs another project's unmodified package in a process of its own, on Lite or on the engine that it was made for."""

import contextlib
import dataclasses
import json
import os
import pickle
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tests.clients import environments

_HERE = Path(__file__).parent
VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
    "PYTHONDONTWRITEBYTECODE": "",  # uv compiles none, and compiling PyTorch's modules takes most of their import
    "TRANSFORMERS_OFFLINE": "1",
}
"""No telemetry and no downloads."""


@dataclasses.dataclass(frozen=True)
class Client:
    program: str
    """The name of a file in programs/."""
    package: str
    """The distribution whose version the benchmark reports."""
    environment: str
    """The name of a file in requirements/."""
    work: str
    """What one call does, in words."""
    files: Callable[[], dict[str, Path]] = dict
    """Fetches or makes the arguments of the program's `load`."""
    models: int = 1
    """How many models one call runs."""
    tolerance: float = 1e-4
    """For floats, as a share of the largest in their array, or of 1 if that is more."""
    expected: Callable[[Any], bool] = bool
    """Whether a result makes sense, since two engines could agree on finding nothing."""
    stand_in: str = "lite_onnx"


class Reply(NamedTuple):
    result: Any
    seconds: float
    calls: list[int]
    """If they were counted, the calls of each of Lite's predictors."""


@contextlib.contextmanager
def running(client, *, on_lite, without=()):
    """Start the client's program, and give a function that makes its call. `without` names packages to leave out."""
    python = environments.python(client.environment, without)
    files = json.dumps({name: str(path) for name, path in client.files().items()})
    program = _HERE / "programs" / f"{client.program}.py"
    command = [python, "-P", _HERE / "worker.py", program, client.stand_in * on_lite, files]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        if on_lite:
            environments.link_lite(Path(folder))
        variables = {**os.environ, **VARIABLES, "PYTHONPATH": folder, "HOME": folder}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as process:

            def call(*, count=False):
                try:
                    os.write(process.stdin.fileno(), b"count\n" if count else b"time\n")
                    return Reply(*pickle.load(process.stdout))
                except (BrokenPipeError, EOFError):
                    status = process.wait()
                    log.seek(0)
                    raise RuntimeError(f"{client.program} ended with status {status}:\n{log.read()[-6000:]}") from None

            try:
                yield call
            finally:
                process.kill()


def check(client, ours, theirs):
    """Lite ran every model in `ours`, a reply with counted calls, and the results agree."""
    assert len(ours.calls) == client.models, f"Lite ran {len(ours.calls)} of {client.models} models"
    assert client.expected(theirs.result), theirs.result
    assert_same(ours.result, theirs.result, client.tolerance)


def assert_same(ours, theirs, tolerance, where="result"):
    """Floats agree within the tolerance, and everything else exactly."""
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), f"{where}: {ours} against {theirs}"
        for index, pair in enumerate(zip(ours, theirs)):
            assert_same(*pair, tolerance, f"{where}[{index}]")
    elif np.asarray(theirs).dtype.kind == "f":
        bound = tolerance * np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, equal_nan=False, err_msg=where, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=where, strict=True)
