"""Compiled kernels, kept on disk between processes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import time
from pathlib import Path

import platformdirs

from lite_core.signals import raise_if_from_signal

__all__ = ["DiskCache"]

_DIGEST_BYTES = 32
_DRAFT = ".draft"
_SECONDS_UNTIL_ABANDONED = 3600


def cache_root() -> Path | None:
    """LITE_CACHE_DIR, else lite/ in the user's cache folder. None for a user without a home."""
    if chosen := os.environ.get("LITE_CACHE_DIR"):
        return Path(chosen)
    try:
        return platformdirs.user_cache_path("lite", appauthor=False)
    except RuntimeError:
        return None


class DiskCache:
    """Bytes by key. It never raises: whatever goes wrong with the disk or an entry is a miss.

    A key must hold all that the value depends on, such as the source, the options and the compiler's version.
    """

    def __init__(self, name: str, most_bytes: int = 512 << 20) -> None:
        root = cache_root()
        self.folder = root / name if root else None
        self._most_bytes = most_bytes
        self._room = 0  # what may be written before the folder is measured again

    def get(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = self.folder / _file_name(key)
        try:
            entry = path.read_bytes()
        except OSError as error:
            raise_if_from_signal(error)
            return None
        digest, value = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if digest != _digest(path.name, value):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used go first
        return value

    def put(self, key: str, value: bytes) -> None:
        """An entry appears whole or not at all, so several processes may write at once."""
        if self.folder is None or len(value) + _DIGEST_BYTES > self._most_bytes:
            return
        name, draft = _file_name(key), None
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(_DRAFT, dir=self.folder)
            with open(descriptor, "wb") as file:
                file.write(_digest(name, value) + value)
            os.replace(draft, self.folder / name)
            self._room -= len(value) + _DIGEST_BYTES
            if self._room < 0:
                self._trim(self.folder)
        except OSError as error:
            raise_if_from_signal(error)
            if draft is not None:
                _remove(draft)

    def _trim(self, folder: Path) -> None:
        entries = []
        for path in folder.iterdir():
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                if path.suffix != _DRAFT:
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _SECONDS_UNTIL_ABANDONED:
                    path.unlink()
        total = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if total <= self._most_bytes:
                break
            _remove(path)
            total -= size
        self._room = min(self._most_bytes - total, self._most_bytes // 16)


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _digest(name: str, value: bytes) -> bytes:
    return hashlib.sha256(name.encode() + value).digest()


def _remove(path: str | Path) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
