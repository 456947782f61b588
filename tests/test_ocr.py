"""PP-OCRv4 gives the answers of Paddle and of ONNX Runtime."""

import functools
import subprocess

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import lite_core as lite
from tests import assets
from tests.rendering import batch, ocr_inputs, page

MODELS = ["det", "rec", "cls"]

RUN_IN_PADDLE = """
import sys, numpy as np
from paddle import inference
config = inference.Config(sys.argv[1] + "/inference.pdmodel", sys.argv[1] + "/inference.pdiparams")
config.disable_mkldnn()
config.switch_ir_optim(False)
predictor = inference.create_predictor(config)
answers = []
for x in np.load(sys.argv[2]).values():
    predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
    predictor.run()
    answers.append(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())
np.savez(sys.argv[2], *answers)
"""


def assert_matches(model, target, inputs, answers):
    predictor = lite.load(assets.ocr_model(model), target=target, strict=True)
    for x, answer in zip(inputs, answers, strict=True):
        assert answer.max() > 0.9, "the input should hold text"
        assert_allclose(predictor.run(x)[0], answer, rtol=0, atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_model_matches_onnx_runtime_on_rendered_text(model, backend):
    session, inputs = onnxruntime.InferenceSession(assets.ocr_model(model, "onnx")), ocr_inputs(model)
    assert_matches(model, backend, inputs, [session.run(None, {"x": x})[0] for x in inputs])


@pytest.fixture(scope="module")
def paddle_answers(tmp_path_factory):
    @functools.cache
    def answers(model):
        inputs = ocr_inputs(model) + [batch(page(size=(640, 640))), batch(page(size=(960, 352)))] * (model == "det")
        file = tmp_path_factory.mktemp(model) / "arrays.npz"
        np.savez(file, *inputs)
        python = assets.python_with("paddlepaddle==3.3.1", "setuptools")
        subprocess.run([python, "-c", RUN_IN_PADDLE, assets.ocr_model(model), file], check=True)
        return inputs, list(np.load(file).values())

    return answers


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_model_matches_paddle_on_rendered_text(model, backend, paddle_answers):
    assert_matches(model, backend, *paddle_answers(model))


def test_a_size_that_det_cannot_take_is_refused_and_the_next_call_works(backend):
    predictor = lite.load(assets.ocr_model("det"), target=backend)
    with pytest.raises(lite.ShapeError, match=r'"x" of shape \[1, 3, 100, 100\].*elementwise_add.*do not broadcast'):
        predictor.run(np.zeros((1, 3, 100, 100), np.float32))
    assert predictor.run(np.zeros((1, 3, 64, 96), np.float32))[0].shape == (1, 1, 64, 96)
