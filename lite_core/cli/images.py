"""An image file as a model's input."""

from __future__ import annotations

import argparse
import math
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from lite_core.errors import InputError
from lite_core.graph import Signature

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def add_image_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("images", "Each pixel, from 0 to 255, becomes (pixel - mean) * scale.")
    group.add_argument("--size", type=_size, metavar="WxH", help="resize to this; by default, as the model demands")
    group.add_argument("--mean", type=_numbers, default=[0.0], help="one number, or one per channel (default 0)")
    group.add_argument("--scale", type=_numbers, help="likewise; fractions are allowed (default 1/255)")
    group.add_argument("--bgr", action="store_true", help="blue first, as models trained with OpenCV expect")


def read_image(path: Path, port: Signature, options: argparse.Namespace) -> np.ndarray:
    """A batch of one, in the layout, size and type that the input declares."""
    shape = port.shape[-3:]
    if len(port.shape) not in (3, 4):
        raise InputError(f'input "{port.name}" has shape {list(port.shape)}, which is not that of an image')
    channels_last = shape[0] not in _MODES and shape[2] in _MODES
    channels, height, width = (shape[2], *shape[:2]) if channels_last else shape
    pixels = _decode(path, _MODES.get(channels, "RGB"), options.size or (width, height))  # type: ignore[arg-type]
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if options.bgr and pixels.shape[2] > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    if port.dtype.kind == "f":
        scale = options.scale or [1 / 255]
        if {len(options.mean), len(scale)} - {1, pixels.shape[2]}:
            raise InputError(f"--mean and --scale take one number, or one for each of {pixels.shape[2]} channel(s)")
        pixels = (pixels - np.array(options.mean)) * scale
    elif options.scale or any(options.mean):
        raise InputError(f'input "{port.name}" takes {port.dtype} pixels, so --mean and --scale do not apply')
    pixels = (pixels if channels_last else pixels.transpose(2, 0, 1)).astype(port.dtype)
    return pixels[None] if len(port.shape) == 4 else pixels


def _decode(path: Path, mode: str, size: tuple[Any, ...]) -> np.ndarray:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError('reading images needs Pillow: in a clone of Lite, run `pip install ".[image]"`') from None
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise ValueError("its 32-bit pixels have no fixed range; save them as .npy")
        if image.has_transparency_data and mode != "RGBA":
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        width, height = (wanted if isinstance(wanted, int) else own for wanted, own in zip(size, image.size))
        return np.array(image.convert(mode).resize((width, height), Image.Resampling.BILINEAR))
    except Exception as error:  # decoders raise many kinds
        raise InputError(f"it is not a readable image, .npy or .npz file ({error})") from None


def _size(text: str) -> tuple[int, int]:
    sides = text.lower().replace(",", "x").split("x")
    if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side) < 2**15 for side in sides):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 640x480")
    return int(sides[0]), int(sides[-1])


def _numbers(text: str) -> list[float]:
    try:
        numbers = [
            math.prod(Fraction(n) ** (-1 if i else 1) for i, n in enumerate(p.split("/"))) for p in text.split(",")
        ]
        return [float(number) for number in numbers]
    except (ValueError, ArithmeticError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.5,0.5,0.5 or 1/255") from None
