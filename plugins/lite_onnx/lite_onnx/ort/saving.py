"""`optimized_model_filepath`. Lite's own graph cannot be written as ONNX, so the file gets an equivalent model."""

from __future__ import annotations

import contextlib
import copy
import filecmp
import shutil
from pathlib import Path

import lite_core as lite
from lite_onnx.ort import original
from lite_onnx.ort.enums import GraphOptimizationLevel
from lite_onnx.ort.environment import settings
from lite_onnx.ort.fallback import OriginalEngine
from lite_onnx.ort.options import SessionOptions
from lite_onnx.overrides import Overrides


def save_optimized(source: str | bytes, options: SessionOptions, read: Overrides) -> None:
    """ONNX Runtime's tools rely on its rewrites, so it writes the file where it can. Else the model is copied."""
    file = Path(options.optimized_model_filepath)
    is_ort_format = options._entries.get("session.save_model_format", file.suffix[1:].upper()) == "ORT"
    if settings.is_standing_in and original.find():
        options = copy.copy(options)
        options.enable_profiling = False
        if not is_ort_format:  # higher levels write operators that only ONNX Runtime can load again
            basic = GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.graph_optimization_level = min(options.graph_optimization_level, basic)
        with contextlib.suppress(lite.LiteError):
            OriginalEngine(source, options, {})
            return
    if is_ort_format:
        raise lite.UnsupportedError(f"Lite cannot write {file} in ONNX Runtime's own .ort format")
    if read.external_initializers or read.files or read.model is None:
        raise lite.UnsupportedError(f"Lite can only copy the model to {file}, and its weights are in no ONNX file")
    try:
        _copy_model(source, file, read)
    except OSError as error:
        lite.raise_if_from_signal(error)
        raise lite.LiteError(f"the model cannot be saved as {file}: {error}") from None


def _copy_model(source: str | bytes, file: Path, read: Overrides) -> None:
    for location, weights in read.weight_files.items():
        if not (beside := file.parent / location).exists():
            beside.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(weights, beside)
        elif not (beside.samefile(weights) or filecmp.cmp(weights, beside, shallow=False)):
            raise FileExistsError(f"its weights belong in {beside}, which holds something else")
    if isinstance(source, bytes):
        file.write_bytes(source)
    elif read.file and not (file.exists() and file.samefile(read.file)):
        shutil.copyfile(read.file, file)
