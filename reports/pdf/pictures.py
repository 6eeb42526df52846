"""Photographs and tinted layers, put in the PDF without the decoding and copying that `Canvas.drawImage` does."""

import hashlib
import zlib
from functools import lru_cache
from io import BytesIO

from PIL import Image
from reportlab.lib.colors import Color
from reportlab.pdfbase.pdfdoc import PDFImageXObject
from reportlab.pdfgen.canvas import Canvas

Frame = tuple[float, float, float, float]  # Left, bottom, width and height.

_OPACITIES = [round(value * 0.55) for value in range(256)]
_COLOUR_SPACES = {"RGB": "DeviceRGB", "L": "DeviceGray"}


class _Picture(PDFImageXObject):
    def __init__(self, size: tuple[int, int], mode: str, encoding: str, content: bytes) -> None:
        super().__init__("")
        self.width, self.height = size
        self.bitsPerComponent, self.colorSpace = 8, _COLOUR_SPACES[mode]
        self._filters, self.streamContent = (encoding,), content


def draw_jpeg(canvas: Canvas, jpeg: bytes, frame: Frame) -> None:
    with Image.open(BytesIO(jpeg), formats=["JPEG"]) as header:
        picture = _Picture(header.size, header.mode, "DCTDecode", jpeg)
    _draw(canvas, _name(jpeg), picture, frame)


def draw_tint(canvas: Canvas, strength: Image.Image, colour: Color, frame: Frame) -> None:
    """One colour, as opaque at each pixel as `strength` is bright."""
    opacity = zlib.compress(strength.point(_OPACITIES).tobytes())
    flat = _flat(strength.size, colour.bitmap_rgb())
    name, layer = _name(flat + opacity), _Picture(strength.size, "RGB", "FlateDecode", flat)
    if not canvas.hasForm(name):
        layer.smask = canvas._doc.Reference(_Picture(strength.size, "L", "FlateDecode", opacity))
    _draw(canvas, name, layer, frame)


def _draw(canvas: Canvas, name: str, picture: _Picture, frame: Frame) -> None:
    if not canvas.hasForm(name):
        canvas._doc.addForm(name, picture)
    left, bottom, width, height = frame
    canvas.saveState()
    canvas.transform(width, 0, 0, height, left, bottom)
    canvas.doForm(name)
    canvas.restoreState()


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@lru_cache(maxsize=8)
def _flat(size: tuple[int, int], rgb: tuple[int, int, int]) -> bytes:
    return zlib.compress(bytes(rgb) * (size[0] * size[1]))
