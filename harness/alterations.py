"""Known changes to a photograph: some must not move a grade, some must."""

import io

import cv2
import numpy as np
from PIL import Image, ImageDraw

from rop_worker.grading.preprocess.view import SIZE, find_view


def resized(rgb, factor):
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)


def bordered(rgb, shade=0):
    return np.pad(rgb, ((40, 130), (210, 90), (0, 0)), constant_values=shade)


def captioned(rgb):
    image = Image.fromarray(rgb)
    draw = ImageDraw.Draw(image)
    size = rgb.shape[1] // 40
    draw.text((8, 6), "DOE, BABY  ID 0012345\n2024-03-01 10:42  OD", fill="white", font_size=size)
    draw.text(
        (8, rgb.shape[0] - 2 * size), "Lens 130  Intensity 42  Gain 12  Frame 3/12", fill="yellow", font_size=size
    )
    return np.asarray(image)


def jpeg(rgb, quality):
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def mirrored(rgb):
    return np.ascontiguousarray(rgb[:, ::-1])


def rotated(rgb, degrees):
    return np.asarray(Image.fromarray(rgb).rotate(degrees, Image.Resampling.BICUBIC, expand=True))


def tinted(rgb):
    return np.clip(rgb * [0.92, 1, 1.1], 0, 255).astype(np.uint8)


def within(rgb, centre, radius):
    rows, columns = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
    return rgb * (np.hypot(columns - centre[0], rows - centre[1]) < radius)[..., None]


def without_disc(rgb, disc, rng):
    """A field of 0.72 times the diameter that leaves out the disc, as a peripheral view does, or None if none fits."""
    view = find_view(rgb)
    radius = 0.72 * SIZE / 2
    for angle in rng.permutation(24) * np.pi / 12:
        centre = SIZE / 2 + (SIZE / 2 - radius) * np.array([np.cos(angle), np.sin(angle)])
        clear = disc is None or np.hypot(*(view.from_source(disc) - centre)) > radius + 20
        if clear and within(view.field[..., None], centre, radius).sum() > 0.8 * np.pi * radius**2:
            return within(view.rgb, centre, radius)
    return None


def views_beside(rgb, disc, fovea):
    """Stand-ins for the protocol's other views, each with where its fovea lies, in view or not."""
    disc = np.array(disc)
    fovea = np.array(fovea)
    nasal = disc - fovea
    up = np.array([0, -np.hypot(*nasal)])
    centres = {"nasal": disc + 0.55 * nasal, "superior": disc + 1.1 * up, "inferior": disc - 1.1 * up}
    views = {name: (within(rgb, centre, 1.3 * np.hypot(*nasal)), fovea) for name, centre in centres.items()}
    side = max(rgb.shape[:2])
    square = np.pad(rgb, ((0, side - rgb.shape[0]), (0, side - rgb.shape[1]), (0, 0)))
    return views | {"turned upright": (np.ascontiguousarray(np.rot90(square)), (fovea[1], side - 1 - fovea[0]))}


def warped(rgb, amount):
    """Waves of `amount` thousandths of the frame's width, which make every vessel more tortuous."""
    width = rgb.shape[1]
    rows, columns = np.mgrid[: rgb.shape[0], :width].astype(np.float32)
    height = amount * width / 1000
    turn = 2 * np.pi / (0.07 * width)
    return cv2.remap(
        rgb, columns + height * np.sin(turn * rows), rows + height * np.sin(turn * columns), cv2.INTER_CUBIC
    )


def widened(rgb, amount):
    """Every dark line wider by `amount` thousandths of the frame's width."""
    large = resized(rgb, 2000 / rgb.shape[1])
    large = cv2.erode(large, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * amount + 1, 2 * amount + 1)))
    return cv2.resize(large, rgb.shape[1::-1], interpolation=cv2.INTER_AREA)


def blurred(rgb):
    return cv2.GaussianBlur(rgb, (0, 0), rgb.shape[1] / 110)


def darkened(rgb):
    return (rgb * (24 / np.median(rgb.max(axis=2)))).astype(np.uint8)


def dazzled(rgb):
    return np.clip(rgb * (300 / np.median(rgb[..., 1])), 0, 255).astype(np.uint8)


WRONG_COLOURS = {
    "greyscale": lambda rgb: np.repeat(rgb[..., 1:2], 3, axis=2),
    "red and blue swapped": lambda rgb: np.ascontiguousarray(rgb[..., ::-1]),
    "YBR read as RGB": lambda rgb: np.asarray(Image.fromarray(rgb).convert("YCbCr")),
    "RGB read as YBR": lambda rgb: np.asarray(Image.frombytes("YCbCr", rgb.shape[1::-1], rgb.tobytes()).convert("RGB")),
    "planes read as pixels": lambda rgb: rgb.transpose(2, 0, 1).reshape(rgb.shape),
}


# What spoils a photograph at the cot side. Training alters its views in other ways, with code of its own.


def _in_field(rgb):
    return (rgb.max(axis=2) > 12)[..., None]


def _towards(rgb, side):
    """0 up to a little before the middle of the field, rising smoothly to 1 two thirds of the way to one side."""
    rows, columns = np.nonzero(_in_field(rgb)[..., 0])
    places, extent = (
        (np.arange(rgb.shape[0])[:, None], rows) if side == "top" else (np.arange(rgb.shape[1])[None], columns)
    )
    across = (2 * places - extent.min() - extent.max()) / np.ptp(extent)
    rise = np.clip(((across if side == "right" else -across) + 0.15) / 0.75, 0, 1)
    return (rise * rise * (3 - 2 * rise))[..., None].astype(np.float32)


def _as_bytes(rgb):
    return np.clip(rgb, 0, 255).round().astype(np.uint8)


def shaded(rgb, side="left", light=0.12):
    return _as_bytes(rgb * (1 - (1 - light) * _towards(rgb, side)))


def glaring(rgb, side="left", strength=0.85):
    return _as_bytes(rgb + (np.float32([255, 250, 238]) - rgb) * strength * _towards(rgb, side) * _in_field(rgb))


def burnt_out(rgb, side="right"):
    """Stray light that saturates the sensor on one side, and starts within a short distance."""
    return _as_bytes(rgb + 230 * _towards(rgb, side) ** 3 * _in_field(rgb))


def hazy(rgb, veil=0.65):
    soft = cv2.GaussianBlur(rgb, (0, 0), rgb.shape[1] / 500)
    return _as_bytes(np.where(_in_field(rgb), soft * (1 - veil) + np.float32([170, 160, 150]) * veil, rgb))


def smeared(rgb, side="left"):
    """One side out of focus, as under a bubble in the gel."""
    return _as_bytes(rgb + (blurred(rgb) - np.float32(rgb)) * _towards(rgb, side) * _in_field(rgb))


def veiled(rgb, side="left"):
    return _as_bytes(rgb + (hazy(rgb, veil=0.85) - np.float32(rgb)) * _towards(rgb, side))


def overexposed(rgb):
    return _as_bytes(rgb * np.float32(1.5))


def noisy(rgb, levels=8):
    noise = np.random.default_rng(0).standard_normal(rgb.shape, np.float32) * levels
    return _as_bytes(rgb + noise * _in_field(rgb))


def poorly_lit(rgb):
    return noisy(_as_bytes(rgb * np.float32(0.4)), levels=2)
