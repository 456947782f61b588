"""The files that `lite ocr` writes. None replaces an input or another output, and none is left half written."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image

from lite_core import InputError
from lite_ocr.results import Page

_BOX_COLOUR = (220, 30, 60)
_LONGEST_NAME = 200  # bytes, of the 255 that file systems allow


class Destinations:
    def __init__(self, inputs: Iterable[Path]) -> None:
        self._inputs = set(filter(None, map(_identity, inputs)))
        self._written: set[str] = set()
        self._copies: dict[str, Iterator[int]] = {}

    def claim(self, path: Path) -> bool:
        """Whether the path is free, which it then no longer is. Some file systems ignore case."""
        key = os.path.realpath(path).casefold()
        if key in self._written or _identity(path) in self._inputs:
            return False
        self._written.add(key)
        return True

    def for_drawing(self, folder: Path, page: Page) -> Path:
        """scan.jpg.1.png for the first page of scan.jpg, or scan.jpg.1-2.png for that of a second file of that name."""
        start = os.fsencode(Path(page.file or "").name)[:_LONGEST_NAME].decode(errors="replace")
        name = f"{start}.{page.number}".replace("\ufffd", "_")
        for copy in self._copies.setdefault(name, itertools.count(1)):
            if self.claim(path := folder / f"{name}{f'-{copy}' * (copy > 1)}.png"):
                break
        return path


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise InputError(f"{path} is not a file that can be replaced")
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".lite-{os.urandom(6).hex()}.draft")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def drawing(page: Page) -> Image.Image:
    """The page with each line's box, and a dot where the line starts."""
    assert page.image is not None
    pixels, thickness = page.image.copy(), max(1, round(max(page.size) / 800))
    cv2.polylines(
        pixels, [np.array(line.box, np.int32) for line in page.lines], True, _BOX_COLOUR, thickness, cv2.LINE_AA
    )
    for line in page.lines:
        cv2.circle(pixels, line.box[0], 3 * thickness, _BOX_COLOUR, cv2.FILLED, cv2.LINE_AA)
    return Image.fromarray(pixels)
