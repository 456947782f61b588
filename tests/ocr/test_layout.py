"""Reading order, and pages and lines that are read in parts."""

import numpy as np
import pytest

from lite_ocr import detection
from lite_ocr.order import reading_order
from tests.ocr import toys

PROSE = "it was the best of times and the worst"


def column(left, top, lengths, text=PROSE, pitch=25):
    return [(left, top + pitch * i, length, text) for i, length in enumerate(lengths)]


def by_rows(*columns):
    return [line for row in zip(*columns) for line in row]


LAYOUTS = {
    "two columns between a title and a page number": [
        (150, 0, 300, PROSE),
        *column(0, 40, [280, 270, 120, 280]),
        *column(320, 40, [280, 280, 260, 90]),
        (288, 150, 24, "7"),
    ],
    "three columns that are not level": [line for i in range(3) for line in column(300 * i, 9 * i, [280] * 4)],
    "columns above and below a paragraph": [
        *column(0, 0, [280] * 3),
        *column(300, 0, [280] * 3),
        *column(0, 80, [580, 580]),
        *column(0, 140, [280] * 3),
        *column(300, 140, [280] * 3),
    ],
    "a form": by_rows(*(column(x, 0, [280] * 4, "Name of the holder: Ann Lee") for x in (0, 320))),
    "figures": by_rows(*(column(x, 0, [250] * 4, "1,234,567.89 EUR") for x in (0, 300, 600))),
    "a table with prices": by_rows(*(column(x, 0, [n] * 4) for x, n in ((0, 250), (300, 250), (600, 50)))),
    "a table with a narrow middle": by_rows(*(column(x, 0, [n] * 4) for x, n in ((0, 250), (280, 30), (340, 250)))),
    "terms and their meanings": by_rows(column(0, 0, [150] * 4), column(200, 0, [500] * 4)),
    "rows that are far apart": by_rows(*(column(x, 0, [280] * 4, pitch=60) for x in (0, 320))),
    "two rows": by_rows(*(column(x, 0, [280] * 2) for x in (0, 320))),
}


@pytest.mark.parametrize("slant", [0, 0.2])
@pytest.mark.parametrize("name", LAYOUTS)
def test_prose_is_read_by_columns_and_the_rest_by_rows(name, slant, rng):
    shuffled = rng.permutation(len(LAYOUTS[name]))
    lines = [LAYOUTS[name][i] for i in shuffled]
    turn = np.array([[np.cos(slant), -np.sin(slant)], [np.sin(slant), np.cos(slant)]])
    boxes = np.array([[(x, y + rng.uniform(-1, 1)), (length, 0), (0, 20)] for x, y, length, _ in lines]) @ turn
    assert shuffled[reading_order(boxes, [text for *_, text in lines])].tolist() == list(range(len(lines)))


def test_tiles_give_the_lines_of_the_whole_page(open_toy, monkeypatch):
    ocr, page = open_toy(det_side=512), toys.page(*["abcabcabcabca", "cb", "bacbacbacb"] * 4, size=(352, 320))
    whole = ocr.read(page)
    monkeypatch.setattr(detection, "_MOST_UNTILED_PIXELS", 0)
    monkeypatch.setattr(detection, "_TILE", 160)
    assert ocr.read(page) == whole and len(whole.lines) == 12


@pytest.mark.parametrize(("shape", "letters"), [("n,3,48,w", 150), ("n,3,48,128", 12)])
def test_a_line_that_is_too_long_for_the_recogniser_loses_nothing(open_toy, tmp_path, shape, letters):
    ocr, text = open_toy(rec=toys.recogniser(tmp_path, shape), det_side=512), "abc" * (letters // 3)
    assert ocr.read(toys.page(text, size=(24 * letters + 32, 72))).text == text
