"""What was loaded stays what runs: in a live predictor, in its copies and in its pickles."""

import copy
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import lite_core as lite
import lite_onnx
from lite_core import model_files
from lite_paddle import inference
from tests import corpus
from tests.graphs import DIGITS, ROOT, floats, model_of
from tests.onnx.graphs import parsed

ONE = np.ones(1, np.float32)
# Those named 0.1.0 were written by that release. The model's path starts at /proc/self/cwd.
PICKLES = Path(__file__).with_name("pickles")


def times(factor, folder, *, external=True):
    folder.mkdir(exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    model = parsed("(float[n] x) => (float y) { y = Mul(x, k) }", k=factor * ONE)
    onnx.save(model, folder / "m.onnx", save_as_external_data=external, location="weights", size_threshold=0)
    return folder / "m.onnx"


def flip_last_bit(file):
    """In place, and with the old size and time, as `cp -p` may leave it."""
    status, content = file.stat(), bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def settled(monkeypatch):
    """As if the files had been written long before the load, so that it hashes none."""
    monkeypatch.setattr(model_files, "_is_too_new", lambda status: False)


@pytest.mark.parametrize("content", [b"", bytes(5000 * 8 * 4)], ids=["truncated", "overwritten"])
def test_external_weights_may_be_replaced_before_the_first_call(tmp_path, target, content):
    table = np.arange(5000 * 8, dtype=np.float32).reshape(5000, 8)
    model = parsed("(int64[n] i) => (float y) { y = Gather(table, i) }", table=table)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    predictor = lite.load(tmp_path, target=target)
    (tmp_path / "weights").write_bytes(content)
    np.testing.assert_array_equal(predictor.run(np.array([4000]))[0], table[[4000]])


def test_a_call_of_a_new_rank_needs_no_file(tmp_path):
    model = parsed("(float[n,m] x) => (float y) { s = Squeeze(x) y = Mul(s, k) }", k=np.array(2, np.float32))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    predictor = lite.load(tmp_path)
    shutil.rmtree(tmp_path)
    assert [predictor.run(np.ones((n, 2), np.float32))[0].tolist() for n in (1, 2)] == [[2, 2], [[2, 2], [2, 2]]]


def test_no_file_stays_open_or_mapped(tmp_path):
    onnx_file, paddle_folder = times(2, tmp_path / "onnx"), shutil.copytree(DIGITS, tmp_path / "paddle")
    alive = [lite.load(onnx_file), lite.read_model(onnx_file), lite_onnx.InferenceSession(onnx_file)]
    alive += [lite.load(paddle_folder), inference.create_predictor(inference.Config(paddle_folder))]
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(tmp_path) not in "".join([*held, Path("/proc/self/maps").read_text()])


def test_a_file_that_is_truncated_while_it_is_read_is_refused(tmp_path, monkeypatch):
    empty = np.empty
    for model, file in ((times(2, tmp_path), "weights"), (shutil.copytree(DIGITS, tmp_path / "p"), "p/*.pdiparams")):
        [file] = tmp_path.glob(file)
        monkeypatch.setattr(np, "empty", lambda *arguments, file=file: os.truncate(file, 1) or empty(*arguments))
        with pytest.raises(lite.ModelError, match=f'"{file.name}" changed while the model was being read'):
            lite.read_model(model)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_the_same_model_whatever_became_of_the_files(tmp_path, duplicate):
    path = times(2, tmp_path, external=False)
    predictor, sessions = lite.load(path), [lite_onnx.InferenceSession(model) for model in (path, path.read_bytes())]
    times(3, tmp_path, external=False)
    twin = duplicate(predictor)
    del predictor
    assert twin.run(ONE)[0] == 2
    assert [duplicate(session).run(None, {"x": ONE})[0] for session in sessions] == [2, 2]


@pytest.mark.parametrize("opened", [lite.load, lite_onnx.InferenceSession])
@pytest.mark.parametrize(("external", "name"), [(True, "weights"), (False, "m.onnx")])
def test_a_pickle_refuses_another_onnx_model(tmp_path, opened, external, name):
    data = pickle.dumps(opened(times(2, tmp_path, external=external)))
    times(3, tmp_path, external=external)
    with pytest.raises(lite.ModelError, match=f'not the model that was pickled: "{name}" has changed'):
        pickle.loads(data)


@pytest.mark.parametrize(("model", "name"), [("gru_pir", "model.pdiparams"), ("lac_fluid", "fc_2.b_0")])
def test_a_pickle_refuses_other_paddle_weights(tmp_path, model, name):
    data = pickle.dumps(lite.load(shutil.copytree(corpus.path(model), tmp_path / "m"), target="host"))
    flip_last_bit(tmp_path / "m" / name)
    with pytest.raises(lite.ModelError, match=f'"{name}" has changed'):
        pickle.loads(data)


def test_a_pickle_opens_an_identical_copy_of_the_files(tmp_path):
    data = pickle.dumps(lite.load(times(2, tmp_path / "m").parent))
    shutil.copytree((tmp_path / "m").rename(tmp_path / "old"), tmp_path / "m", copy_function=shutil.copyfile)
    (tmp_path / "m/notes.txt").write_text("no part of the model")
    twin = pickle.loads(data)
    assert twin.run(ONE)[0] == 2
    assert pickle.dumps(twin) == data


@pytest.mark.parametrize("change", ["overwritten", "deleted", "relinked"])
def test_files_that_changed_before_the_pickle_are_noticed(tmp_path, settled, change):
    old, new, link = times(2, tmp_path / "old"), times(3, tmp_path / "new"), tmp_path / "current"
    link.symlink_to(old.parent)
    predictor = lite.load(link)
    if change == "overwritten":
        flip_last_bit(link / "weights")
    else:
        link.unlink()
    if change == "relinked":
        link.symlink_to(new.parent)
    with pytest.raises(lite.ModelError, match="has changed since the model was loaded"):
        pickle.dumps(predictor)


def test_a_change_within_one_tick_of_the_file_systems_clock_is_noticed(tmp_path, monkeypatch):
    path = times(2, tmp_path)
    monkeypatch.setattr(model_files, "_version", lambda status: (status.st_size,))
    monkeypatch.setattr(model_files.time, "time_ns", lambda: (tmp_path / "weights").stat().st_ctime_ns)
    predictor = lite.load(path)
    flip_last_bit(tmp_path / "weights")
    with pytest.raises(lite.ModelError, match='"weights" has changed'):
        pickle.loads(pickle.dumps(predictor))


@pytest.mark.parametrize("name", ["m.graph", ""])
def test_a_pickle_checks_the_likely_files_of_a_format_that_opens_its_own(tmp_path, register, name):
    def read(path, converters):
        factor = float((tmp_path / "m.factor").read_text())
        return model_of(lambda b, x: b.binary("elementwise_mul", x, factor), x=floats("n"))

    register(lite_formats=lambda: [lite.Format("own", lambda path: path == tmp_path / name, read)])
    (tmp_path / "m.graph").touch()
    (tmp_path / "m.factor").write_text("2")
    (tmp_path / "m.pickle").write_bytes(data := pickle.dumps(lite.load(tmp_path / name)))
    assert pickle.loads(data).run(ONE)[0] == 2
    (tmp_path / "m.factor").write_text("3")
    with pytest.raises(lite.ModelError, match=r'"m\.factor" has changed'):
        pickle.loads(data)


def test_a_pickled_predictor_keeps_its_options_and_survives_a_change_of_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(corpus.path("bert_pir"))
    data = pickle.dumps(lite.load(".", target="host"))
    monkeypatch.chdir(tmp_path)
    twin = pickle.loads(data)
    assert twin.context.target == "host"
    corpus.cases("bert_pir")[0].check(twin)


def test_a_pickled_predictor_opens_its_context_as_it_was():
    predictor = lite.load(DIGITS, target=lite.Context("cpu", threads=1))
    assert pickle.loads(pickle.dumps(predictor)).context.device.name == predictor.context.device.name


@pytest.mark.parametrize(
    ("name", "target"),
    [("0.1.0_predictor", "host"), ("0.1.0_predictor_in_context", "cpu"), ("predictor_with_digests", "host")],
)
def test_a_stored_predictor_still_opens(monkeypatch, rng, name, target):
    monkeypatch.chdir(ROOT)
    predictor, x = pickle.loads((PICKLES / f"{name}.pickle").read_bytes()), rng.random((2, 1, 8, 8), np.float32)
    assert predictor.context.target == target
    np.testing.assert_array_equal(predictor.run(x)[0], lite.load(DIGITS, target=target).run(x)[0])


def test_a_stored_context_still_opens():
    context = pickle.loads((PICKLES / "0.1.0_context.pickle").read_bytes())
    assert context.device.name == lite.Context("cpu", threads=1).device.name
