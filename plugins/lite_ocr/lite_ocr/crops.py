"""Pages that are cut close round their text. The detector only finds lines that have room round them."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from lite_ocr.decoding import Raster

_THIN, _SMALL = 64, 400  # the shorter side of a page that is always given a margin, and of one that may be
_EDGE = 4
_INK = 64  # the least difference from the background
_LINE_HEIGHT = 40


class View(NamedTuple):
    """What the networks see of a page."""

    raster: Raster
    size: tuple[int, int]
    """Of the page itself."""
    margin: int = 0
    zoom: tuple[float, float] = (1, 1)

    def on_page(self, points: np.ndarray) -> np.ndarray:
        return np.rint((points - self.margin) / self.zoom).clip(0, self.size).astype(int)


def with_room(raster: Raster) -> View:
    pixels = raster.pixels
    view = View(raster, (pixels.shape[1], pixels.shape[0]))
    short = min(view.size)
    if 1 < short <= _THIN or (_THIN < short <= _SMALL and np.ptp(_edges(pixels, _EDGE), axis=0).max() > _INK):
        return _framed(view, max(16, min(short // 2, _THIN)))
    return view


def from_afar(raster: Raster) -> View | None:
    """The page as low as a line, for letters that fill it. None if it is no higher than that, or blank."""
    height, width, _ = raster.pixels.shape
    zoom = _LINE_HEIGHT / min(width, height)
    if zoom >= 1:
        return None
    size = round(width * zoom), round(height * zoom)
    pixels = cv2.resize(raster.pixels, size, interpolation=cv2.INTER_AREA)
    if np.ptp(pixels, axis=(0, 1)).max() <= _INK:
        return None
    view = View(Raster(pixels, raster.dpi), (width, height), zoom=(size[0] / width, size[1] / height))
    return _framed(view, _LINE_HEIGHT // 2)


def _edges(pixels: np.ndarray, depth: int) -> np.ndarray:
    strips = pixels[:depth], pixels[-depth:], pixels[:, :depth], pixels[:, -depth:]
    return np.concatenate([strip.reshape(-1, 3) for strip in strips])


def _framed(view: View, margin: int) -> View:
    pixels, dpi = view.raster
    background = np.median(_edges(pixels, 1), axis=0).tolist()
    pixels = cv2.copyMakeBorder(pixels, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=background)
    return view._replace(raster=Raster(pixels, dpi), margin=margin)
