"""`lite ocr`"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from lite_core import InputError, LiteError
from lite_ocr import outputs
from lite_ocr.ocr import Ocr
from lite_ocr.pdf import HEADER, PdfWriter
from lite_ocr.results import Page
from lite_ocr.scans import files_in

_SETTINGS = ("alphabet", "det_side", "threshold", "box_threshold", "unclip_ratio", "min_score", "dpi", "streams")
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def run(options: argparse.Namespace) -> int:
    files = [file for path in options.inputs for file in files_in(path)]
    if not files:
        raise InputError(f"{options.inputs[0]} holds no files")
    destinations = _destinations(options, files)
    settings = {name: getattr(options, name) for name in _SETTINGS}
    ocr = Ocr(options.det, options.rec, options.cls, **settings, **options.load_options)
    printer = _Printer(options.json, has_headings=len(files) > 1)
    with contextlib.ExitStack() as stack:
        pdf = options.pdf and PdfWriter(stack.enter_context(outputs.replacing(options.pdf)))
        show_progress = stack.enter_context(_progress_bar(len(files)))
        pages = ocr.stream(files, on_error=printer.error, keep_images=bool(pdf or options.draw))
        for page in stack.enter_context(contextlib.closing(pages)):
            printer.page(page)
            if options.draw:
                with outputs.replacing(destinations.for_drawing(options.draw, page)) as file:
                    outputs.drawing(page).save(file, "PNG", compress_level=1)
            if pdf:
                pdf.add(page)
            show_progress(printer.files - 1, printer.pages)
        if pdf:
            if not printer.pages:
                raise InputError(f"no page could be read, so {options.pdf} was not written")
            pdf.finish()
    return int(printer.has_failed)


def _destinations(options: argparse.Namespace, files: list[Path]) -> outputs.Destinations:
    models = [Path(os.path.expanduser(x)) for x in (options.det, options.rec, options.cls, options.alphabet) if x]
    model_files = [file for model in models for file in (model.iterdir() if model.is_dir() else [model])]
    destinations = outputs.Destinations([*files, *model_files] if options.pdf or options.draw else ())
    if options.pdf and not destinations.claim(options.pdf):
        raise InputError(f"--pdf would overwrite {options.pdf}, which is an input")
    if options.pdf and options.pdf.suffix.lower() != ".pdf":  # as when a shell has put a scan there: --pdf *.png
        raise InputError(f"--pdf needs the name of the .pdf file to write, not {options.pdf}")
    if options.pdf and _is_another_programs_pdf(options.pdf):  # --pdf *.pdf
        raise InputError(f"--pdf would overwrite {options.pdf}, which lite ocr did not write; remove it first")
    if options.draw and (not destinations.claim(options.draw) or options.draw.is_file()):
        raise InputError(f"--draw needs a folder, and {options.draw} is a file")
    return destinations


def _is_another_programs_pdf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1024)
    return b"%PDF-" in start and not start.startswith(HEADER)


class _Printer:
    def __init__(self, as_json: bool, *, has_headings: bool) -> None:
        self._as_json, self._has_headings = as_json, has_headings
        self.files, self.pages, self.has_failed = 0, 0, False

    def page(self, page: Page) -> None:
        if self._as_json:
            print(json.dumps(page.to_dict()), flush=True)
        else:
            heading = [f"==> {page.file}{f', page {page.number}' * (page.number > 1)} <=="] * self._has_headings
            lines = [""] * bool(self.pages) + heading + [line.text for line in page.lines]
            print("".join(f"{_printable(line)}\n" for line in lines), end="", flush=True)
        self.files += page.number == 1
        self.pages += 1

    def error(self, error: LiteError) -> None:
        place = vars(error)
        if self._as_json:
            print(json.dumps({"file": place["file"], "page": place["page"], "error": str(error)}), flush=True)
        print(_printable(f"error: {error}"), file=sys.stderr)
        self.files += place["page"] in (None, 1)
        self.has_failed = True


def _printable(text: str) -> str:
    """Neither a file's name nor a model's alphabet may steer the terminal."""
    encoding = sys.stdout.encoding or "utf-8"
    text = _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextlib.contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the numbers of files and pages that are done."""
    if not sys.stderr.isatty():
        yield lambda files, pages: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("reading", total=total)
        yield lambda files, pages: bar.update(task, completed=files, description=f"{pages} pages")
