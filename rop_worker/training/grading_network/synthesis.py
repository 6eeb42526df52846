"""What no labelled set has enough of, painted onto training views: scars, lesions, poor views and other pictures."""

import cv2
import numpy as np
from numpy.random import Generator

from rop_worker.grading.preprocess.view import SIZE, Array, disk

_ROWS, _COLUMNS = (np.indices((SIZE, SIZE), np.float32) - SIZE / 2) / (SIZE / 2)
_LESION_COLOURS = np.array([(235, 230, 210), (230, 200, 120), (200, 200, 190), (120, 20, 15), (35, 25, 20)])


def with_scars(rgb: Array, ridge: Array, real: tuple[Array, Array] | None, rng: Generator) -> tuple[Array, Array]:
    """The view with laser scars in its periphery but off its ridge, and where. `real` is an outlined, lasered view."""
    clear = np.clip(cv2.distanceTransform((ridge < 128).astype(np.uint8), cv2.DIST_L2, 3) / 10 - 1, 0, 1)
    if real:
        source, outline = real
        turn: Array = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), rng.normal(0, 25) + rng.choice([0, 180]), 1)
        turn[:, 2] += rng.normal(0, 12, 2)
        scars, where = (cv2.warpAffine(layer, turn, (SIZE, SIZE)) for layer in (source, outline))
        scars, where = scars * (rgb.mean() / source.mean()) ** 0.5, cv2.GaussianBlur(where, (0, 0), 4) * clear
        return _blend(rgb, scars, where * rng.uniform(0.35, 1)), _as_bytes(where)

    angle, pitch = rng.normal(0, 0.6) + rng.choice([0, np.pi]), rng.uniform(11, 24)
    band = _COLUMNS * np.cos(angle) + _ROWS * np.sin(angle) + 0.05 * _noise(5, rng) > rng.uniform(0.3, 0.65)
    burns: Array = np.zeros((SIZE, SIZE), np.float32)
    lattice = np.mgrid[0:SIZE:pitch, 0:SIZE:pitch].reshape(2, -1).T
    for x, y in np.clip(lattice + rng.normal(0, pitch / 5, lattice.shape), 0, SIZE - 1).astype(int).tolist():
        if band[y, x]:
            cv2.circle(burns, (x, y), round(pitch * rng.uniform(0.25, 0.5)), rng.uniform(0.5, 1), cv2.FILLED)
    burns = cv2.GaussianBlur(burns, (0, 0), rng.uniform(0.8, 2.5))
    pigment = np.clip(_noise(90, rng) - rng.uniform(0, 2.5), 0, 1)[..., None]
    colour = _LESION_COLOURS[rng.integers(3)] * (1 - pigment)
    return _blend(rgb, colour, burns * clear * rng.uniform(0.2, 0.8)), _as_bytes(np.where(band, clear, 0))


def with_lesion(rgb: Array, rng: Generator) -> tuple[Array, Array]:
    """The view with a mass, an exudate, a haemorrhage or a scar that is no ROP, and where it is."""
    x, y = rng.uniform(-0.45, 0.45, 2)
    radius = np.exp(rng.uniform(np.log(0.11), np.log(0.5)))
    distance = np.hypot((_COLUMNS - x) * rng.uniform(0.7, 1.4), _ROWS - y) / radius
    edge = 1 - distance + 0.15 * _noise(9, rng) + rng.uniform(0, 0.3) * _noise(40, rng)
    where = np.clip(edge * rng.uniform(4, 20), 0, 1)
    texture = 1 + rng.uniform(0.02, 0.2) * _noise(int(rng.integers(15, 90)), rng)[..., None]
    colour = rng.choice(_LESION_COLOURS) * texture
    return _blend(rgb, colour, where * rng.uniform(0.55, 1)), _as_bytes(where)


def with_red_ridge(rgb: Array, ridge: Array, rng: Generator) -> Array:
    """New vessels can turn a stage 3 ridge from white to red."""
    where = cv2.GaussianBlur(cv2.dilate(ridge, disk(int(rng.integers(1, 6)))) / np.float32(255), (0, 0), 2.5)
    red = cv2.blur(rgb, (41, 41)) * rng.uniform([1, 0.7, 0.75], [1.2, 0.9, 0.95])
    return _blend(rgb, red, where * np.clip(0.8 + 0.25 * _noise(10, rng), 0, 1))


def spoiled(rgb: Array, rng: Generator) -> Array:
    """So blurred, dark or dazzled that no ridge could be seen."""
    if rng.random() < 0.5:
        side = round(np.exp(rng.uniform(np.log(12), np.log(40))))
        small = cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA)
        return cv2.resize(small, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    level = rng.uniform(2, 7) if rng.random() < 0.5 else rng.uniform(330, 600)
    return cv2.convertScaleAbs(rgb, alpha=level / (np.median(rgb[..., 1]) + 5))


def magnified(rgb: Array, rng: Generator) -> Array:
    """The middle of the view, as narrow as a desktop camera's field and as orange as an adult's retina."""
    side = round(SIZE * rng.uniform(0.3, 0.5))
    top, left = (SIZE - side) // 2 + rng.integers(-SIZE // 8, SIZE // 8, 2)
    picture = cv2.resize(rgb[top : top + side, left : left + side], (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    colour = rng.uniform([140, 55, 10], [210, 110, 50])
    return np.clip(picture * (colour / (picture.mean(axis=(0, 1)) + 1)), 0, 255).astype(np.uint8)


def misread(rgb: Array, rng: Generator) -> Array:
    """With its channels exchanged, or taken for those of another colour model."""
    kind = rng.integers(5)
    if kind == 0:
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    if kind == 1:
        return cv2.cvtColor(np.ascontiguousarray(rgb[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
    return rgb[..., [[2, 1, 0], [2, 1, 0], [1, 2, 0]][kind - 2]]


def no_retina(rgb: Array, rng: Generator) -> Array:
    """Its negative, its rows out of step, or shapes and textures in its colours or in any."""
    kind = rng.integers(5)
    if kind == 0:
        return 255 - rgb
    if kind == 1:
        return np.resize(rgb, (SIZE, SIZE + int(rng.integers(3, 200)), 3))[:, :SIZE]
    picture, own = rgb.copy(), rng.random() < 0.5
    for size in np.sort(np.exp(rng.uniform(1.5, 6, rng.integers(5, 150))))[::-1]:
        colour = rgb[tuple(rng.integers(128, 384, 2))] * rng.uniform(0.3, 1.7) if own else rng.uniform(0, 255, 3)
        box = (rng.uniform(0, SIZE, 2).tolist(), (size, size * rng.uniform(0.05, 1)), rng.uniform(0, 180))
        cv2.ellipse(picture, box, colour.tolist(), cv2.FILLED)
    grain = sum(rng.uniform(0, 0.15) * _noise(cells, rng) for cells in (8, 40, 200))
    return _blend(
        picture, cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 4)) * np.exp(grain)[..., None], np.ones(())
    )


def _noise(cells: int, rng: Generator) -> Array:
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _as_bytes(share: Array) -> Array:
    return (255 * share).astype(np.uint8)


def _blend(rgb: Array, paint: Array, share: Array) -> Array:
    return np.clip(rgb + (paint - rgb.astype(np.float32)) * share[..., None], 0, 255).astype(np.uint8)
