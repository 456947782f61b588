"""examples/region_target, installed, against ONNX Runtime."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from tests import assets
from tests.graphs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("openvino")]

SHAPES = {
    "det": [(1, 3, 96, 160), (2, 3, 224, 64), (1, 3, 96, 160)],
    "cls": [(1, 3, 48, 192), (3, 3, 48, 100)],
    "rec": [(1, 3, 48, 320), (2, 3, 48, 77), (1, 3, 48, 501)],
}
RUN = """
import sys, numpy as np, lite_core as lite
predictor = lite.load(sys.argv[1], target=["openvino", "cpu"], threads=1, strict=True)
np.savez("results.npz", *(predictor.run(x)[0] for x in np.load("images.npz").values()))
print(*(f"{placed.target}:{origin.op}" for placed in predictor.placement for origin in placed.origins))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs our Python with the example, and with OpenVINO but not its telemetry."""
    folder = tmp_path_factory.mktemp("example")
    [openvino] = assets.python_with("openvino==2026.5.1", "--no-deps").parents[1].glob("lib/*/site-packages")
    source = shutil.copytree(ROOT / "examples" / "region_target", folder / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder / "site", source], check=True
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (folder / "site", openvino, ROOT)))}

    def run(*arguments, cwd=folder):
        done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("name", SHAPES)
def test_ocr_models_run_in_regions_on_new_sizes(python, name, tmp_path, rng):
    path = assets.ocr_model(name, "onnx")
    images = [rng.uniform(-1, 1, shape).astype(np.float32) for shape in SHAPES[name]]
    for image in images:  # stripes, in which det finds text
        image[:, :, 20:40] = np.where(rng.random(image.shape[-1]) < 0.4, -1, 1)
    np.savez(tmp_path / "images.npz", *images)
    placed = python("-c", RUN, path, cwd=tmp_path).split()
    assert "openvino:Conv" in placed and "cpu:Conv" not in placed and any(each.startswith("cpu:") for each in placed)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for image, result in zip(images, np.load(tmp_path / "results.npz").values(), strict=True):
        assert_allclose(result, session.run(None, {"x": image})[0], atol=1e-4)


def test_it_passes_lite_check(python):
    assert " 0 failed" in python("-m", "lite_core", "check", "openvino")
