"""What `lite.load` says about paths, files and options that will not do."""

import gc
import io
import os
import shutil
import tarfile
import weakref

import numpy as np
import pytest

import lite_core as lite
from tests import corpus
from tests.graphs import DIGITS, graph_of


def tar_bytes():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.add(DIGITS, "model")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("inference.tar", tar_bytes(), "archive"),
        ("model.zip", b"PK\x03\x04" + bytes(40), "archive"),
        ("model.bin", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("model.bin", b"<!DOCTYPE html><html></html>", "web page"),
        ("model.bin", b"", "is empty"),
        ("notes.txt", b"hello", "in a format that is installed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistaken_file_is_recognised_alone_and_in_its_folder(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(lite.ModelError, match=message):
            lite.load(path)


def test_a_missing_path_an_empty_folder_and_a_pipe_are_named(tmp_path):
    with pytest.raises(lite.ModelError, match="nowhere: no such file"):
        lite.load(tmp_path / "nowhere")
    with pytest.raises(lite.ModelError, match="holds no model"):
        lite.load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(lite.ModelError, match="neither an ordinary file nor a folder"):
        lite.load(tmp_path / "pipe")


def test_a_folder_that_only_holds_the_models_folder_points_to_it(tmp_path):
    shutil.copytree(DIGITS, tmp_path / "unpacked")
    with pytest.raises(lite.ModelError, match=r"There is a model in .*unpacked"):
        lite.load(tmp_path)


def test_a_folder_may_have_spaces_and_chinese_in_its_name(tmp_path):
    folder = shutil.copytree(corpus.path("resnet_legacy"), tmp_path / "我的 模型 (2)")
    corpus.cases("resnet_legacy")[0].check(lite.load(str(folder)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, 'no target "tpu" \\(installed: .*cpu'),
        ({"target": ["cpu", "tpu"]}, 'no target "tpu"'),
        ({"target": []}, "empty"),
        ({"target": "host:1"}, "one device"),
        ({"precision": "float16"}, 'target "cpu" has no float16'),
        ({"precision": "half"}, "no half precision; it offers float32"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(lite.LiteError, match=message):
        lite.load(DIGITS, **options)


def test_auto_takes_a_real_backend():
    assert lite.load(DIGITS, target="auto").context.target != "host"


def test_open_axes_are_not_integers():
    [image], [scores] = (predictor := lite.load(DIGITS)).inputs, predictor.outputs
    assert (image.name, image.dtype, image.shape[1:]) == ("image", np.float32, (1, 8, 8))
    assert isinstance(image.shape[0], str)
    assert scores.shape == (image.shape[0], 10)


def test_dropping_a_predictor_frees_its_weights_without_waiting_for_the_collector():
    gc.disable()
    try:
        predictor = lite.load(DIGITS, target="host")
        layer = next(node for node in graph_of(predictor).nodes if node.op == "conv2d")
        weights = weakref.ref(layer.inputs[1].constant)
        del predictor
        assert weights() is None
    finally:
        gc.enable()
