"""The preview and the masks that go with a frame's findings."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from rop_worker.grading.preprocess.view import Array, View


def preview_jpeg(rgb: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def masks_png(view: View, masks: Sequence[Array], heat: Array | None, size: tuple[int, int], zoom: float) -> bytes:
    """Three masks of the view as red, green and blue, and any heat map as alpha, on the preview."""
    layers = cv2.merge([mask * np.uint8(255) for mask in reversed(masks)])  # OpenCV writes blue first.
    picture = (view.paste(layers, size, zoom) > 127) * np.uint8(255)
    if heat is not None:
        picture = np.dstack([picture, view.paste((255 * heat * view.field).astype(np.uint8), size, zoom)])
    return cv2.imencode(".png", picture)[1].tobytes()  # Its defaults take a third of Pillow's best time.
