"""The options of `lite ocr`, and the defaults that they share with `Ocr`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

DET, REC = "PaddlePaddle/PP-OCRv4_mobile_det", "PaddlePaddle/PP-OCRv4_mobile_rec"
MIN_SCORE = 0.5
PDF_DPI = 200


def _path(text: str) -> Path:
    """A shell leaves the ~ in --pdf=~/all.pdf as it is."""
    return Path(os.path.expanduser(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: lite ocr scans/ --json --pdf searchable.pdf"
    parser.add_argument("inputs", nargs="+", type=_path, metavar="FILE_OR_FOLDER", help="images and PDFs")
    add = parser.add_argument_group("models", "Each is a Paddle folder, an ONNX file or a hub id.").add_argument
    add("--det", default=DET, metavar="MODEL", help="finds lines (default %(default)s)")
    add("--rec", default=REC, metavar="MODEL", help="reads them (default %(default)s)")
    add("--cls", metavar="MODEL", help="tells which are upside down; without it, doubtful lines are read both ways")
    add("--alphabet", type=_path, metavar="FILE", help="the recogniser's characters, if it does not name them itself")
    add = parser.add_argument_group("settings").add_argument
    add("--det-side", type=int, metavar="N", help="detect on at most N x N pixels (default: as the print needs)")
    add("--threshold", type=float, metavar="P", help="the least probability of a pixel of text")
    add("--box-threshold", type=float, metavar="P", help="the least mean probability within a box")
    add("--unclip-ratio", type=float, metavar="R", help="how far boxes are grown")
    add("--min-score", type=float, default=MIN_SCORE, metavar="P", help="leave out lines below this (%(default)s)")
    add("--dpi", type=int, default=PDF_DPI, help="at which PDFs are rendered (%(default)s)")
    add("--streams", type=int, metavar="N", help="batches in progress at once (4 on cuda, else 1)")
    add = parser.add_argument_group("outputs").add_argument
    add("--draw", type=_path, metavar="FOLDER", help="save each page there as a PNG with its boxes")
    add("--pdf", type=_path, metavar="FILE", help="write all pages to a searchable PDF")
