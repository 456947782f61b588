"""Which files a model was read from, and whether they still hold what was read.

Hashing a model would add a quarter to the time of its load. So a load only notes each file's size and times, and the
digests wait until a pickle needs them. By then the notes tell whether the files are still the ones that were read.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from lite_core.errors import ModelError

_SECOND = 10**9
_being_read: ContextVar[ModelFiles | None] = ContextVar("being_read", default=None)


@contextmanager
def open_model_file(file: Path) -> Iterator[BinaryIO]:
    """For a format's `read`: open one of the model's files, and count it as part of the model.

    Raises `ModelError` if the file is written to before the block ends, since what was read may then be of two models.
    """
    with file.open("rb") as stream:
        before = os.fstat(stream.fileno())
        if files := _being_read.get():
            files.add(file, before)
        try:
            yield stream
        finally:  # in place of any error, which the change explains
            after = os.fstat(stream.fileno())
            if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise _changed_while_read(file)


class ModelFiles:
    """The files of one load. `folder` is the model's own, and names are relative to it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._statuses: dict[Path, os.stat_result] = {}
        self._digests: dict[Path, str] = {}

    def add(self, file: Path, status: os.stat_result) -> None:
        self._statuses.setdefault(file, status)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Within this, `open_model_file` adds to these files."""
        token = _being_read.set(self)
        try:
            yield
        finally:
            _being_read.reset(token)
        for file, status in self._statuses.items():
            if len(self._statuses) > 1 and self._has_changed(file):  # so its fellows may be those of its successor
                raise _changed_while_read(file)
            if _is_too_new(status):
                self._hash(file)

    def digests(self) -> dict[str, str]:
        """The SHA-256 of each file as it was read, by its name."""
        for file in self._statuses:
            if file not in self._digests and not self._hash(file):
                raise ModelError(f"{file} has changed since the model was loaded, so a pickle could not load it again")
        return {Path(os.path.relpath(file, self._folder)).as_posix(): self._digests[file] for file in self._statuses}

    def _hash(self, file: Path) -> bool:
        """False if it is too late."""
        import hashlib

        if self._has_changed(file):
            return False
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if self._has_changed(file):
            return False
        self._digests[file] = digest
        return True

    def _has_changed(self, file: Path) -> bool:
        try:
            return _version(file.stat()) != _version(self._statuses[file])
        except (FileNotFoundError, NotADirectoryError):
            return True


def _version(status: os.stat_result) -> tuple[int, ...]:
    """`cp -p` and rsync set the time of modification, but nothing can set that of the last change."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_too_new(status: os.stat_result) -> bool:
    """Whether another write could still get the same time. Clocks tick every 10 ms, or 2 s on some file systems."""
    tick = _SECOND // 100 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    return abs(time.time_ns() - status.st_ctime_ns) <= tick


def _changed_while_read(file: Path) -> ModelError:
    return ModelError(f'"{file.name}" changed while the model was being read; load it again once it is written')
