"""Whole models on the kernels that a GPU picks, which PoCL takes too long to build for the default run."""

import numpy as np
import pytest

import lite_core as lite
from lite_core.testing import guarded
from tests import assets, corpus

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("opencl")]


@pytest.mark.parametrize("family", ["resnet", "mobilenetv3", "shufflenet", "unet", "bert", "vit"])
def test_family_matches_paddle(gpu_like, family):
    name = next(name for name in corpus.NAMES if name.startswith(family))
    with guarded(gpu_like):
        predictor = lite.load(corpus.path(name), target=gpu_like, strict=True)
        for case in corpus.cases(name):
            case.check(predictor)


@pytest.mark.parametrize(("name", "shapes"), [("det", [(1, 3, 96, 64), (2, 3, 32, 32)]), ("rec", [(2, 3, 48, 77)])])
def test_ocr_model_matches_onnx_runtime(gpu_like, rng, name, shapes):
    import onnxruntime

    peer = onnxruntime.InferenceSession(assets.ocr_model(name, "onnx"))
    predictor = lite.load(assets.ocr_model(name), target=gpu_like, strict=True)
    for shape in shapes:
        x = rng.standard_normal(shape, np.float32)
        np.testing.assert_allclose(predictor.run(x)[0], peer.run(None, {"x": x})[0], rtol=2e-3, atol=1e-6)
