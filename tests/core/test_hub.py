"""hf:// addresses, through the real client and a mock of the hub."""

import pickle
import shutil

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, parse_hf_uri

import lite_core as lite
from lite_core.hub import Address
from tests import corpus
from tests.core.mock_hub import serving
from tests.graphs import floats, model_of
from tests.onnx.graphs import parsed

ZERO = np.zeros(1, np.float32)
MODEL = "hf://owner/models/onnx/model.onnx"


def adding(addend, file):
    (file.parent / "data").mkdir(parents=True, exist_ok=True)
    (file.parent / "data/weights[1].pb").unlink(missing_ok=True)
    model = parsed("(float[n] x) => (float y) { y = Add(x, w) }", w=ZERO + addend)
    onnx.save(model, file, save_as_external_data=True, location="data/weights[1].pb", size_threshold=0)


@pytest.fixture
def repository(tmp_path):
    adding(1, (folder := tmp_path / "repository") / "onnx/model.onnx")
    adding(2, folder / "alone/net.onnx")
    for name in ("onnx/model_fp16.onnx", "onnx/model.gguf", "alone/net.gguf", "own/m.graph", "own/m.w", "own/m.pt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    for name in ("gru_pir", "grnn_fluid", "lac_fluid"):
        shutil.copytree(corpus.path(name), folder / name)
    return folder


@pytest.fixture
def hub(repository, tmp_path, monkeypatch):
    with serving(tmp_path / "cache", monkeypatch) as hub:
        hub.push(repository)
        yield hub


def addend(address):
    return lite.load(address).run(ZERO)[0].item()


@pytest.mark.parametrize("kind", ["", "models/", "datasets/", "spaces/"])
def test_an_address_means_what_it_does_to_the_hubs_client(kind):
    for revision in ("", "@v1.0", "@refs/pr/12", "@refs%2Fpr%2F1", "@refs/convert/onnx", "@a%2Fb", "@refs"):
        for path in ("", "/", "/m.onnx", "/a b/m@2.onnx", "/models/a%20b/"):
            theirs = parse_hf_uri(text := f"hf://{kind}owner/name{revision}{path}")
            assert Address.parse(text) == (theirs.type, theirs.id, theirs.revision, theirs.path_in_repo), text


@pytest.mark.parametrize(
    ("path", "files", "expected"),
    [
        ("onnx/model.onnx", ["onnx/model.onnx", "onnx/data/weights[1].pb"], 1),
        ("alone", ["alone/net.onnx", "alone/data/weights[1].pb"], 2),
    ],
)
def test_an_onnx_model_brings_the_weights_that_it_names_and_nothing_else(hub, path, files, expected):
    assert (addend(f"hf://owner/models/{path}"), hub.downloaded) == (expected, files)


@pytest.mark.parametrize("path", ["gru_pir", "gru_pir/model.json", "grnn_fluid/", "lac_fluid/__model__"])
def test_a_paddle_model_brings_its_weights_and_nothing_else(hub, path):
    name = path.partition("/")[0]
    corpus.cases(name)[0].check(lite.load(f"hf://owner/models/{path}"))
    files = [f"{name}/{file.name}" for file in corpus.path(name).iterdir() if file.suffix != ".npz"]
    assert sorted(hub.downloaded) == sorted(files)


@pytest.mark.parametrize("path", ["own", "own/m.graph"])
def test_a_format_that_does_not_say_what_it_needs_gets_the_likely_files(hub, register, path):
    model = model_of(lambda b, x: x, x=floats("n"))
    register(lite_formats=lambda: [lite.Format("own", lambda p: p.name in ("own", "m.graph"), lambda *_: model)])
    assert lite.read_model(f"hf://owner/models/{path}") is model
    assert sorted(hub.downloaded) == ["own/m.graph", "own/m.w"]


def test_a_pull_request_is_a_revision(hub, repository):
    adding(5, repository / "onnx/model.onnx")
    hub.push(repository, "refs/pr/1")
    assert (addend("hf://models/owner/models@refs/pr/1/onnx/model.onnx"), addend(MODEL)) == (5, 1)


def test_a_pickle_is_pinned_to_the_commit_that_was_loaded(hub, repository, tmp_path):
    predictor = lite.load(MODEL)
    adding(5, repository / "onnx/model.onnx")
    hub.push(repository)
    assert addend(MODEL) == 5
    data = pickle.dumps(predictor)
    shutil.rmtree(tmp_path / "cache")
    assert pickle.loads(data).run(ZERO)[0] == 1


@pytest.mark.parametrize(("trouble", "message"), [("offline", "Unset HF_HUB_OFFLINE"), ("outage", "try again.*502")])
def test_without_the_hub_the_cache_serves_what_it_has(hub, monkeypatch, trouble, message):
    addend(MODEL)
    monkeypatch.setattr(*((constants, "HF_HUB_OFFLINE", True) if trouble == "offline" else (hub, "outage", 502)))
    assert addend(MODEL) == 1
    for address in ("owner/models/alone/net.onnx", "owner/other"):
        with pytest.raises(lite.ModelError, match=message):
            lite.load(f"hf://{address}")


def test_weights_may_lie_in_the_store_that_the_whole_cache_shares(hub, tmp_path):
    addend(MODEL)
    [link] = (tmp_path / "cache").rglob("weights*")
    blob, shared = link.resolve(), tmp_path / "cache/blobs/ab/abcd"
    shared.parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(shared))
    assert addend(MODEL) == 1
    shared.symlink_to(shared.rename(tmp_path / "secret"))
    with pytest.raises(lite.ModelError, match="outside the model's folder"):
        addend(MODEL)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("owner", "should read hf://owner/repository"),
        ("models/owner", "should read hf://owner/repository"),
        ("owner/models/../other", "should read hf://owner/repository"),
        ("owner/absent", 'no repository "owner/absent". Check the name; if it is private, log in'),
        ("owner/gated/onnx/model.onnx", "is gated. Ask for access.*HF_TOKEN"),
        ("owner/models@v9", 'no revision "v9"'),
        ("owner/models/absent.onnx", 'has no "absent.onnx". Its files include alone/net.onnx, onnx/model.onnx'),
        ("owner/models", "holds no model.*Its files include alone/net.onnx"),
        ("owner/models/onnx", r"several models \(model.onnx, model_fp16.onnx\)"),
    ],
)
def test_a_wrong_address_is_explained_before_any_download(hub, address, message):
    with pytest.raises(lite.ModelError, match=message):
        lite.load(f"hf://{address}")
    assert hub.downloaded == []
