"""Finding a model in a folder, and saying what is wrong with one that cannot be read."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import lite_core as lite
from lite_paddle.converters import CONVERTERS
from lite_paddle.reader import read_model
from tests import corpus
from tests.paddle.programs import operator, pir_program, protobuf_program, weight_record

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(corpus.path(name), tmp_path / "我的 模型")


def assert_runs(path, name):
    corpus.cases(name)[0].check(lite.load(path, target="host"))


def assert_refused(path, message):
    with pytest.raises(lite.ModelError, match=message):
        lite.load(path, target="host")


@pytest.mark.parametrize(
    ("name", "file"), [("vit_pir", "model.json"), ("vit_legacy", "model.pdmodel"), ("lac_fluid", "__model__")]
)
def test_the_program_file_may_be_named_instead_of_its_folder(name, file):
    assert_runs(corpus.path(name) / file, name)


@pytest.mark.parametrize(
    ("program", "weights"), [("model", "params"), ("net.bin", "other.bin"), ("a.b.pdmodel", "a.b.pdiparams")]
)
def test_files_are_found_by_content(copy_of, program, weights):
    folder = copy_of("vit_legacy")
    (folder / "model.pdmodel").rename(folder / program)
    (folder / "model.pdiparams").rename(folder / weights)
    assert_runs(folder, "vit_legacy")


def test_a_hubs_other_files_and_links_are_no_obstacle(tmp_path):
    for file in corpus.path("vit_pir").iterdir():
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "config.json").write_text('{"Global": {"model_name": "vit"}}')
    (tmp_path / "README.md").write_text("\n# A model\n")
    (tmp_path / "model.pdiparams.info").write_bytes(pickle.dumps({}))
    (tmp_path / "empty").touch()
    assert_runs(tmp_path, "vit_pir")


def test_one_export_in_both_formats_is_one_model(copy_of):
    folder = copy_of("vit_pir")
    shutil.copy(corpus.path("vit_legacy") / "model.pdmodel", folder)
    assert_runs(folder, "vit_pir")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_saved_again_by_an_editor(copy_of, encoding):
    program = copy_of("tensors_pir") / "model.json"
    document = dict(reversed(json.loads(program.read_bytes()).items()))
    program.write_text("\n" + json.dumps(document, indent=2), encoding, newline="\r\n")
    assert_runs(program.parent, "tensors_pir")


def test_a_newer_pir_version_warns(copy_of):
    program = copy_of("vit_pir") / "model.json"
    document = json.loads(program.read_bytes())
    document["base_code"]["version"] = 5
    program.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="version 5"):
        assert_runs(program, "vit_pir")


@pytest.mark.parametrize(("name", "file"), [("vit_pir", "model.json"), ("vit_legacy", "model.pdmodel")])
def test_a_model_is_read_from_memory(name, file):
    buffers = [(corpus.path(name) / part).read_bytes() for part in (file, "model.pdiparams")]
    corpus.cases(name)[0].check(lite.Predictor(read_model(*buffers, converters=CONVERTERS), target="host"))
    with pytest.raises(lite.ModelError, match="the program buffer: it holds only weights"):
        read_model(*reversed(buffers), converters=CONVERTERS)
    with pytest.raises(lite.ModelError, match="none were given"):
        read_model(buffers[0], converters=CONVERTERS)


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("vit_pir", "model.json", "has the weights model.pdiparams, but their program .* is missing"),
        ("vit_pir", "model.pdiparams", "weights of .* are missing: expected model.pdiparams"),
        ("ernie_fluid", "__params__", "weights of .* are missing: expected __params__"),
        ("lac_fluid", "gru_2.w_0", "parameter 'gru_2.w_0' is missing"),
    ],
)
def test_a_missing_file_is_named(copy_of, name, file, message):
    folder = copy_of(name)
    (folder / file).unlink()
    assert_refused(folder, message)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("vit_pir", "model.json"),
        ("vit_legacy", "model.pdmodel"),
        ("vit_pir", "model.pdiparams"),
        ("ernie_fluid", "__model__"),
    ],
)
def test_a_truncated_file_is_named(copy_of, name, file, share):
    path = copy_of(name) / file
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert_refused(path.parent, f"{file}.*truncated")


@pytest.mark.parametrize("file", ["model.json", "model.pdiparams"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04" + bytes(40), "archive"),
        (pickle.dumps({"weight": [1.0]}), "training checkpoint"),
    ],
    ids=["empty", "lfs", "html", "zip", "pickle"],
)
def test_a_mistaken_file_is_recognised(copy_of, file, content, message):
    folder = copy_of("vit_pir")
    (folder / file).write_bytes(content)
    assert_refused(folder, f"{file}.*{message}")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("best.pdparams", pickle.dumps({}), "training checkpoint.*paddle.jit.save"),
        ("det.nb", b"\x00\x00v2.6.3\0\0", r"Paddle-Lite 2.6 or earlier.*the Paddle model that it was made from"),
        ("model.tar", bytes(257) + b"ustar", "archive"),
    ],
    ids=["pdparams", "nb", "tar"],
)
def test_something_else_given_for_a_model_is_recognised(tmp_path, file, content, message):
    (tmp_path / file).write_bytes(content)
    assert_refused(tmp_path / file, message)
    assert_refused(tmp_path, message)


def test_weights_given_for_a_model_point_to_the_program():
    assert_refused(corpus.path("vit_pir") / "model.pdiparams", "only weights. Give the program")


def test_two_models_in_a_folder_are_both_named_and_each_can_be_loaded(copy_of):
    folder = copy_of("vit_pir")
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(corpus.path("bert_legacy") / f"model{suffix}", folder / f"text{suffix}")
    assert_refused(folder, r"2 models \(model.json, text.pdmodel\)")
    assert_runs(folder / "text.pdmodel", "bert_legacy")
    (folder / "text.pdiparams").unlink()
    assert_refused(folder / "text.pdmodel", "expected text.pdiparams")


def test_another_models_weights_are_refused(copy_of):
    folder = copy_of("resnet_pir")
    shutil.copy(corpus.path("vit_pir") / "model.pdiparams", folder)
    assert_refused(folder, "has shape .* in the program and .* here: the weights belong to another model")


@pytest.mark.parametrize(("records", "message"), [(1, "holds 1 of the 2 tensors"), (3, "bytes are left")])
def test_too_few_or_too_many_weights_are_refused(records, message):
    program = protobuf_program(operator("elementwise_add", {"X": "x", "Y": "a"}, {"Out": "y"}), parameters="ab")
    with pytest.raises(lite.ModelError, match=message):
        read_model(program, weight_record(np.ones(3)) * records, converters=CONVERTERS)


@pytest.mark.parametrize("name", ["../secret", "sub/../../secret", "..\\secret", "{root}/secret"])
def test_a_parameters_name_cannot_lead_out_of_the_folder(tmp_path, name):
    name, folder = name.format(root=tmp_path), tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    for file in (tmp_path / "secret", folder / "inside"):
        file.write_bytes(weight_record(np.ones(3)))
    add = operator("elementwise_add", {"X": "x", "Y": name}, {"Out": "y"})
    (folder / "__model__").write_bytes(protobuf_program(add, parameters=["inside", name]))
    assert_refused(folder, "leads out of")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 4', b'"version": "4"', "its version is '4'"),
        (b'"O": [{"%": 2', b'"O": [{"%": null', "a value is numbered None"),
        (b'"I": [{"%": 1}', b'"I": [{"%": 7}', "pd_op.relu reads value 7, which nothing before it gives"),
    ],
)
def test_a_damaged_number_in_json_is_named(old, new, message):
    with pytest.raises(lite.ModelError, match=message):
        read_model(pir_program("1.relu").replace(old, new), converters=CONVERTERS)


def test_an_element_type_that_lite_lacks_is_unsupported_and_not_damage():
    with pytest.raises(lite.UnsupportedError, match="element type bfloat16 is not supported"):
        read_model(pir_program("1.relu").replace(b"t_f32", b"t_bf16"), converters=CONVERTERS)


def test_a_json_program_imports_no_protobuf():
    script = """
import sys
import lite_core as lite
lite.read_model(sys.argv[1])
assert not {"google.protobuf", "lite_onnx.schema"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, corpus.path("resnet_pir")], check=True)
