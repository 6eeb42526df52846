"""Synthetic findings for training, of which no labelled set has enough: scars, lesions, poor views and non-retinas."""

import cv2
import numpy as np
from numpy.random import Generator

from rop_worker.grading.preprocess.view import SIZE, Array, disk

_ROWS, _COLUMNS = (np.indices((SIZE, SIZE), np.float32) - SIZE / 2) / (SIZE / 2)
_RED, _GREEN, _BLUE = range(3)
_PALE_COLOURS = np.array([(235, 230, 210), (230, 200, 120), (200, 200, 190)])
_DARK_COLOURS = np.array([(120, 20, 15), (35, 25, 20)])  # Blood and pigment.
_LESION_COLOURS = np.concatenate([_PALE_COLOURS, _DARK_COLOURS])
_YCRCB_TO_YCBCR = [0, 2, 1]  # OpenCV orders the chroma channels otherwise than JPEG and DICOM. It is its own inverse.


def with_scars(rgb: Array, ridge: Array, real: tuple[Array, Array] | None, rng: Generator) -> tuple[Array, Array]:
    """Paint laser scars in the periphery, clear of the ridge. Return the picture, and a mask of the scars.

    `real` is a lasered view and the mask of its scars, to copy them from. Without it, the scars are drawn.
    """
    distance_to_ridge = cv2.distanceTransform((ridge < 128).astype(np.uint8), cv2.DIST_L2, 3)
    clear = np.clip(distance_to_ridge / 10 - 1, 0, 1)
    if real:
        source, outline = real
        return _with_copied_scars(rgb, clear, source, outline, rng)
    return _with_drawn_scars(rgb, clear, rng)


def _with_copied_scars(rgb: Array, clear: Array, source: Array, outline: Array, rng: Generator) -> tuple[Array, Array]:
    degrees = rng.normal(0, 25) + rng.choice([0, 180])
    transform: Array = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), degrees, 1)
    transform[:, -1] += rng.normal(0, 12, 2)  # The last column is the shift.
    gain = (rgb.mean() / source.mean()) ** 0.5
    scars = cv2.warpAffine(source, transform, (SIZE, SIZE)) * gain
    where = cv2.GaussianBlur(cv2.warpAffine(outline, transform, (SIZE, SIZE)), (0, 0), 4) * clear
    return _blend(rgb, scars, where * rng.uniform(0.35, 1)), _as_bytes(where)


def _with_drawn_scars(rgb: Array, clear: Array, rng: Generator) -> tuple[Array, Array]:
    """Draw burns on an uneven lattice, in a band along one side of the view."""
    angle = rng.normal(0, 0.6) + rng.choice([0, np.pi])
    pitch = rng.uniform(11, 24)
    outwards = _COLUMNS * np.cos(angle) + _ROWS * np.sin(angle) + 0.05 * _noise(5, rng)
    band = outwards > rng.uniform(0.3, 0.65)

    lattice = np.mgrid[0:SIZE:pitch, 0:SIZE:pitch].reshape(2, -1).T
    centres = np.clip(lattice + rng.normal(0, pitch / 5, lattice.shape), 0, SIZE - 1).astype(int)
    burns: Array = np.zeros((SIZE, SIZE), np.float32)
    for x, y in centres.tolist():
        if band[y, x]:
            cv2.circle(burns, (x, y), round(pitch * rng.uniform(0.25, 0.5)), rng.uniform(0.5, 1), cv2.FILLED)
    burns = cv2.GaussianBlur(burns, (0, 0), rng.uniform(0.8, 2.5))

    pigment = np.clip(_noise(90, rng) - rng.uniform(0, 2.5), 0, 1)[..., None]
    colour = _PALE_COLOURS[rng.integers(len(_PALE_COLOURS))] * (1 - pigment)
    return _blend(rgb, colour, burns * clear * rng.uniform(0.2, 0.8)), _as_bytes(np.where(band, clear, 0))


def with_lesion(rgb: Array, rng: Generator) -> tuple[Array, Array]:
    """Paint a mass, an exudate, a haemorrhage or a scar that is not ROP. Return the picture, and the lesion's mask."""
    x, y = rng.uniform(-0.45, 0.45, 2)
    radius = np.exp(rng.uniform(np.log(0.11), np.log(0.5)))
    distance = np.hypot((_COLUMNS - x) * rng.uniform(0.7, 1.4), _ROWS - y) / radius
    edge = 1 - distance + 0.15 * _noise(9, rng) + rng.uniform(0, 0.3) * _noise(40, rng)
    where = np.clip(edge * rng.uniform(4, 20), 0, 1)
    texture = 1 + rng.uniform(0.02, 0.2) * _noise(int(rng.integers(15, 90)), rng)[..., None]
    colour = rng.choice(_LESION_COLOURS) * texture
    return _blend(rgb, colour, where * rng.uniform(0.55, 1)), _as_bytes(where)


def with_red_ridge(rgb: Array, ridge: Array, rng: Generator) -> Array:
    """Paint the ridge red, as new vessels can make it in stage 3."""
    widened = cv2.dilate(ridge, disk(int(rng.integers(1, 6))))
    where = cv2.GaussianBlur(widened / np.float32(255), (0, 0), 2.5)
    red = cv2.blur(rgb, (41, 41)) * rng.uniform([1, 0.7, 0.75], [1.2, 0.9, 0.95])
    return _blend(rgb, red, where * np.clip(0.8 + 0.25 * _noise(10, rng), 0, 1))


def spoiled(rgb: Array, rng: Generator) -> Array:
    """Return the view so blurred, dark or dazzled that no ridge could be seen."""
    if rng.random() < 0.5:
        side = round(np.exp(rng.uniform(np.log(12), np.log(40))))
        small = cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA)
        return cv2.resize(small, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    is_dark = rng.random() < 0.5
    level = rng.uniform(2, 7) if is_dark else rng.uniform(330, 600)
    return cv2.convertScaleAbs(rgb, alpha=level / (np.median(rgb[..., _GREEN]) + 5))


def magnified(rgb: Array, rng: Generator) -> Array:
    """Return the middle of the view, as narrow as a desktop camera's field and as orange as an adult's retina."""
    side = round(SIZE * rng.uniform(0.3, 0.5))
    top, left = (SIZE - side) // 2 + rng.integers(-SIZE // 8, SIZE // 8, 2)
    picture = cv2.resize(rgb[top : top + side, left : left + side], (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    colour = rng.uniform([140, 55, 10], [210, 110, 50])
    return np.clip(picture * (colour / (picture.mean(axis=(0, 1)) + 1)), 0, 255).astype(np.uint8)


def misread(rgb: Array, rng: Generator) -> Array:
    """Return the view as a faulty decoder would: in the wrong colour model, or with its channels exchanged."""
    kind = rng.integers(5)
    if kind == 0:  # YCbCr is shown as RGB.
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)[..., _YCRCB_TO_YCBCR]
    if kind == 1:  # RGB is taken for YCbCr.
        return cv2.cvtColor(np.ascontiguousarray(rgb[..., _YCRCB_TO_YCBCR]), cv2.COLOR_YCrCb2RGB)
    if kind in (2, 3):
        return rgb[..., [_BLUE, _GREEN, _RED]]
    return rgb[..., [_GREEN, _BLUE, _RED]]


def no_retina(rgb: Array, rng: Generator) -> Array:
    """Return a picture that is no retina: the view's negative, its rows out of step, or random shapes."""
    kind = rng.integers(5)
    if kind == 0:
        return 255 - rgb
    if kind == 1:
        wrong_width = SIZE + int(rng.integers(3, 200))
        return np.resize(rgb, (SIZE, wrong_width, 3))[:, :SIZE]
    return _random_shapes(rgb, rng)


def _random_shapes(rgb: Array, rng: Generator) -> Array:
    """Cover the view with ellipses, in its own colours or in any, and then blur it and add grain."""
    picture = rgb.copy()
    has_own_colours = rng.random() < 0.5
    sizes = np.exp(rng.uniform(1.5, 6, rng.integers(5, 150)))
    for size in sorted(sizes, reverse=True):
        if has_own_colours:
            row, column = rng.integers(SIZE // 4, 3 * SIZE // 4, 2)
            colour = rgb[row, column] * rng.uniform(0.3, 1.7)
        else:
            colour = rng.uniform(0, 255, 3)
        centre = rng.uniform(0, SIZE, 2).tolist()
        axes = (size, size * rng.uniform(0.05, 1))
        cv2.ellipse(picture, (centre, axes, rng.uniform(0, 180)), colour.tolist(), cv2.FILLED)
    grain = sum(rng.uniform(0, 0.15) * _noise(cells, rng) for cells in (8, 40, 200))
    blurred = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 4))
    return _blend(picture, blurred * np.exp(grain)[..., None], np.ones(()))


def _noise(cells: int, rng: Generator) -> Array:
    """Return smooth noise over the view, with about this many bumps across it."""
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _as_bytes(share: Array) -> Array:
    return (255 * share).astype(np.uint8)


def _blend(rgb: Array, paint: Array, share: Array) -> Array:
    return np.clip(rgb + (paint - rgb.astype(np.float32)) * share[..., None], 0, 255).astype(np.uint8)
