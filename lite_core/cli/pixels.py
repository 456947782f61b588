"""Decoding an image file to pixels from 0 to 255, with all the bits that it has."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageSequence
from PIL.TiffImagePlugin import TiffImageFile

from lite_core.errors import InputError
from lite_core.signals import raise_if_from_signal

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow's
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR_CONFIGURATION = 254, 258, 262, 284
_THUMBNAIL_OR_MASK = 0b101
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
# A depth above 8: JPEG 2000's is in the SIZ segment, less one, and AVIF's in the pixi box.
_DEEP_HEADERS = {"JPEG2000": rb"\xff\x4f\xff\x51.{38}[\x08-\x25]", "AVIF": rb"pixi\0{4}[\1-\4][\x09-\x10]"}
_NATIVE_ORDER = sys.byteorder[0].upper()


def decode(path: Path, channels: int, size: tuple[int | str, int | str]) -> np.ndarray:
    """[height, width, channels], in uint8 or, for more than 8 bits, float32. A side that is a string is not resized."""
    with Image.open(path) as file:
        _seek_only_page(file)
        deep = _deep_pixels(file, path)
        if deep is None:
            image = ImageOps.exif_transpose(file)
            if image.has_transparency_data and channels != 4:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            planes = [image.convert(_MODES[channels])]
        else:
            planes = [Image.fromarray(plane) for plane in np.moveaxis(_with_channels(deep, channels), 2, 0)]
    width, height = (wanted if isinstance(wanted, int) else own for wanted, own in zip(size, planes[0].size))
    return np.dstack([np.asarray(plane.resize((width, height), Image.Resampling.BILINEAR)) for plane in planes])


def has_bytes(path: Path) -> bool:
    """Whether the file's header shows an image that `decode` gives as uint8."""
    if not path.is_file():  # a pipe can be read only once
        return False
    try:
        with Image.open(path) as file:
            _seek_only_page(file)
            return not (file.mode.startswith(("I", "F")) or _has_deep_colours(file, path))
    except Exception as error:  # decoders raise many kinds, which `decode` reports
        raise_if_from_signal(error)
        return False


def _seek_only_page(file: ImageFile.ImageFile) -> None:
    # The other frames of a camera's JPEG are previews or depth maps, and those of a Photoshop file are its layers.
    if file.format in ("MPO", "PSD") or (count := getattr(file, "n_frames", 1)) == 1:
        return
    if isinstance(file, TiffImageFile):
        kinds = [file.tag_v2.get(_SUBFILE_TYPE, 0) for _ in ImageSequence.Iterator(file)]
        pages = [number for number, kind in enumerate(kinds) if not kind & _THUMBNAIL_OR_MASK]
        if len(pages) == 1:
            file.seek(pages[0])
            return
        count = len(pages) or count
    noun = "pages" if file.format == "TIFF" else "frames"
    raise InputError(f"it has {count} {noun}, and a call takes one image; save each as a file of its own")


def _deep_pixels(file: ImageFile.ImageFile, path: Path) -> np.ndarray | None:
    """Grey or RGB, and then any alpha, of an image that has more than 8 bits."""
    tags = getattr(file, "tag_v2", {})
    bits = max(tags.get(_BITS_PER_SAMPLE, [0]))
    is_unsigned = file.mode.startswith("I;16") or (file.mode == "I" and file.format in ("PNG", "PPM"))
    if file.mode in ("I", "F") and not is_unsigned:
        raise InputError("its signed, 32-bit or floating-point pixels have no fixed range; save them as .npy")
    if is_unsigned:
        values = np.asarray(ImageOps.exif_transpose(file))[..., None]
    elif _has_deep_colours(file, path):
        values = _deep_colours(file, path)
    else:
        return None
    most = 2 ** (bits or 16) - 1
    if (key := file.info.get("transparency")) is not None:
        values = np.dstack([values, (values != key).any(axis=2) * most])
    pixels = (values / most * 255).astype(np.float32)
    return 255 - pixels if tags.get(_PHOTOMETRIC) == 0 else pixels  # Pillow heeds "white is zero" only up to 8 bits


def _has_deep_colours(file: ImageFile.ImageFile, path: Path) -> bool:
    bits = max(getattr(file, "tag_v2", {}).get(_BITS_PER_SAMPLE, [0]))
    return bits > 8 or any(map(_has_deep_samples, file.tile)) or _header_says_deep(file.format, path)


def _has_deep_samples(tile: ImageFile._Tile) -> bool:
    if tile.codec_name.startswith("ppm"):
        return isinstance(tile.args, tuple) and tile.args[-1] > 255
    return tile.codec_name == "SGI16" or bool(re.search(";16[BLN]", str(tile.args)))


def _header_says_deep(format: str | None, path: Path) -> bool:
    """Whether the header gives more than 8 bits, for the formats whose depth Pillow does not report."""
    with path.open("rb") as file:
        return format in _DEEP_HEADERS and bool(re.search(_DEEP_HEADERS[format], file.read(2**16), re.DOTALL))


def _deep_colours(file: ImageFile.ImageFile, path: Path) -> np.ndarray:
    """Pillow keeps the high byte of each sample. Told that the bytes are in the other order, it keeps the low one."""
    is_planar = getattr(file, "tag_v2", {}).get(_PLANAR_CONFIGURATION) == 2
    if is_planar or not all(_DEEP_COLOUR.search(str(tile.args)) for tile in file.tile):
        raise InputError(
            f"its samples have more than 8 bits, which cannot all be read from this kind of {file.format} file; "
            "save it as a grey or RGB PNG, or as .npy"
        )
    with Image.open(path) as again:
        again.seek(file.tell())
        again.tile = [tile._replace(args=_byte_swapped(tile.args)) for tile in file.tile]
        high, low = (np.asarray(ImageOps.exif_transpose(image), np.uint16) for image in (file, again))
    return high << 8 | low


def _byte_swapped(arguments: Any) -> Any:
    """A decoder's arguments are the name of the samples' layout, or begin with it."""
    if isinstance(arguments, tuple):
        return _byte_swapped(arguments[0]), *arguments[1:]
    order = arguments[-1].replace("N", _NATIVE_ORDER)
    return arguments[:-1] + ("L" if order == "B" else "B")


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    has_alpha = pixels.shape[2] in (2, 4)
    colours, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha else (pixels, np.full_like(pixels[..., :1], 255))
    if has_alpha and channels != 4:
        colours = colours * (alpha / 255) + (255 - alpha)
    if channels == 1:
        return colours if colours.shape[2] == 1 else colours @ _LUMA[:, None]
    colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
    return np.dstack([colours, alpha]) if channels == 4 else colours
