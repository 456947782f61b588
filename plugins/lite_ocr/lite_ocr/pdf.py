"""A searchable PDF: each page's image, under its text in invisible ink.

Pages are written as they come. PDFium could write them too, but it holds a whole document in memory.
"""

from __future__ import annotations

import functools
import math
import re
import struct
import unicodedata
import zlib
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ImageFont

from lite_ocr.results import Line, Page

HEADER = b"%PDF-1.5\n%\xff\xff\xff\xff lite ocr\n"

_CATALOGUE, _PAGES, _FONT = 1, 2, 3
_USUAL_DPI = 150
_LONGEST_SIDE = 14_400  # points; viewers refuse more
_LONGEST_JPEG_SIDE = 65_500
_DESCENT = 0.2  # in font sizes
_MOST_SLOPE, _MOST_DRIFT = 0.3, 0.5  # of a line that is written level, and in its heights, of one in a single piece
_WORD = re.compile(r"[^ \u2e80-\U0010ffff]+ *|. *", re.DOTALL)  # Chinese has no spaces, so a character is one
_GLYPH = 40  # any that has an outline will do: viewers skip text that has none

_TO_UNICODE = """/CIDInit /ProcSet findresource begin 12 dict begin begincmap
/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def
/CMapName /Adobe-Identity-UCS def /CMapType 2 def
1 begincodespacerange <0000> <FFFF> endcodespacerange
{}
endcmap CMapName currentdict /CMap defineresource pop end end"""


@functools.cache
def _typeface() -> ImageFont.FreeTypeFont:
    font = ImageFont.load_default(1000)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


@functools.cache
def _advance(character: str) -> int:
    """Its width in a usual font, in thousandths of the size, so that the words of a line lie over their ink."""
    if unicodedata.east_asian_width(character) in "WF":
        return 1000
    plain = unicodedata.normalize("NFD", character)[0]
    return round(_typeface().getlength(plain if " " <= plain <= "~" else "n"))


class PdfWriter:
    """Text is written as codes in hexadecimal, which a table maps to Unicode, so no character is PDF syntax."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._length = file, 0
        self._offsets = dict.fromkeys((_CATALOGUE, _PAGES, _FONT), 0)
        self._pages: list[int] = []
        self._codes: dict[str, int] = {}
        self._write(HEADER)

    def add(self, page: Page) -> None:
        assert page.image is not None
        scales = np.divide(72, page.dpi or (_USUAL_DPI, _USUAL_DPI))
        scales *= min(1, _LONGEST_SIDE / max(scales * page.size))
        width, height = scales * page.size
        text = "".join(self._text(line, scales, height) for line in page.lines)
        drawing = f"q {width:.3f} 0 0 {height:.3f} 0 0 cm /Scan Do Q\nBT 3 Tr /Text 1 Tf\n{text}ET"
        resources = f"/XObject << /Scan {self._image(page.image)} 0 R >> /Font << /Text {_FONT} 0 R >>"
        entries = (
            f"/Type /Page /Parent {_PAGES} 0 R /MediaBox [0 0 {width:.3f} {height:.3f}] /Resources << {resources} >>"
        )
        self._pages.append(self._object(f"{entries} /Contents {self._deflated(drawing.encode())} 0 R"))

    def finish(self) -> None:
        self._font()
        kids = " ".join(f"{number} 0 R" for number in self._pages)
        self._object(f"/Type /Pages /Count {len(self._pages)} /Kids [{kids}]", number=_PAGES)
        self._object(f"/Type /Catalog /Pages {_PAGES} 0 R", number=_CATALOGUE)
        # A table in a stream, since the plain kind ends at 10 GB.
        start, count = self._length, len(self._offsets) + 2
        table = bytes(10) + b"".join(struct.pack(">BQB", 1, offset, 0) for offset in (*self._offsets.values(), start))
        self._object(f"/Type /XRef /Size {count} /W [1 8 1] /Root {_CATALOGUE} 0 R", table)
        self._write(f"startxref\n{start}\n%%EOF\n".encode())

    def _text(self, line: Line, scales: np.ndarray, page_height: float) -> str:
        top_left, _, bottom_right, bottom_left = np.multiply(line.box, scales) * (1, -1) + (0, page_height)
        along, up = bottom_right - bottom_left, top_left - bottom_left
        start, pieces = bottom_left + _DESCENT * up, [line.text]
        # Poppler takes slanted words apart letter by letter. So they are level, and step along the slant.
        is_main = np.arange(2) == np.abs(along).argmax()
        drift = along * ~is_main
        if np.hypot(*drift) > _MOST_SLOPE * np.hypot(*along):
            drift = np.zeros(2)
        else:
            up = up * ~is_main
            if np.hypot(*drift) > _MOST_DRIFT * np.hypot(*up):
                pieces = _WORD.findall(line.text)
        total, written = sum(map(_advance, line.text)), []
        for piece in pieces:
            share = sum(map(_advance, piece)) / total
            matrix = (*((along - drift) * 1000 / total), *up, *(start + drift * share / 2))
            codes = "".join(f"{self._codes.setdefault(character, len(self._codes) + 1):04X}" for character in piece)
            written.append(f"{' '.join(f'{number:.3f}' for number in matrix)} Tm <{codes}> Tj\n")
            start = start + along * share
        return "".join(written)

    def _image(self, pixels: np.ndarray) -> int:
        height, width, _ = pixels.shape
        entries = f"/Type /XObject /Subtype /Image /Width {width} /Height {height}"
        grey = pixels[..., 0]
        is_grey = np.array_equal(grey, pixels[..., 1]) and np.array_equal(grey, pixels[..., 2])
        if is_grey and not ((grey > 0) & (grey < 255)).any():
            return self._deflated(
                np.packbits(grey, 1).tobytes(), f"{entries} /ColorSpace /DeviceGray /BitsPerComponent 1"
            )
        entries += f" /ColorSpace /Device{'Gray' if is_grey else 'RGB'} /BitsPerComponent 8"
        if max(width, height) > _LONGEST_JPEG_SIDE:
            return self._deflated((grey if is_grey else pixels).tobytes(), entries)
        _, jpeg = cv2.imencode(".jpg", grey if is_grey else pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])
        return self._object(f"{entries} /Filter /DCTDecode", jpeg.tobytes())

    def _font(self) -> None:
        """Nothing is drawn, so all characters share one glyph of the small font that comes with Pillow."""
        pairs = [f"<{code:04X}> <{character.encode('utf-16-be').hex()}>" for character, code in self._codes.items()]
        blocks = [pairs[i * 100 : i * 100 + 100] for i in range(math.ceil(len(pairs) / 100))]
        table = "\n".join(f"{len(block)} beginbfchar {' '.join(block)} endbfchar" for block in blocks)
        font = _typeface()
        program = self._deflated(font.font_bytes, f"/Length1 {len(font.font_bytes)}")
        descriptor = self._object(
            "/Type /FontDescriptor /FontName /Invisible /Flags 5 /FontBBox [0 -200 500 800] /ItalicAngle 0 "
            f"/Ascent 800 /Descent -200 /CapHeight 700 /StemV 80 /FontFile2 {program} 0 R"
        )
        glyphs = self._deflated(struct.pack(">H", _GLYPH) * (len(self._codes) + 1))
        widths = " ".join(str(_advance(character)) for character in self._codes)
        descendant = self._object(
            f"/Type /Font /Subtype /CIDFontType2 /BaseFont /Invisible /FontDescriptor {descriptor} 0 R "
            f"/W [1 [{widths}]] "
            f"/CIDSystemInfo << /Registry (Adobe) /Ordering (Identity) /Supplement 0 >> /CIDToGIDMap {glyphs} 0 R"
        )
        unicode = self._deflated(_TO_UNICODE.format(table).encode())
        entries = "/Type /Font /Subtype /Type0 /BaseFont /Invisible /Encoding /Identity-H"
        self._object(f"{entries} /DescendantFonts [{descendant} 0 R] /ToUnicode {unicode} 0 R", number=_FONT)

    def _deflated(self, content: bytes, entries: str = "") -> int:
        return self._object(f"{entries} /Filter /FlateDecode", zlib.compress(content))

    def _object(self, entries: str, stream: bytes | None = None, *, number: int | None = None) -> int:
        number = number or len(self._offsets) + 1
        self._offsets[number] = self._length
        if stream is None:
            self._write(f"{number} 0 obj\n<< {entries} >>\nendobj\n".encode())
        else:
            head = f"{number} 0 obj\n<< {entries} /Length {len(stream)} >>\nstream\n"
            self._write(head.encode() + stream + b"\nendstream\nendobj\n")
        return number

    def _write(self, content: bytes) -> None:
        self._file.write(content)
        self._length += len(content)
