"""The file of one cache entry: aligned arrays, a JSON description, then a footer with a checksum of it all."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from lite_core.backend.memory import as_bytes

SUFFIX = ".lite-cache"

_DRAFT = f"{SUFFIX}-draft"
_FOOTER = struct.Struct("<Q16s")  # where the description starts, and the checksum
_ALIGNMENT = 64
_SECONDS_UNTIL_ABANDONED = 3600


class UnusableEntry(Exception):
    """An entry is stale or damaged, or a model cannot be written as one."""


class ArrayWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._checksum = file, xxhash.xxh3_128()

    def add(self, array: np.ndarray) -> int:
        """Returns the array's offset."""
        self._write(bytes(-self._file.tell() % _ALIGNMENT))
        offset = self._file.tell()
        self._write(as_bytes(np.ascontiguousarray(array)).data)
        return offset

    def finish(self, description: object) -> None:
        start = self._file.tell()
        self._write(json.dumps(description, separators=(",", ":")).encode())
        self._file.write(_FOOTER.pack(start, self._checksum.digest()))

    def _write(self, data: bytes | memoryview) -> None:
        self._checksum.update(data)
        self._file.write(data)


def write_entry(path: Path, describe: Callable[[ArrayWriter], object]) -> None:
    """The entry appears whole or not at all, and a process that has mapped an earlier one keeps that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(path.parent)
    descriptor, draft = tempfile.mkstemp(_DRAFT, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            writer = ArrayWriter(file)
            writer.finish(describe(writer))
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def map_entry(path: Path) -> tuple[Any, mmap.mmap]:
    """The description, and the bytes in which its arrays lie."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start, checksum = _FOOTER.unpack(data[-_FOOTER.size :])
    if xxhash.xxh3_128_digest(memoryview(data)[: -_FOOTER.size]) != checksum:
        raise UnusableEntry("it is damaged")
    return json.loads(data[start : -_FOOTER.size]), data


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f"*{_DRAFT}"):
        with contextlib.suppress(OSError):  # another process may be removing it too
            if time.time() - draft.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                draft.unlink()
