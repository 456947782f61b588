"""Models that PyTorch's two exporters write on the spot match ONNX Runtime, with no fallback.

Where this interpreter has the exporter's packages, as on a GPU machine without a network, the models have seeded
weights. Elsewhere the packages go in an environment of their own, and the weights come from the hub.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import assets
from tests.onnx.graphs import assert_matches, check, padded_batch, portable_ops, reference_session

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("exports"),
    pytest.mark.parametrize("exporter", ["dynamo", "torchscript"]),
]

SCRIPT = Path(__file__).with_name("torch_exports.py")


def exported(name, exporter):
    is_seeded = all(map(importlib.util.find_spec, ("torch", "transformers", "timm", "onnxscript")))
    path = assets.CACHE / "exports" / f"{name}-{exporter}{'-seeded' * is_seeded}.onnx"
    finished = path.with_suffix(".finished")
    if not finished.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        python = sys.executable if is_seeded else exporting_python()
        command = [python, "-W", "ignore", SCRIPT, name, exporter, path, *["--seeded"] * is_seeded]
        subprocess.run(command, check=True)
        finished.touch()
    return path


def exporting_python():
    python = assets.python_with("torch==2.13.0", "transformers", "onnxscript", "pillow")
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "timm"]
    subprocess.run(install, check=True)  # without torchvision, which would bring a CUDA build of torch
    return python


def test_resnet18(backend, exporter, rng):
    shapes = [(1, 3, 224, 224), (3, 3, 97, 130), (2, 3, 32, 48)]
    images = ([rng.normal(size=shape).astype(np.float32)] for shape in shapes)
    check(exported("resnet18", exporter), *images, target=backend, strict=True, tolerance=1e-4)


def test_distilgpt2_decodes_with_a_cache(backend, exporter, rng):
    path = exported("distilgpt2", exporter)
    predictor, session = check(path, target=backend, strict=True), reference_session(path)
    for batch, lengths in [(2, (7, 1, 1, 4)), (1, (1, 30, 1))]:
        past, mask = [np.zeros((batch, 12, 0, 64), np.float32)] * 12, np.ones((batch, 0), np.int64)
        for length in lengths:
            mask = np.pad(mask, [(0, 0), (0, length)], constant_values=1)
            mask[1:, 2:4] = 0
            inputs = [rng.integers(50257, size=(batch, length)), mask, *past]
            assert_matches(predictor, session, inputs, tolerance=1e-4)
            _, *past = predictor.run(*inputs)


def test_minilm_with_padded_batches(backend, exporter, rng):
    batches = (padded_batch(rng, *lengths)[:2] for lengths in ((9, 4), (1,), (33, 2, 17)))
    check(exported("minilm", exporter), *batches, target=backend, strict=True, tolerance=2e-5)


def test_whisper_encoder(backend, exporter, rng):
    batches = ([rng.normal(scale=0.5, size=(batch, 80, 3000)).astype(np.float32)] for batch in (1, 2))
    check(exported("whisper_encoder", exporter), *batches, target=backend, strict=True, tolerance=5e-4)


@pytest.mark.parametrize(("name", "layers", "gelu"), [("distilgpt2", 6, "gelu_tanh"), ("whisper_encoder", 4, "gelu")])
def test_transformers_reach_the_fused_ops_and_read_no_size_back(exporter, name, layers, gelu):
    ops = portable_ops(exported(name, exporter))
    assert (ops["attention"], ops["layer_norm"], ops["read_sizes"], ops["if"]) == (layers, 2 * layers + 1, 0, 0)
    assert ops[gelu] >= layers
