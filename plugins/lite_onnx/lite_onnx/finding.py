"""Recognising an ONNX model by its first bytes, and finding it in a folder. Every load of any format runs this."""

from collections.abc import Sequence
from pathlib import Path

from lite_core import ModelError

# A model starts with its IR version, which is field 1, and then has another of its fields.
_IR_VERSION_TAG = 0x08
_NEXT_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42\x72"


def _is_model(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(3)
    return len(head) == 3 and head[0] == _IR_VERSION_TAG and 0 < head[1] < 0x40 and head[2] in _NEXT_TAGS


def _models_in(folder: Path) -> list[Path]:
    """Three bytes of a weight file can look like a model, so in a folder the name counts too."""
    return sorted(file for file in folder.iterdir() if file.suffix.lower() == ".onnx" and _is_model(file))


def looks_like_onnx(path: Path) -> bool:
    return bool(_models_in(path)) if path.is_dir() else _is_model(path)


def find_model(path: Path) -> Path:
    models = _models_in(path) if path.is_dir() else [path]
    _refuse_several(str(path), [model.name for model in models])
    return models[0]


def models_among(names: Sequence[str]) -> list[str]:
    """Goes by names alone, before any download, since a hub's folder often holds one model in many precisions."""
    models = [name for name in names if name.lower().endswith(".onnx") and not name.startswith("._")]
    _refuse_several("the folder", models)
    return models


def _refuse_several(folder: str, models: Sequence[str]) -> None:
    if len(models) > 1:
        raise ModelError(f"{folder} holds several models ({', '.join(models)}); name the file to load")
