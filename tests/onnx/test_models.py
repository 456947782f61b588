"""Published models match ONNX Runtime, with no fallback."""

import numpy as np
import pytest

import lite_core as lite
from tests import assets
from tests.conftest import usable
from tests.onnx.graphs import check, padded_batch, portable_ops, reference_session

OCR_SHAPES = {
    "det": [(1, 3, 96, 160), (2, 3, 64, 32)],
    "rec": [(2, 3, 48, 173), (1, 3, 48, 40), (1, 3, 32, 100)],
    "cls": [(3, 3, 48, 192), (1, 3, 48, 100), (1, 3, 32, 100)],
}


@pytest.fixture(
    params=["cpu", pytest.param("opencl", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def backend(request):
    return usable(request.param)


def test_minilm_with_padded_batches(backend, rng):
    batches = [padded_batch(rng, *lengths) for lengths in ((9, 4), (1,), (33, 2, 17), (9, 4))]
    check(assets.minilm(), *batches, target=backend, strict=True, tolerance=2e-5)


def test_minilm_reaches_the_fused_ops_and_reads_no_size_back():
    ops = portable_ops(assets.minilm())
    assert (ops["attention"], ops["layer_norm"], ops["gelu"], ops["read_sizes"], ops["sizes"]) == (6, 13, 6, 0, 0)


def test_quantised_minilm_is_as_near_the_float_model_as_on_onnx_runtime(backend, rng):
    """Quantising can turn a difference in the last digit into one of a whole scale, so the engines drift apart."""
    path, batch = assets.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), padded_batch(rng, 24, 11)
    inputs = dict(zip(("input_ids", "attention_mask", "token_type_ids"), batch))
    [ours] = lite.load(path, target=backend, strict=True).run(inputs)
    [theirs], [exact] = (reference_session(model).run(None, inputs) for model in (path, assets.minilm()))
    assert np.linalg.norm(ours - exact) < 1.1 * np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - theirs) < np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("name", OCR_SHAPES)
def test_ocr(backend, name, rng):
    def page(shape):  # dark bars on a light ground, so that the detector finds something
        return (np.where(np.arange(shape[2])[:, None] // 16 % 2, rng.normal(size=shape), 1)).astype(np.float32)

    pages = ([page(shape)] for shape in OCR_SHAPES[name])
    check(assets.ocr_model(name, "onnx"), *pages, target=backend, strict=True, tolerance=4e-4)


@pytest.mark.parametrize("name", OCR_SHAPES)
def test_ocr_reaches_the_same_ops_as_from_paddle(name):
    assert portable_ops(assets.ocr_model(name, "onnx")) == portable_ops(assets.ocr_model(name, "paddle"))


@pytest.mark.slow
def test_a_speech_model_whose_length_depends_on_its_data(rng):
    path = assets.hub_file("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.array([0, 1, 0], np.float32)
    sentences = ([rng.integers(3, 60, (1, n)), np.array([n]), without_noise] for n in (12, 31))
    check(path, *sentences, tolerance=2e-3)


def test_a_hub_address_names_a_file():
    assets.minilm()
    predictor = lite.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", target="host")
    assert [(port.name, port.shape) for port in predictor.outputs] == [
        ("last_hidden_state", ("batch_size", "sequence_length", 384))
    ]
