"""The Hessian filter with which vessels are found, both to measure them and to join views by them."""

from dataclasses import dataclass
from typing import Self

import cv2

from rop_worker.grading.preprocess.view import Array


@dataclass(frozen=True)
class Curvature:
    """How a picture's values curve at each pixel, in the three terms that a line filter needs.

    Across a line the curvature is great, and along it slight. `cosine` and `sine` form a vector whose length is the
    difference between those two, and whose angle is twice the line's direction. So it can be averaged, although a line
    runs both ways.
    """

    total: Array  # The sum of both curvatures. It is positive in a trough, and negative on a crest.
    cosine: Array
    sine: Array

    @classmethod
    def of(cls, layer: Array, sigma: float) -> Self:
        """Measure a layer of 32-bit floats, after a Gaussian blur of about the lines' half width."""
        blurred = cv2.GaussianBlur(layer, (0, 0), sigma)
        across = cv2.Sobel(blurred, cv2.CV_32F, 2, 0)
        down = cv2.Sobel(blurred, cv2.CV_32F, 0, 2)
        diagonal = cv2.Sobel(blurred, cv2.CV_32F, 1, 1)
        return cls(total=across + down, cosine=across - down, sine=2 * diagonal)
