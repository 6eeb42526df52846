"""Pictures as files, and the ways in which those get spoilt."""

from io import BytesIO
from unittest.mock import patch

import numpy as np
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

FILLS = ("black", "grey", "repeated")


def field():
    """A round, orange, grainy field that the frame cuts at top and bottom, as a contact camera's is."""
    y, x = np.mgrid[-120:120, -160:160]
    shade = 1 + 0.2 * np.sin(x / 9 + y / 5) + np.random.default_rng(0).normal(0, 0.02, x.shape)
    return (((np.hypot(x, y) < 155) * shade)[..., None] * (170, 90, 40)).astype(np.uint8)


def encoded(picture, kind, **options):
    file = BytesIO()
    Image.fromarray(np.asarray(picture)).save(file, kind, **({"quality": 95} if kind != "TIFF" else {}) | options)
    return file.getvalue()


def cut(content, share):
    return content[: int(len(content) * share)]


def filled(picture, fill, start, stop=1):
    """The picture with the rows between two shares of its height replaced."""
    spoilt = np.array(picture)
    first, last = int(len(spoilt) * start), int(len(spoilt) * stop)
    spoilt[first:last] = {"black": 0, "grey": 128, "repeated": spoilt[first or last]}[fill]
    return spoilt


def pdf_with(*pictures, kind="JPEG", inline=False, creator="A camera"):
    file = BytesIO()
    canvas = Canvas(file)
    canvas.setCreator(creator)
    canvas.drawString(50, 800, "Examination")
    for picture in pictures:
        content = BytesIO(encoded(picture, kind))
        if inline:
            with patch("reportlab.rl_config.useA85", 1):  # `reports.pdf` turns it off, and an inline picture needs it.
                canvas.drawInlineImage(Image.open(content), 50, 50)
        else:
            canvas.drawImage(ImageReader(content), 50, 50)
    canvas.save()
    return file.getvalue()
