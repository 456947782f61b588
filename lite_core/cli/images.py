"""An image file as a model's input."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lite_core.cli.options import list_items
from lite_core.errors import InputError
from lite_core.graph import Signature
from lite_core.preprocessing import Image, image_layout
from lite_core.signals import raise_if_from_signal


def add_image_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("images", "Each pixel, from 0 to 255, becomes (pixel - mean) * scale.")
    group.add_argument("--size", type=_size, metavar="WxH", help="resize to this; by default, as the model demands")
    group.add_argument("--mean", type=_numbers, help="one number, or one per channel (default 0)")
    group.add_argument("--scale", type=_numbers, help="likewise; fractions are allowed (default 1/255)")
    group.add_argument("--bgr", action="store_true", help="blue first, as models trained with OpenCV expect")


def given_image_options(options: argparse.Namespace) -> list[str]:
    return [f"--{name}" for name in ("size", "mean", "scale", "bgr") if getattr(options, name)]


def preprocessing_for(port: Signature, paths: Sequence[Path], options: argparse.Namespace) -> Image | None:
    """The options as a `lite.Image`, if the input can take one and the files are all images of 8 bits."""
    if port.dtype not in (np.float16, np.float32) or len(port.shape) != 4 or port.lod_level or not paths:
        return None
    try:
        from lite_core.cli.pixels import has_bytes

        channels = image_layout(port)[0]
    except (ImportError, InputError):  # reported when a file is read
        return None
    image = Image(mean=options.mean or 0, scale=options.scale or 1 / 255, bgr=options.bgr)
    return image if {len(image.mean), len(image.scale)} <= {1, channels} and all(map(has_bytes, paths)) else None


def read_pixels(path: Path, port: Signature, options: argparse.Namespace) -> np.ndarray:
    """A batch of one, for an input that is a `lite.Image`."""
    _, height, width, channels = port.shape
    return _decode(path, int(channels), options.size or (width, height))[None]


def read_image(path: Path, port: Signature, options: argparse.Namespace) -> np.ndarray:
    """A batch of one, in the layout, size and type that the input declares."""
    channels, height, width, channels_last = image_layout(port)
    pixels = _decode(path, channels or 3, options.size or (width, height))
    if channels is None:  # the first of three axes is open, so it is a batch or the channels
        if not isinstance(height, int) and (pixels != pixels[..., :1]).any():
            raise InputError(
                f'input "{port.name}" has shape {list(port.shape)}, which does not tell where colours go; '
                "give a grey image, or the array as .npy"
            )
        pixels = _decode(path, 1, options.size or (width, height))
    if options.bgr and pixels.shape[2] > 1:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    pixels = _normalised(pixels, options) if port.dtype.kind == "f" else _as_integers(pixels, port, options)
    pixels = (pixels if channels_last else pixels.transpose(2, 0, 1)).astype(port.dtype)
    return pixels[None] if len(port.shape) == 4 else pixels


def _normalised(pixels: np.ndarray, options: argparse.Namespace) -> np.ndarray:
    mean, scale = options.mean or [0.0], options.scale or [1 / 255]
    if {len(mean), len(scale)} - {1, pixels.shape[2]}:
        raise InputError(f"--mean and --scale take one number, or one for each of {pixels.shape[2]} channel(s)")
    return (pixels - np.array(mean)) * scale


def _as_integers(pixels: np.ndarray, port: Signature, options: argparse.Namespace) -> np.ndarray:
    takes = f'input "{port.name}" takes {port.dtype} pixels'
    if options.scale or any(options.mean or ()):
        raise InputError(f"{takes}, so --mean and --scale do not apply")
    if pixels.dtype != np.uint8:
        if port.dtype != np.uint16:
            raise InputError(f"{takes}, and the image has 16 bits; save it with 8, or give the array as .npy")
        pixels = np.rint(pixels * 257)
    if (pixels.astype(port.dtype) != pixels).any():
        raise InputError(f"{takes}, which cannot hold the image's {pixels.max()}; give the array as .npy")
    return pixels


def _decode(path: Path, channels: int, size: tuple[int | str, int | str]) -> np.ndarray:
    try:
        from lite_core.cli.pixels import decode
    except ImportError:
        raise InputError('reading images needs Pillow: in a clone of Lite, run `pip install ".[image]"`') from None
    try:
        return decode(path, channels, size)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds
        raise_if_from_signal(error)
        raise InputError(f"it is not a readable image, .npy or .npz file ({error})") from None


def _size(text: str) -> tuple[int, int]:
    sides = list_items(text, is_shape=True)
    if not 0 < len(sides) <= 2 or not all(side.isdecimal() and 0 < int(side) < 2**15 for side in sides):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 640x480")
    return int(sides[0]), int(sides[-1])


def _numbers(text: str) -> list[float]:
    try:
        fractions = [list(map(float, item.split("/"))) for item in list_items(text)]
        numbers = [numerator / math.prod(divisors) for numerator, *divisors in fractions]
    except (ValueError, ArithmeticError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0.5,0.5,0.5 or 1/255")
    return numbers
