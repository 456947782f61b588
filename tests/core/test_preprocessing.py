"""`lite.Image`: inputs that take uint8 pixels."""

import pickle

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lite_core as lite
from lite_core.cli import main, run
from tests.graphs import DIGITS, SEVEN, ops_of
from tests.onnx.graphs import parsed, reference_session, saved

MEAN, SCALE = np.float32([104, 117, 123]), np.float32([0.017, 0.018, 0.019])


@pytest.fixture
def identity(tmp_path):
    return lambda declared: saved(parsed(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}"), tmp_path)


def test_a_network_gets_normalised_planes_with_blue_first(sweep_target, tmp_path, rng):
    weights = rng.normal(size=(8, 3, 3, 3)).astype(np.float32)
    path = saved(parsed("(float[n,3,h,w] x) => (float y) { y = Conv<pads=[1,1,1,1]>(x, k) }", k=weights), tmp_path)
    image = lite.Image(mean=MEAN, scale=SCALE, bgr=True)
    predictor = lite.load(path, target=sweep_target, strict=True, preprocess={"x": image})
    assert (predictor.inputs[0].dtype, predictor.inputs[0].shape) == (np.uint8, ("n", "h", "w", 3))
    for shape in ((2, 5, 37, 3), (1, 3, 3, 3)):
        pixels = rng.integers(256, size=shape, dtype=np.uint8)
        x = ((pixels[..., ::-1] - MEAN) * SCALE).transpose(0, 3, 1, 2)
        assert_allclose(predictor.run(pixels)[0], reference_session(path).run(None, {"x": x})[0], atol=2e-5)
    if sweep_target != "host":
        assert len(ops_of(predictor)) <= 4  # the flip, the arithmetic, the layer, and its result's transpose


@pytest.mark.parametrize(
    ("declared", "options", "channels", "expected"),
    [
        ("float[1,h,w,3]", {"mean": MEAN, "scale": 2}, 3, lambda x: (x - MEAN) * 2),
        ("float[1,1,h,w]", {"mean": 3, "scale": 2, "bgr": True}, 1, lambda x: (x[:, None, ..., 0] - 3) * 2),
        ("float[1,h,w,3]", {"mean": MEAN, "scale": 1, "grey": True}, 1, lambda x: x - MEAN),
        ("float[1,3,h,w]", {"scale": 1, "grey": True}, 1, lambda x: x.repeat(3, 3).transpose(0, 3, 1, 2)),
        ("float[1,h,w,4]", {"scale": 1, "bgr": True}, 4, lambda x: x[..., [2, 1, 0, 3]]),
        (
            "float[n,c,h,w]",
            {"mean": MEAN, "scale": 1, "bgr": True},
            3,
            lambda x: np.moveaxis(x[..., ::-1] - MEAN, 3, 1),
        ),
        ("float16[1,h,w,3]", {}, 3, lambda x: (x * np.float32(1 / 255)).astype(np.float16)),
    ],
)
def test_layouts_channels_and_types(identity, rng, declared, options, channels, expected):
    pixels = rng.integers(256, size=(1, 5, 6, channels), dtype=np.uint8)
    [y] = lite.load(identity(declared), preprocess={"x": lite.Image(**options)}).run(pixels)
    assert_array_equal(y, expected(pixels.astype(np.float32)), strict=True)


def test_every_variant_takes_pixels(tmp_path, rng):
    graph = "(float[k] z, float[n,3,s,s] x) => (float y) { q = Squeeze(x)  y = Add(q, z) }"
    predictor = lite.load(saved(parsed(graph), tmp_path), preprocess={"x": lite.Image(scale=1)})
    for shape in ((2, 4, 4, 3), (1, 4, 4, 3), (2, 4, 5, 3)):
        pixels = rng.integers(256, size=shape, dtype=np.uint8)
        assert_array_equal(predictor.run(np.float32([0.5]), pixels)[0], pixels.transpose(0, 3, 1, 2).squeeze() + 0.5)


def test_a_pickle_keeps_the_images(rng):
    predictor = lite.load(DIGITS, preprocess=lambda inputs: {inputs[0].name: lite.Image(mean=9, scale=0.01)})
    pixels = rng.integers(256, size=(2, 8, 8, 1), dtype=np.uint8)
    [expected] = lite.load(DIGITS).run((pixels[:, None, ..., 0].astype(np.float32) - 9) * 0.01)
    assert_allclose(pickle.loads(pickle.dumps(predictor)).run(pixels)[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("declared", "preprocess", "message"),
    [
        ("float[1,3,h,w]", {"y": lite.Image()}, 'names "y", but the model\'s inputs are x'),
        ("float[1,3,h,w]", lite.Image(), "is a dictionary"),
        ("float[1,3,h,w]", {"x": lite.Image(mean=[1, 2])}, "has 3 channel"),
        ("float[1,7,5,5]", {"x": lite.Image()}, "not that of an image"),
        ("float[n,9]", {"x": lite.Image()}, "four axes"),
        ("uint8[1,3,h,w]", {"x": lite.Image()}, "a float input"),
        ("float[n,c,h,w]", {"x": lite.Image(grey=True)}, "how many channels"),
    ],
)
def test_an_image_that_does_not_fit_the_model_is_refused(identity, declared, preprocess, message):
    with pytest.raises(lite.InputError, match=message):
        lite.load(identity(declared), preprocess=preprocess)


@pytest.mark.parametrize("mean", ["grey", [], [[1, 2], [3, 4]], float("nan"), None])
def test_a_mean_that_is_not_numbers_is_refused(mean):
    with pytest.raises(lite.InputError, match="mean and scale"):
        lite.Image(mean=mean)


@pytest.mark.parametrize("pixels", [np.zeros((1, 8, 8, 1), np.float32), np.zeros((1, 1, 8, 8), np.uint8)])
def test_floats_and_planes_are_refused(pixels):
    with pytest.raises(lite.InputError, match='input "image": expected'):
        lite.load(DIGITS, preprocess={"image": lite.Image()}).run(pixels)


def test_lite_run_sends_bytes_unless_an_image_has_more_bits(tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(run, "load", lambda *a, **options: loaded.append(lite.load(*a, **options)) or loaded[-1])
    PIL.Image.fromarray(np.asarray(PIL.Image.open(SEVEN).convert("L"), np.uint16) * 257).save(tmp_path / "deep.png")
    for name, image in (("bytes", SEVEN), ("deep", tmp_path / "deep.png")):
        assert main(["run", str(DIGITS), str(image), "--mean", "3", "--save", str(tmp_path / f"{name}.npy")]) == 0
    assert [predictor.inputs[0].dtype for predictor in loaded] == [np.uint8, np.float32]
    assert_allclose(np.load(tmp_path / "bytes.npy"), np.load(tmp_path / "deep.npy"), atol=1e-3)
