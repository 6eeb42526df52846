"""The preview and the masks that go with a frame's findings."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from rop_worker.grading.preprocess.view import Array, View


def preview_jpeg(rgb: Array) -> bytes:
    """Encode a frame's thumbnail as the JPEG file that is stored."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def masks_png(view: View, masks: Sequence[Array], heat: Array | None, size: tuple[int, int], zoom: float) -> bytes:
    """Encode three masks of a view as the red, green and blue of a PNG file, and any heat map as its alpha.

    The file lies over a preview of this `size`, which is the source frame resized by `zoom`.
    """
    layers = cv2.merge([_as_bytes(mask) for mask in reversed(masks)])  # OpenCV writes blue first.
    picture = _as_bytes(view.paste(layers, size, zoom) > 127)
    if heat is not None:
        alpha = (255 * heat * view.field).astype(np.uint8)
        picture = np.dstack([picture, view.paste(alpha, size, zoom)])
    _, png = cv2.imencode(".png", picture)  # Its defaults take a third of Pillow's best time.
    return png.tobytes()


def _as_bytes(mask: Array) -> Array:
    return mask.astype(np.uint8) * 255
