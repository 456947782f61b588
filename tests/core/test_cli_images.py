"""Images with more than 8 bits or more than one page, as `lite run` reads them."""

import argparse
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lite_core as lite
from lite_core.cli.images import read_image
from lite_core.graph import Signature

SAMPLES = np.random.default_rng(0).integers(2**16, size=(5, 7, 4)).astype(np.uint16)


def png(samples):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, channels = samples.shape
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 16, [0, 4, 2, 6][channels - 1])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"]))


def tiff(samples, order="<", compression=1, **changes):
    height, width, channels = samples.shape
    strip = samples.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if compression == 8 else strip
    tags = {256: width, 257: height, 258: 16, 259: compression, 262: 2 if channels > 1 else 1, 273: 256, 277: channels}
    tags |= {279: len(strip)} | {int(tag[1:]): value for tag, value in changes.items()}
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return (header + entries).ljust(256, b"\0") + strip


def netpbm(samples):
    return b"P%d 7 5 65535\n" % (5 if samples.shape[2] == 1 else 6) + samples.astype(">u2").tobytes()


@pytest.fixture
def read(tmp_path):
    def read(content=None, channels=3, dtype="float32", size=None):
        if content:
            (tmp_path / "image").write_bytes(content)
        options = argparse.Namespace(size=size, mean=None, scale=None, bgr=False)
        return read_image(tmp_path / "image", Signature("x", np.dtype(dtype), (1, "h", "w", channels)), options)[0]

    return read


@pytest.mark.parametrize(
    ("write", "channels", "options"),
    [
        *((png, channels, {}) for channels in (1, 3, 4)),
        *((tiff, n, {"order": order, "compression": way}) for n in (1, 3) for order in "<>" for way in (1, 8)),
        (netpbm, 1, {}),
    ],
)
def test_all_16_bits_are_kept(read, write, channels, options):
    samples = SAMPLES[..., :channels]
    assert_allclose(read(write(samples, **options), channels), samples / 65535, atol=1e-7)
    np.testing.assert_array_equal(read(None, channels, "uint16"), samples)


def test_a_16_bit_image_is_turned_flattened_and_resized_as_any_other(read):
    values = SAMPLES / 65535
    colours, alpha = values[..., :3], values[..., 3:]
    assert_allclose(read(png(SAMPLES)), colours * alpha + 1 - alpha, atol=1e-6)
    assert_allclose(read(png(SAMPLES[..., :3]), 1)[..., 0], colours @ [0.299, 0.587, 0.114], atol=1e-6)
    assert_allclose(read(tiff(SAMPLES[..., :3], t274=3)), colours[::-1, ::-1], atol=1e-6)
    assert_allclose(read(tiff(SAMPLES[..., :1], t262=0)), np.tile(1 - colours[..., :1], 3), atol=1e-6)
    assert_allclose(read(png(SAMPLES[:1, :2, :3]), size=(1, 1))[0, 0], colours[0, :2].mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "dtype", "message"),
    [
        (png(SAMPLES[..., :2]), "float32", "more than 8 bits"),
        (netpbm(SAMPLES[..., :3]), "float32", "more than 8 bits"),
        (tiff(SAMPLES[..., :1], t339=2), "float32", "no fixed range"),
        (png(SAMPLES[..., :3]), "uint8", "the image has 16 bits"),
        (b"P5 1 1 255\n\xc8", "int8", "cannot hold the image's 200"),
    ],
    ids=["grey and alpha", "ppm", "signed", "uint8", "int8"],
)
def test_an_image_whose_values_would_be_lost_is_refused(read, content, dtype, message):
    with pytest.raises(lite.InputError, match=message):
        read(content, dtype=dtype)


def save_two(path, format, **options):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("white", "black"))
    second.encoderinfo = options
    first.save(path, format, save_all=True, append_images=[second])


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_several_pages_or_frames_are_refused(read, tmp_path, format):
    save_two(tmp_path / "image", format)
    with pytest.raises(lite.InputError, match=r"it has 2 (pages|frames)"):
        read()


@pytest.mark.parametrize(("format", "options"), [("MPO", {}), ("TIFF", {"tiffinfo": {254: 1}})])
def test_a_preview_is_no_page(read, tmp_path, format, options):
    save_two(tmp_path / "image", format, **options)
    assert (read() == 1).all()
