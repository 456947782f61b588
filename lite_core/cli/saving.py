"""Writing files. A failure leaves the earlier file whole."""

from __future__ import annotations

import errno
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO

import numpy as np

from lite_core.backend.tensor import Tensor
from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.predictor import Predictor
from lite_core.signals import raise_if_from_signal


def refuse_to_overwrite(option: str, paths: Iterable[Path], predictor: Predictor, inputs: Iterable[Path] = ()) -> None:
    model_files = predictor._source[0] if predictor._source else ()
    written = set(map(os.path.realpath, paths))
    for role, files in (("the model's file", model_files), ("the input", inputs)):
        if clash := written.intersection(map(os.path.realpath, files)):
            raise InputError(f"{option} would overwrite {role} {min(clash)}")


def save_text(path: Path, text: str) -> None:
    with _writing(path) as file:
        file.write(text.encode())


def save_outputs(path: Path, ports: Sequence[Signature], outputs: Sequence[Tensor]) -> None:
    """A .npy file for a single output, else a .npz file by name, with level i of a LoD under NAME.lodi."""
    arrays: dict[str, np.ndarray] = {}
    for i, (port, tensor) in enumerate(zip(ports, outputs)):
        name = f"{port.name}.{i}" if port.name in arrays else port.name
        arrays[name] = tensor.numpy(copy=False)
        arrays.update({f"{name}.lod{level}": np.array(offsets) for level, offsets in enumerate(tensor.lod)})
    is_npy = path.suffix.lower() == ".npy"
    if is_npy and len(arrays) != 1:
        raise InputError(f"there are {len(arrays)} arrays to save, so give --save a .npz file")
    with _writing(path) as file:
        if is_npy:
            # Given a real file, NumPy writes through C and misses a failure of the last write.
            np.save(SimpleNamespace(write=file.write), arrays[name])
            return
        with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take every name
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


@contextmanager
def _writing(path: Path) -> Iterator[BinaryIO]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_special = path.exists() and not path.is_file()  # a pipe or a device cannot be replaced
        with path.open("wb") if is_special else _replacing(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        raise_if_from_signal(error)
        if isinstance(error, BrokenPipeError):
            raise
        raise OSError(f"{path} could not be written: {error.strerror or error}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = path.with_name(f".lite-{os.urandom(6).hex()}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
