"""Reading a few pages together, on one stream of a device."""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

import lite_core as lite
from lite_ocr import boxes, graphs
from lite_ocr.decoding import Raster
from lite_ocr.models import Detector, Network, Recogniser
from lite_ocr.networks import Pages, Runner
from lite_ocr.results import Line

MOST_PAGES = 8

_DET_STRIDE = 32
_SMALL_PAGE, _MOST_ZOOM = 640, 2  # a page of less than that square is enlarged
_LONGEST_DET_SIDE = 8192
# A line is stretched to the nearest of these widths, which are 9 % apart. Unlike padding, that costs nothing.
_WIDTHS = np.unique(np.rint(2 ** np.arange(2, 9.7, 0.125))).astype(int) * 8
_WIDTH_BOUNDS = np.sqrt(_WIDTHS[1:] * _WIDTHS[:-1])
_CLASSIFIED_HEIGHTS = 6  # the length of the part of a line that the classifier sees
_READ = np.dtype([("text", object), ("score", float), ("count", int)])
_SURE, _CLEAR = 0.9, 0.95
_CLOSER = 0.75  # of a box's height
_MOST_HEIGHTS_PER_CHARACTER = 2
_FLIP_MARGIN = 0.5  # more than one character can give, so that a lone 6 never becomes a 9


@attrs.frozen(eq=False)
class Recipe:
    """The networks, loaded in one context, and the settings."""

    det: Detector
    rec: Recogniser
    cls: Network | None
    det_side: int
    min_score: float
    targets: list[str | lite.Context]
    threads: int | None
    strict: bool

    def in_new_context(self) -> Recipe:
        """Unpickling opens the device again, with a stream of its own, and loads the very same files there."""
        return pickle.loads(pickle.dumps(self))


class Reading(NamedTuple):
    rotation: int
    lines: list[Line]


@attrs.define(eq=False)
class _Sheet:
    """What is known so far of one page."""

    index: int
    quarters: int = 0
    """By which its text is turned clockwise."""
    boxes: np.ndarray = attrs.Factory(lambda: np.empty((0, 3, 2)))
    is_sideways: bool = False
    seems_flipped: np.ndarray = attrs.Factory(lambda: np.empty(0, bool))
    """For each box, the latest verdict: the classifier's, and then the recogniser's."""
    read: np.ndarray = attrs.Factory(lambda: np.empty(0, _READ))

    def is_upside_down(self) -> bool:
        lengths = boxes.sides(self.boxes)[0]
        return bool(2 * (lengths @ self.seems_flipped) > lengths.sum())


class Engine:
    """One thread at a time may use it."""

    def __init__(self, recipe: Recipe) -> None:
        prepare = functools.partial(lite.Predictor, target=recipe.targets, threads=recipe.threads, strict=recipe.strict)
        self._recipe, self._join = recipe, prepare(graphs.joining(MOST_PAGES))
        det, rec, cls = recipe.det, recipe.rec, recipe.cls
        # A CPU is fastest on what fits in its caches, and a GPU on as much as it can get.
        page_pixels, line_pixels = (
            (1 << 20, 48 << 11) if self._join.context.device.in_host_memory else (6 << 20, 48 << 15)
        )
        after_det = graphs.thresholding(det.threshold, det.network.predictor.outputs[0].dtype)
        after_rec = graphs.best_classes(
            len(rec.classes), rec.classes[-1] == " ", rec.network.predictor.outputs[0].dtype
        )
        self._det = Runner(det.network, after_det, prepare, page_pixels)
        self._rec = Runner(rec.network, after_rec, prepare, line_pixels)
        self._cls = cls and Runner(cls, None, prepare, line_pixels)

    def read(self, rasters: Sequence[Raster]) -> list[Reading]:
        """A page that proves to be turned starts again the right way up, so it is read just as an upright one is."""
        pages = Pages.upload(rasters, self._join)
        sheets = [_Sheet(index) for index in range(len(rasters))]
        legible = [sheet for sheet in sheets if pages.sizes[sheet.index].min() > 1]
        self._find_lines(pages, legible)
        self._find_lines(pages, [s for s in legible if _turn(s, s.is_sideways + 2 * s.is_upside_down())])
        self._read_lines(pages, legible)
        flipped = [sheet for sheet in legible if _turn(sheet, 2 * sheet.is_upside_down())]
        self._find_lines(pages, flipped)
        self._read_lines(pages, flipped)
        self._look_closer(pages, legible)
        return [self._reading(pages, sheet) for sheet in sheets]

    def warm_up(self) -> None:
        pages = Pages.upload([Raster(np.full((32, 128, 3), 255, np.uint8), None)], self._join)
        self._find_lines(pages, [_Sheet(0)])
        owners, lines = np.zeros(1, int), np.array([[(0, 0), (128, 0), (0, 32)]])
        self._classify(pages, owners, lines)
        self._recognise(pages, owners, lines)

    def _find_lines(self, pages: Pages, sheets: Sequence[_Sheet]) -> None:
        if not sheets:
            return
        det, owners = self._recipe.det, np.array([sheet.index for sheet in sheets])
        extents = (pages.sizes / pages.pixels_per_unit)[owners].tolist()
        frames = np.array(
            [boxes.turned(np.array([(0, 0), (w, 0), (0, h)]), s.quarters) for s, (w, h) in zip(sheets, extents)]
        )
        sides = np.column_stack(boxes.sides(frames))
        sizes = np.array([self._det_size(*each) for each in sides.tolist()])
        for batch, heats in self._det.run(pages, owners, frames, sizes, sizes[:, 0]):
            for i, heat in zip(batch, heats):
                found = boxes.found_in(heat, det.box_threshold, det.unclip_ratio) * (sides[i] / heat.shape[::-1])
                found, sheets[i].is_sideways = boxes.with_columns_turned(found)
                sheets[i].boxes = boxes.in_reading_order(found) @ (frames[i, 1:] / sides[i, :, None])
                sheets[i].boxes[:, 0] += frames[i, 0]
        owners, lines, parts = _all_lines(sheets)
        verdicts = self._classify(pages, owners, lines)
        for sheet, part in zip(sheets, parts):
            sheet.seems_flipped = verdicts[part]

    def _det_size(self, width: float, height: float) -> tuple[int, int]:
        """The limit is on the area, so that a long receipt keeps its detail."""
        side, network = math.sqrt(width * height), self._recipe.det.network
        zoom = min(max(1, min(_SMALL_PAGE / side, _MOST_ZOOM)), self._recipe.det_side / side)
        zoom = min(zoom, _LONGEST_DET_SIDE / max(width, height))
        wide, high = (max(1, round(length * zoom / _DET_STRIDE)) * _DET_STRIDE for length in (width, height))
        return network.width or wide, network.height or high

    def _classify(self, pages: Pages, owners: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Whether each line looks upside down. Of a long line the classifier sees only the middle."""
        verdicts = np.zeros(len(lines), bool)
        if self._cls and len(lines):
            width, height = self._cls.network.width, self._cls.network.height
            assert width and height
            lengths, heights = boxes.sides(lines)
            middles = boxes.middles(lines, np.minimum(1, _CLASSIFIED_HEIGHTS * heights / lengths)[:, None], 1)
            used = np.clip(np.ceil(height * lengths / heights), 1, width)
            for batch, scores in self._cls.run(pages, owners, middles, np.tile((width, height), (len(lines), 1)), used):
                verdicts[batch] = scores[:, 1] > _SURE
        return verdicts

    def _read_lines(self, pages: Pages, sheets: Sequence[_Sheet]) -> None:
        """A doubtful line is also read upside down, and the better reading is kept."""
        if not sheets:
            return
        owners, lines, parts = _all_lines(sheets)
        read = self._recognise(pages, owners, lines)
        lengths, heights = boxes.sides(lines)
        is_suspect = np.concatenate([sheet.seems_flipped for sheet in sheets])
        is_sparse = lengths > _MOST_HEIGHTS_PER_CHARACTER * heights * read["count"]
        doubtful = np.flatnonzero(is_suspect | is_sparse | (read["score"] < _SURE))
        flipped = self._recognise(pages, owners[doubtful], boxes.turned(lines[doubtful], 2))
        is_flipped = _keep_better(read, doubtful, flipped, _FLIP_MARGIN)
        lines[is_flipped] = boxes.turned(lines[is_flipped], 2)
        for sheet, part in zip(sheets, parts):
            sheet.boxes, sheet.seems_flipped, sheet.read = lines[part], is_flipped[part], read[part]

    def _look_closer(self, pages: Pages, sheets: Sequence[_Sheet]) -> None:
        """Commas and descenders can make a box so high that its characters get too few steps, and some are lost."""
        if not sheets:
            return
        owners, lines, parts = _all_lines(sheets)
        read = np.concatenate([sheet.read for sheet in sheets])
        doubtful = np.flatnonzero(read["score"] < _CLEAR)
        closer = self._recognise(pages, owners[doubtful], boxes.middles(lines[doubtful], 1, _CLOSER))
        _keep_better(read, doubtful, closer, 0)
        for sheet, part in zip(sheets, parts):
            sheet.read = read[part]

    def _recognise(self, pages: Pages, owners: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """A `_READ` for each line, by greedy CTC decoding."""
        read = np.zeros(len(lines), _READ)
        if not len(lines):
            return read
        network, classes = self._rec.network, self._recipe.rec.classes
        lengths, heights = boxes.sides(lines)
        used = _WIDTHS[np.searchsorted(_WIDTH_BOUNDS, network.height * lengths / heights)]
        sizes = np.column_stack([np.full_like(used, network.width or used), np.full_like(used, network.height)])
        for batch, best in self._rec.run(pages, owners, lines, sizes, np.minimum(used, sizes[:, 0])):
            ids = best[:, 0].astype(np.intp)
            is_kept = ids != 0
            is_kept[:, 1:] &= ids[:, 1:] != ids[:, :-1]
            read["count"][batch] = kept = is_kept.sum(1)
            read["score"][batch] = (best[:, 1] * is_kept).sum(1) / np.maximum(kept, 1)
            characters, ends = classes[ids[is_kept]].tolist(), kept.cumsum().tolist()
            joined = ("".join(characters[start:end]).strip() for start, end in zip([0, *ends], ends))
            read["text"][batch] = [" ".join(filter(None, text.split(" "))) for text in joined]
        if not np.isfinite(read["score"]).all():
            raise lite.ModelError("the recogniser gave NaN or infinity; if the precision is float16, try bfloat16")
        return read

    def _reading(self, pages: Pages, sheet: _Sheet) -> Reading:
        corners = boxes.corners(sheet.boxes) * pages.pixels_per_unit[sheet.index]
        corners = np.rint(corners).clip(0, pages.sizes[sheet.index]).astype(int)
        lines = map(Line, sheet.read["text"].tolist(), sheet.read["score"].round(5).tolist(), corners.tolist())
        return Reading(90 * sheet.quarters, [x for x in lines if x.text and x.score >= self._recipe.min_score])


def _keep_better(read: np.ndarray, positions: np.ndarray, others: np.ndarray, margin: float) -> np.ndarray:
    """Which readings were replaced. One with more likely characters wins, since a score alone favours a fragment."""
    own, other = (each["count"] * (each["score"] - 0.5) for each in (read[positions], others))
    is_replaced = np.zeros(len(read), bool)
    is_replaced[positions] = wins = other > np.maximum(own, 0) + margin
    read[positions[wins]] = others[wins]
    return is_replaced


def _turn(sheet: _Sheet, quarters: int) -> bool:
    sheet.quarters = (sheet.quarters + quarters) % 4
    return quarters != 0


def _all_lines(sheets: Sequence[_Sheet]) -> tuple[np.ndarray, np.ndarray, list[slice]]:
    """The page and the box of each line, and where each sheet's lines are among them."""
    counts = [len(sheet.boxes) for sheet in sheets]
    ends = np.cumsum(counts).tolist()
    owners = np.repeat([sheet.index for sheet in sheets], counts)
    return owners, np.concatenate([sheet.boxes for sheet in sheets]), list(map(slice, [0, *ends], ends))
