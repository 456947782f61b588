"""From scans and PDFs to text, with PaddleOCR's models.

    page = lite_ocr.Ocr().read("scan.png")
    print(page.text)

The names in `__all__` are public. Every other module of this package is private.
"""

import argparse
from typing import TYPE_CHECKING

from lite_core import Command, hookimpl
from lite_ocr.arguments import add_arguments
from lite_ocr.results import Line, Page

if TYPE_CHECKING:
    from lite_ocr.ocr import Ocr

__all__ = ["Line", "Ocr", "Page"]


def __getattr__(name: str) -> type["Ocr"]:
    """Every program that loads any model imports this plugin, so OpenCV and the rest wait for the first use."""
    if name != "Ocr":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lite_ocr.ocr import Ocr

    return Ocr


def _run(options: argparse.Namespace) -> int:
    from lite_ocr.command import run

    return run(options)


@hookimpl
def lite_commands() -> list[Command]:
    return [Command("ocr", "Read the text in images and PDFs.", _run, add_arguments, loads_models=True)]
