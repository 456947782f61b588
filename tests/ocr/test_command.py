"""`lite ocr`, and the files that it writes."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image, ImageFont

from lite_core.cli import main
from lite_ocr import Line, Page
from lite_ocr.pdf import PdfWriter
from tests.ocr import toys


@pytest.fixture
def arguments(toy_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans/more").mkdir(parents=True)
    toys.page("abc", "b").save("scans/1.png", dpi=(144, 144))
    toys.page("ca").save("scans/more/1.png")
    return ["ocr", *(f"--{name}={path}" for name, path in toy_models.items()), "--unclip-ratio=0", "--det-side=128"]


@pytest.fixture
def ocr(arguments, capsys):
    return lambda *more: (main([*arguments, *more]), *capsys.readouterr())


def test_one_file_gives_just_its_text_and_several_have_headings(ocr):
    assert ocr("scans/1.png") == (0, "abc\nb\n", "")
    assert ocr("scans")[1] == "==> scans/1.png <==\nabc\nb\n\n==> scans/more/1.png <==\nca\n"


def test_a_bad_file_is_named_and_the_rest_are_read(ocr):
    Path("scans/2.jpg").write_text("not an image")
    status, out, err = ocr("scans", "--json")
    first, bad, last = map(json.loads, out.splitlines())
    assert status == 1 and err.startswith("error: scans/2.jpg: it is neither")
    assert (first["file"], first["page"], first["lines"][0].keys()) == ("scans/1.png", 1, {"text", "score", "box"})
    assert (bad["file"], bad["page"], last["lines"][0]["text"]) == ("scans/2.jpg", None, "ca")


def test_names_and_alphabets_cannot_steer_the_terminal(ocr):
    Path("scans/1.png").rename("scans/\x1b[2J\n.png")
    Path("keys.txt").write_text("\x1b\n[red]\n\x9b\n", "utf-8")
    assert ocr("scans", "--alphabet=keys.txt")[1].startswith("==> scans/\\x1b[2J\\n.png <==\n\\x1b[red]\\x9b\n")


def test_drawings_replace_neither_inputs_nor_each_other(ocr):
    toys.page("b").save("scans/1.png.1.png")
    before = Path("scans/1.png.1.png").read_bytes()
    assert ocr("scans", "--draw=scans")[0] == 0 and Path("scans/1.png.1.png").read_bytes() == before
    for name, right in (("1.png.1-2.png", 88), ("1.png.1-3.png", 64), ("1.png.1.png.1.png", 40)):
        drawn = np.asarray(Image.open(f"scans/{name}"), int)
        assert abs(np.flatnonzero((drawn[22] < 200).any(1))[-1] - right) <= 2 and (drawn == (220, 30, 60)).all(2).any()


@pytest.mark.parametrize(
    "option", ["--pdf=link.pdf", "--pdf=photo.png", "--draw=photo.png", "--pdf=scans/old.pdf", "--pdf=first.pdf"]
)
def test_an_output_that_would_destroy_a_file_is_refused(ocr, option):
    os.link("scans/1.png", "link.pdf")
    for name in ("photo.png", "scans/old.pdf", "first.pdf"):
        toys.page().save(name)
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    assert ocr("scans", option)[:2] == (1, "")
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_the_pdf_shows_the_scans_and_has_the_text_where_it_is(ocr):
    assert ocr("scans/more", "--pdf=out/all.pdf")[0] == ocr("scans", "--pdf=out/all.pdf")[0] == 0
    first, second = pypdfium2.PdfDocument("out/all.pdf")
    assert first.get_size() == pytest.approx((80, 48), abs=0.01)
    assert [page.get_textpage().get_text_bounded().split() for page in (first, second)] == [["abc", "b"], ["ca"]]
    assert first.get_textpage().get_text_bounded(0, 33, 80, 41) == "abc"
    shown = np.asarray(first.render(1.999).to_pil().convert("RGB"), int)
    assert np.abs(shown - np.asarray(toys.page("abc", "b"))).mean() < 4


@pytest.mark.parametrize("grey", [255, 200])
def test_any_text_is_searchable_in_the_pdf(tmp_path, grey):
    texts = ["发票金额 2048 元", r") Tj (\ <41> %", "𠮷 é", "".join(map(chr, range(0x4E00, 0x4E00 + 120)))]
    lines = [Line(text, 1, [[9, y], [990, y], [990, y + 30], [9, y + 30]]) for text, y in zip(texts, range(9, 200, 50))]
    with (tmp_path / "out.pdf").open("wb") as file:
        writer = PdfWriter(file)
        writer.add(Page(None, 1, (999, 220), None, 0, lines, np.full((220, 999, 3), grey, np.uint8)))
        writer.finish()
    [page] = pypdfium2.PdfDocument(tmp_path / "out.pdf")
    assert page.get_textpage().get_text_range().splitlines() == texts
    assert page.get_textpage().search("金额").get_next() == (2, 2)
    assert np.ptp(page.render().to_numpy()[2:-2, 2:-2, :3]) == 0


def test_words_of_narrow_and_wide_letters_lie_over_their_ink(tmp_path):
    font = ImageFont.load_default(30)
    text, start = "illicit little fill WOMAN MOW", font.getlength("illicit little fill ")
    line = Line(text, 1, [[0, 0], [end := round(font.getlength(text)), 0], [end, 30], [0, 30]])
    with (tmp_path / "out.pdf").open("wb") as file:
        writer = PdfWriter(file)
        writer.add(Page(None, 1, (end, 30), (72, 72), 0, [line], np.zeros((30, end, 3), np.uint8)))
        writer.finish()
    [page] = pypdfium2.PdfDocument(tmp_path / "out.pdf")
    assert page.get_textpage().get_charbox(text.index("W"), loose=True)[0] == pytest.approx(start, abs=8)


@pytest.mark.parametrize("reader", ["pdfium", "poppler"])
@pytest.mark.parametrize("rise", [-60, 10, 60])
def test_the_words_of_a_slanted_line_stay_whole_in_the_pdf(tmp_path, rise, reader):
    text = "Invoice 2048 is due on Friday"
    line = Line(text, 1, [[10, 100], [700, 100 - rise], [700, 140 - rise], [10, 140]])
    with (path := tmp_path / "out.pdf").open("wb") as file:
        writer = PdfWriter(file)
        writer.add(Page(None, 1, (720, 240), (72, 72), 0, [line], np.zeros((240, 720, 3), np.uint8)))
        writer.finish()
    if reader == "pdfium":
        [page] = pypdfium2.PdfDocument(path)
        assert page.get_textpage().get_text_range() == text
        assert "Friday" in page.get_textpage().get_text_bounded(540, 90 + rise, 720, 150 + rise)
    elif shutil.which("pdftotext"):
        assert sorted(subprocess.check_output(["pdftotext", path, "-"], text=True).split()) == sorted(text.split())
    else:
        pytest.skip("needs Poppler's pdftotext")


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "lite_core", *arguments, "scans"]
    out = subprocess.check_output(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, text=True)
    assert "2 pages" in os.read(ours, 2**16).decode() and out.endswith("<==\nca\n")


def test_loading_a_model_does_not_import_opencv():
    code = "import sys, lite_ocr; assert not {'cv2', 'PIL', 'yaml', 'pypdfium2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
