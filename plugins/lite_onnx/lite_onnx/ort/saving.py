"""`optimized_model_filepath`. Lite's own graph cannot be written as ONNX, so the file gets the model as it came."""

from __future__ import annotations

import filecmp
import shutil
from pathlib import Path

import lite_core as lite
from lite_onnx.files import external_files
from lite_onnx.ort.options import SessionOptions
from lite_onnx.overrides import Overrides


def save_optimized(source: str | bytes, options: SessionOptions, read: Overrides) -> None:
    file = Path(options.optimized_model_filepath)
    if options._entries.get("session.save_model_format", file.suffix[1:].upper()) == "ORT":
        raise lite.UnsupportedError(f"Lite cannot write {file} in ONNX Runtime's own .ort format")
    if read.external_initializers or read.files or read.model is None:
        raise lite.UnsupportedError(f"Lite can only copy the model to {file}, and its weights are in no ONNX file")
    try:
        if isinstance(source, bytes):
            file.write_bytes(source)
        elif read.file and not (file.exists() and file.samefile(read.file)):
            shutil.copyfile(read.file, file)
        if folder := read.weights_folder or (read.file and read.file.parent):
            for location in external_files(file):
                _copy_weights(folder / location, file.parent / location)
    except OSError as error:
        lite.raise_if_from_signal(error)
        raise lite.LiteError(f"the model cannot be saved as {file}: {error}") from None


def _copy_weights(source: Path, copy: Path) -> None:
    if not copy.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    elif not (copy.samefile(source) or filecmp.cmp(source, copy, shallow=False)):
        raise FileExistsError(f"its weights belong in {copy}, which holds something else")
