"""Text drawn into images, for the OCR tests."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

LINES = ["Lite reads this line", "Invoice 2048 due on Friday", "The quick brown fox jumps", "Total 1375 euros"]


def page(lines=LINES, size=(640, 320), font_size=32):
    image = Image.new("RGB", size, "white")
    for i, line in enumerate(lines):
        position = (font_size // 2, (i + 0.5) * size[1] / len(lines))
        ImageDraw.Draw(image).text(position, line, "black", ImageFont.load_default(font_size), anchor="lm")
    return image


def batch(*images):
    return np.stack([np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1 for image in images])


def ocr_inputs(model):
    """Rendered text at several sizes, for "det", "rec" or "cls"."""
    if model == "det":
        return [batch(page(size=(416, 224), font_size=24)), batch(*(page([line], (160, 96), 20) for line in LINES[:2]))]
    lines = [page([line], (width, 48)) for line, width in zip(LINES, (320, 431, 100) if model == "rec" else [192] * 4)]
    return [batch(line) for line in lines[:3]] + [batch(lines[0], lines[0].rotate(180))]
