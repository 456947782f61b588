"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from lite_core._limits import Limits
from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.predictor import Predictor, load

Subparsers = argparse._SubParsersAction  # argparse has no public name for it


def add_command(
    commands: Subparsers, command: Callable[[argparse.Namespace], int], example: str
) -> argparse.ArgumentParser:
    """A command named and described by its function."""
    summary, _, details = (command.__doc__ or "").partition("\n")
    parser: argparse.ArgumentParser = commands.add_parser(
        command.__name__.removesuffix("_command"),
        help=summary,
        description=f"{summary} {details}",
        epilog=f"example: {example}",
    )
    add_json_option(parser)
    parser.set_defaults(_command=command)  # the underscore keeps it apart from a plugin's options
    return parser


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def user_path(text: str) -> Path:
    """A shell leaves the ~ in --save=~/results as it is."""
    return Path(os.path.expanduser(text))


def list_items(text: str, *, is_shape: bool = False) -> list[str]:
    """The items of a list as it is typed or pasted: 1,2 or [1, 2] or 1 2, and for a shape 1x2."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1]
    if is_shape:
        text = re.sub("[xX*\N{MULTIPLICATION SIGN}]", ",", text)
    text = re.sub(r"\s*([,:/])\s*", r"\1", text.strip())
    return text.removesuffix(",").split(",") if "," in text else text.split()


def add_target_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", type=_targets, default="cpu", help="cpu (default), host, auto, one of `lite plugins`, or a list"
    )
    parser.add_argument("--precision", default="float32", help="float32 (default), or one that `lite plugins` lists")
    parser.add_argument("--threads", type=positive, help="for cpu; by default, the cores that the process may use")
    parser.add_argument("--strict", action="store_true", help="fail rather than run an op on another target")
    parser.add_argument("--cache", metavar="FOLDER", help="keep the prepared model there, to start sooner next time")
    parser.add_argument(
        "--limit",
        dest="_limits",
        action="append",
        default=[],
        type=_limit,
        metavar="NAME=NUMBER",
        help=f"change a bound on models and calls: {', '.join(attrs.fields_dict(Limits))}; may be repeated",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, its folder, or hf://owner/repository[/path]")
    add_target_options(parser)
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="[NAME=]1,3,48,100:499",
        help="the shape of a made-up input; an axis may be a range LOW:HIGH[:STEP], drawn anew for each call",
    )


def predictor_options(options: argparse.Namespace) -> dict[str, Any]:
    shared = {name: getattr(options, name) for name in ("precision", "threads", "strict")}
    return {"target": options.target, **shared} | ({} if options.cache is None else {"cache": options.cache})


def load_predictor(options: argparse.Namespace) -> Predictor:
    return load(options.model, **predictor_options(options))


def draw_shapes(options: argparse.Namespace, inputs: Sequence[Signature], seed: int = 0) -> dict[str, list[int]]:
    """Draw a size from each distinct range in `--shape`. A shape without a name applies to all inputs of its rank."""
    rng = np.random.default_rng(seed)
    ranges = dict.fromkeys(axis for _, axes in options.shape for axis in axes)
    drawn = {axis: axis[rng.integers(len(axis))] for axis in ranges}
    shapes = {}
    for name, axes in sorted(options.shape, key=lambda shape: bool(shape[0])):
        names = [name] if name else [port.name for port in inputs if len(port.shape) == len(axes)]
        if not names:
            raise InputError(f"--shape has {len(axes)} axes, and no input of the model does")
        shapes.update({name: [drawn[axis] for axis in axes] for name in names})
    return shapes


def _shape(text: str) -> tuple[str, list[range]]:
    name, _, sizes = text.rpartition("=")
    axes = []
    for axis in list_items(sizes, is_shape=True) or [""]:
        bounds = [int(bound) if bound.strip().isdecimal() else -1 for bound in axis.split(":")]
        low, high, step = (*bounds, 1)[:3] if len(bounds) > 1 else (*bounds, *bounds, 1)
        if len(bounds) > 3 or not 0 <= low <= high < 2**31 or step < 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,224,224 or x=1,3,48,100:499")
        axes.append(range(low, high + 1, step))
    return name, axes


def _targets(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]  # a device's name may have spaces


def _limit(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"\s*(?:limits\.)?(\w+)\s*=\s*(\d+(?:[,_]\d{3})*)\s*(?:([KMGT])iB)?\s*", text)
    if not found or found[1] not in attrs.fields_dict(Limits):
        names = ", ".join(attrs.fields_dict(Limits))
        raise argparse.ArgumentTypeError(f"{text!r} is not a limit such as memory=8GiB. The limits are {names}")
    name, number = found[1], int(found[2].replace(",", "")) * 1024 ** " KMGT".index(found[3] or " ")
    if name == "elements" and number > Limits().elements:
        raise argparse.ArgumentTypeError(f"{text!r} is not a limit that can be met: elements can only be lowered")
    return name, number
