"""Printing. Text from a model is never taken for markup or terminal codes."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np


def printable(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in str(text))


def _for_stdout(text: object) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say(text: object = "") -> None:
    print(_for_stdout(text), flush=True)


def complain(text: object) -> None:
    print(printable(text), file=sys.stderr)


def plain(value: Any) -> object:
    """A record as JSON's types. JSON has no NaN or infinity, so they become strings."""
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item())
    is_text = isinstance(value, np.dtype) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_text else value


def print_json(value: object) -> None:
    print(json.dumps(plain(value), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose heading starts with > is aligned to the right."""
    from rich.box import SIMPLE_HEAD  # rich takes 25 ms to import, and most commands print no table
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_for_stdout(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def type_text(dtype: np.dtype, shape: Sequence[object]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"
