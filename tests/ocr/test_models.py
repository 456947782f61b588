"""Alphabets, inference.yml, and models from the hub."""

import shutil

import numpy as np
import onnx
import pytest
import yaml
from huggingface_hub import constants
from numpy.testing import assert_allclose

import lite_core as lite
import lite_ocr
from lite_ocr import models
from tests import assets, rendering
from tests.core.mock_hub import serving
from tests.ocr import toys

PAGE = toys.page("abc", "ca")
DET_SETTINGS = """
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - DetLabelEncode: null
  - DetResizeForTest: {resize_long: 960}
  - NormalizeImage: {mean: [0.485, 0.456, 0.406], order: hwc, scale: 1./255., std: [0.229, 0.224, 0.225]}
  - ToCHWImage: null
PostProcess: {name: DBPostProcess, thresh: 0.25, box_thresh: 0.6, max_candidates: 1000, unclip_ratio: 1.5}
"""


def rec_settings(characters, height=48):
    steps = [{"DecodeImage": {"img_mode": "BGR"}}, {"RecResizeImg": {"image_shape": [3, height, 320]}}]
    after = {"name": "CTCLabelDecode", "character_dict": characters}
    return yaml.safe_dump({"PreProcess": {"transform_ops": steps}, "PostProcess": after}, allow_unicode=True)


@pytest.fixture
def classes(tmp_path, toy_models):
    def read(text, encoding="utf-8"):
        (tmp_path / "keys.txt").write_bytes(text.encode(encoding))
        return models.recogniser(lite.load, toy_models["rec"], tmp_path / "keys.txt").classes.tolist()

    return read


@pytest.mark.parametrize(
    "text", ["疗\nb\nc", "\n疗\nb\nc\n", "疗 \nb \nc \n", "疗\nb\nc\n\n\n", "\ufeff疗\r\nb\r\nc\r\n", "疗\n \nb\n\nc\n"]
)
def test_an_alphabet_as_editors_leave_it(classes, text):
    assert classes(text) == ["", "疗", "b", "c", " "]


def test_an_alphabet_may_hold_spaces_and_line_separators_or_need_no_space(classes):
    assert classes("\u3000\n\u2028\n \n") == ["", "\u3000", "\u2028", " ", " "]
    assert classes("a\nb\nc\nd\n") == ["", *"abcd"]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("疗\nb\nc\n", "utf-16", "not in UTF-8"),
        ("疗\nb\nc\n", "gbk", "not in UTF-8"),
        ("a\nb\n", "utf-8", "has 2 characters, but the recogniser's 5 classes need 3"),
        ("keys\na\nb\nc\n", "utf-8", r"line 1 \('keys'\) may be one too many"),
        ("a\n\nb\n", "utf-8", "has 2 characters"),
        ("a\n\nb\nc\n\nd", "utf-8", r"line 2 \(''\) may be one too many"),
        ("a\nb\nb\nc\n", "utf-8", r"line 2 \('b'\) may be one too many"),
    ],
)
def test_an_alphabet_that_would_shift_the_classes_is_refused(classes, text, encoding, message):
    with pytest.raises(lite.InputError, match=f"keys.txt.*{message}"):
        classes(text, encoding)


def test_characters_in_inference_yml_stay_text(tmp_path, open_toy):
    (tmp_path / "inference.yml").write_text("PostProcess:\n  character_dict:\n  - 1\n  - ~\n  - =\n")
    assert open_toy(rec=toys.recogniser(tmp_path, characters=None)).read(PAGE).text == "1~=\n=1"


def test_a_detectors_settings_come_from_inference_yml_or_the_caller(tmp_path):
    (tmp_path / "inference.yml").write_text(DET_SETTINGS.replace("0.485", "0.2").replace("BGR", "RGB"))
    found = models.detector(lite.load, toys.detector(tmp_path), None, 0.7, None)
    assert (found.threshold, found.box_threshold, found.unclip_ratio, found.network.image.bgr) == (
        0.25,
        0.7,
        1.5,
        False,
    )
    assert_allclose(found.network.image.mean, np.multiply([0.2, 0.456, 0.406], 255), rtol=1e-6)
    assert_allclose(found.network.image.scale, 1 / np.multiply([0.229, 0.224, 0.225], 255), rtol=1e-6)


def test_a_later_classifier_has_its_own_size_and_takes_rgb(tmp_path):
    steps = "[ResizeImage: {size: [160, 80]}, NormalizeImage: {order: ''}, ToCHWImage: null]"
    (tmp_path / "inference.yml").write_text(
        f"PreProcess: {{transform_ops: {steps}}}\nPostProcess: {{Topk: {{topk: 1}}}}"
    )
    found = models.classifier(lite.load, shutil.copy(assets.ocr_model("cls", "onnx"), tmp_path))
    assert (found.width, found.height, found.image.bgr, round(found.image.mean[0])) == (160, 80, False, 124)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (None, "does not name its characters"),
        (rec_settings(["a"]), "inference.yml has 1 characters"),
        (rec_settings(list("abc"), height=32), "a height of 32, but the model takes 48"),
        (rec_settings("abc"), "cannot have character_dict"),
        (DET_SETTINGS, "has DBPostProcess, where a recogniser needs CTCLabelDecode"),
        ("PostProcess: [", "inference.yml cannot be read"),
        ("", "lacks the sections"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(tmp_path, settings, message):
    if settings is not None:
        (tmp_path / "inference.yml").write_text(settings)
    with pytest.raises(lite.LiteError, match=message):
        models.recogniser(lite.load, toys.recogniser(tmp_path, characters=None), None)


@pytest.mark.parametrize(("role", "other"), [("det", "rec"), ("rec", "det"), ("cls", "rec")])
def test_a_model_in_the_wrong_role_is_refused(open_toy, toy_models, role, other):
    with pytest.raises(lite.ModelError, match=f"{other}.onnx is not a"):
        open_toy(**{role: toy_models[other]})


@pytest.mark.parametrize(
    "options", [{"streams": 0}, {"det_side": 5}, {"min_score": 50}, {"threshold": -1}, {"dpi": "x"}]
)
def test_a_setting_out_of_range_is_refused(open_toy, options):
    with pytest.raises(lite.InputError, match="must be"):
        open_toy(**options)


def test_a_class_axis_that_has_only_a_name(tmp_path, open_toy):
    model = onnx.load(path := toys.recogniser(tmp_path))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, list("nTC")))
    onnx.save(model, path)
    assert open_toy(rec=path).read(PAGE).text == "abc\nca"


def test_prepared_models_can_be_cached(tmp_path, open_toy):
    assert [open_toy(cache=tmp_path).read(PAGE).text for _ in range(2)] == ["abc\nca"] * 2 and any(tmp_path.iterdir())


def test_models_of_fixed_sizes(tmp_path, open_toy):
    ocr = open_toy(det=toys.detector(tmp_path, "1,3,64,64"), rec=toys.recogniser(tmp_path, "2,3,48,256"))
    assert ocr.read(toys.page("abcab", "c", "ba")).text == "abcab\nc\nba"


def test_the_defaults_come_from_paddlepaddles_repositories_and_then_from_the_cache(tmp_path, monkeypatch):
    alphabet = assets.ocr_alphabet().read_text("utf-8").split("\n")
    with serving(tmp_path / "cache", monkeypatch) as hub:
        for name, settings in (("det", DET_SETTINGS), ("rec", rec_settings(alphabet))):
            folder = shutil.copytree(assets.ocr_model(name), tmp_path / name)
            for file, text in {"inference.yml": settings, "config.json": '{"Global": {}}', "README.md": "#"}.items():
                (folder / file).write_text(text, "utf-8")
            hub.named[f"PaddlePaddle/PP-OCRv4_mobile_{name}"] = hub.push(folder)
        assert lite_ocr.Ocr(det_side=160).read(rendering.page(["Invoice"], (160, 64))).text == "Invoice"
        with pytest.raises(lite.ModelError, match='no repository "owner/absent"'):
            lite_ocr.Ocr("owner/absent")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert models.detector(lite.load, "PaddlePaddle/PP-OCRv4_mobile_det", None, None, None).threshold == 0.25


def test_a_file_on_the_hub_has_the_settings_beside_it(tmp_path, monkeypatch):
    for name in ("with", "without"):
        (tmp_path / "repository" / name).mkdir(parents=True)
        toys.detector(tmp_path / "repository" / name)
    (tmp_path / "repository/with/inference.yml").write_text(DET_SETTINGS)
    with serving(tmp_path / "cache", monkeypatch) as hub:
        hub.push(tmp_path / "repository")
        for path, threshold in (("with/det.onnx", 0.25), ("with", 0.25), ("without/det.onnx", 0.3)):
            assert models.detector(lite.load, f"hf://owner/models@main/{path}", None, None, None).threshold == threshold
