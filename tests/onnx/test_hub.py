"""hf:// addresses, against a stand-in for the hub's client that serves a folder."""

import fnmatch
import shutil

import huggingface_hub
import numpy as np
import onnx
import pytest

import lite_core as lite
from tests import corpus
from tests.onnx.graphs import parsed, saved


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    """The names that were downloaded. They are laid out as in the hub's cache: links to blobs."""
    repository, names = tmp_path / "repository", []
    (repository / "onnx").mkdir(parents=True)
    model = parsed("(float[n] x) => (float y) { y = Add(x, w) }", w=np.ones(3, np.float32))
    saved(model, repository / "onnx", "model_fp16.onnx")
    onnx.save(
        model, repository / "onnx/model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=0
    )
    (repository / "model.safetensors").write_bytes(b"weights for training")
    for name in ("resnet_pir", "lac_fluid"):
        shutil.copytree(corpus.path(name), repository / name)

    def snapshot_download(name, revision, allow_patterns, ignore_patterns):
        if (name, revision) not in (("owner/models", None), ("owner/models", "v1")):
            raise OSError("404 Client Error\nmore detail")
        for number, file in enumerate(path for path in repository.rglob("*") if path.is_file()):
            inner = file.relative_to(repository).as_posix()
            allowed, ignored = (
                any(fnmatch.fnmatch(inner, p) for p in ps) for ps in (allow_patterns or "*", ignore_patterns)
            )
            if allowed and not ignored:
                names.append(inner)
                blob, link = tmp_path / "cache/blobs" / str(number), tmp_path / "cache/snapshots/0" / inner
                for path in (blob, link):
                    path.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(shutil.copy(file, blob))
        return tmp_path / "cache/snapshots/0"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return names


def test_a_file_brings_its_weights_and_nothing_else(fetched):
    [y] = lite.load("hf://owner/models@v1/onnx/model.onnx").run(np.zeros(3, np.float32))
    assert (y.tolist(), sorted(fetched)) == ([1, 1, 1], ["onnx/model.onnx", "onnx/model.onnx_data"])


@pytest.mark.parametrize("inner", ["resnet_pir", "resnet_pir/model.json", "lac_fluid/", "lac_fluid/__model__"])
def test_a_paddle_model_is_named_by_its_folder_or_its_program(fetched, inner):
    name = inner.partition("/")[0]
    corpus.cases(name)[0].check(lite.load(f"hf://owner/models/{inner}"))
    assert all(file.startswith(name) for file in fetched)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("owner", "should read hf://owner/repository"),
        ("owner/models/../other", "should read hf://owner/repository"),
        ("owner/absent", "could not be fetched: 404 Client Error$"),
        ("owner/models/absent.onnx", 'has no "absent.onnx"'),
        ("owner/models/onnx", r"several models \(model.onnx, model_fp16.onnx\)"),
    ],
)
def test_a_wrong_address_is_explained(fetched, address, message):
    with pytest.raises(lite.ModelError, match=message):
        lite.load(f"hf://{address}")
