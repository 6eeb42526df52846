"""Augmentation: random changes of framing, light and camera, made to a batch of views on the device that trains."""

import math
from typing import NamedTuple

import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.networks.inputs import blur
from rop_worker.grading.preprocess.view import SIZE
from rop_worker.training.recipe import Augmentation

_TO_YCC = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))
_OVER_A_PICTURE = (1, 2, 3)  # The channels, rows and columns of a batch of pictures.
_DCT = torch.from_numpy(dct(torch.eye(8).numpy(), norm="ortho", axis=0))


class Views(NamedTuple):
    """A batch of views. Each part has its channels first, and values of 0-1."""

    rgb: Tensor
    field: Tensor
    maps: Tensor  # One channel for each of MAPS.
    painted: Tensor  # Where scars or a lesion were painted.


class _Draws:
    """Random numbers, one for each view of a batch, shaped to multiply its pictures."""

    def __init__(self, batch: Tensor) -> None:
        self._count = len(batch)
        self._device = batch.device
        places = torch.linspace(-1, 1, SIZE, device=batch.device)
        self.across = places.view(1, 1, 1, SIZE)
        self.down = places.view(1, 1, SIZE, 1)

    def for_share(self, share: float) -> Tensor:
        """Return True for about this share of the views."""
        return self.between(0, 1) < share

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self._count, 1, 1, 1, device=self._device)

    def sometimes(self, share: float, low: float, high: float) -> Tensor:
        """Between `low` and `high` for about this share of the views, and 0 for the rest."""
        return torch.where(self.for_share(share), self.between(low, high), 0)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self._count, *shape, device=self._device)

    def along_any_direction(self) -> Tensor:
        """Return each pixel's signed distance from the middle of the view along a random direction, in radii."""
        angle = self.between(0, 2 * math.pi)
        return self.across * angle.cos() + self.down * angle.sin()


def random_geometry(views: Views, shares: Augmentation) -> tuple[Views, Tensor]:
    """Mirror, rotate and crop the views. Also return the factor by which each has been enlarged, in area.

    Most normal photographs show the disc and most diseased ones do not: cropping both kinds removes that shortcut.
    """
    draw = _Draws(views.rgb)
    angle = torch.where(draw.for_share(0.5), draw.between(-math.pi, math.pi), draw.between(-0.4, 0.4))
    is_cropped = draw.for_share(shares.cut)
    size = torch.where(is_cropped, draw.between(0.66, 0.9), draw.between(0.96, 1.04))
    width = size * draw.between(0.96, 1.04) * draw.between(-1, 1).sign()
    height = size * draw.between(0.96, 1.04) * draw.between(-1, 1).sign()
    beyond_the_rim = draw.sometimes(0.25, 0, 0.4)  # As far out as a nasal or a superior view.
    shift = torch.where(is_cropped, 1 - size + beyond_the_rim, 0)
    towards = draw.between(0, 2 * math.pi)
    top = [width * angle.cos(), -height * angle.sin(), shift * towards.cos()]
    bottom = [width * angle.sin(), height * angle.cos(), shift * towards.sin()]
    transforms = torch.cat(top + bottom, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(transforms, list(views.rgb.shape), align_corners=False)
    moved = Views(*(functional.grid_sample(part, grid, align_corners=False) for part in views))

    in_the_lens = torch.hypot(draw.across, draw.down) < 0.985
    on_the_sensor = draw.down.abs() <= 1 - draw.sometimes(0.15, 0.1, 0.28)  # Many sensors clip the field.
    lit = draw.along_any_direction() <= 1 - draw.sometimes(0.06, 0.1, 0.6)  # The deepest shadow reads as no field.
    field = ((moved.field > 0.99) & in_the_lens & on_the_sensor & lit).float()
    enlargement = 1 / (width * height).abs().flatten()
    return Views(moved.rgb * field, field, moved.maps * field, moved.painted * field), enlargement


def random_appearance(views: Views, shares: Augmentation) -> Views:
    """Return the views with another focus, white balance, light, noise and compression, as from another camera."""
    draw = _Draws(views.rgb)
    rgb = _random_focus(views, draw)
    rgb = _random_colours(rgb, draw)
    rgb = _poor_light(rgb, views.field, shares, draw)

    noise = draw.sometimes(0.4, 0, 2.5) + draw.sometimes(shares.noise, 2, 8)
    levels = (255 * rgb + noise * draw.normal(3, SIZE, SIZE)).clamp(0, 255)
    is_coarse = draw.for_share(shares.compression)
    coarseness = torch.where(is_coarse, draw.between(1, 3.5), draw.between(0.1, 1))
    levels = torch.where(is_coarse | draw.for_share(0.6), _compressed(levels, coarseness), levels)
    for number in draw.for_share(shares.small).flatten().nonzero():
        levels[number] = _saved_small(levels[number])
    return views._replace(rgb=levels.clamp(0, 255).round() / 255 * views.field)


def _random_focus(views: Views, draw: _Draws) -> Tensor:
    sigmas = 0.3 + draw.sometimes(0.5, 0, 1.3)
    blurred = blur(torch.cat([views.rgb, views.field], dim=1), sigmas.flatten())
    rgb, field = blurred.split([3, 1], dim=1)
    soft = rgb / (field + 1e-6)
    sharpened = (2 * views.rgb - soft).clamp(min=0)
    return torch.where(draw.for_share(0.15), sharpened, soft)


def _random_colours(rgb: Tensor, draw: _Draws) -> Tensor:
    grey = rgb.mean(1, keepdim=True)
    rgb = torch.lerp(rgb, grey, draw.between(-0.25, 0.35)).clamp(min=0)
    rgb = rgb ** draw.between(-0.25, 0.25).exp()
    unevenness = functional.interpolate(0.15 * draw.normal(1, 3, 3) + 0.03 * draw.normal(3, 3, 3), 32, mode="bicubic")
    unevenness = functional.interpolate(unevenness, SIZE, mode="bilinear")
    exposure = draw.between(-0.45, 0.15)
    white_balance = draw.between(0.06, 0.2) * draw.normal(3, 1, 1)
    return rgb * torch.exp(unevenness + exposure + white_balance)


def _poor_light(rgb: Tensor, field: Tensor, shares: Augmentation, draw: _Draws) -> Tensor:
    """Add the faults of the cot side: haze, shadow or glare over one part, and too little light."""
    brightness = (rgb * field).mean(_OVER_A_PICTURE, keepdim=True) / field.mean(_OVER_A_PICTURE, keepdim=True)
    veil = torch.lerp(brightness, draw.between(0.35, 0.75), draw.between(0, 1)) + 0.04 * draw.normal(3, 1, 1)
    haze = torch.maximum(draw.sometimes(0.2, 0, 0.35), draw.sometimes(shares.haze, 0.3, 0.75))
    rgb = torch.lerp(rgb, veil, haze)

    rgb = rgb * (1 - draw.sometimes(shares.shadow, 0.5, 0.93) * _random_region(draw))

    glare = draw.between(0.85, 1.1) + 0.05 * draw.normal(3, 1, 1)
    strength = draw.sometimes(shares.glare, 0.35, 1) * _random_region(draw)
    rgb = torch.where(draw.for_share(0.6), torch.lerp(rgb, glare, strength), rgb + strength * glare)
    return rgb.clamp(0, 1) * (1 - draw.sometimes(shares.dim, 0.2, 0.7))


def _random_region(draw: _Draws) -> Tensor:
    """Return weights of 0-1 that rise, gradually or within a short distance, towards one side or into a round patch."""
    into_the_side = draw.along_any_direction() - draw.between(-0.2, 0.7)
    from_the_middle = torch.hypot(draw.across - draw.between(-0.9, 0.9), draw.down - draw.between(-0.9, 0.9))
    into_the_patch = draw.between(0.2, 0.8) - from_the_middle
    depth = torch.where(draw.for_share(0.7), into_the_side, into_the_patch)
    width = draw.between(math.log(0.12), math.log(1.2)).exp()
    return torch.where(draw.for_share(0.5), torch.sigmoid(4 * depth / width), (0.5 + depth / width).clamp(0, 1))


def _saved_small(levels: Tensor) -> Tensor:
    """Return one view as if it had been saved as a small JPEG."""
    side = 16 * int(torch.randint(15, 25, ()))
    small = functional.interpolate(levels, side, mode="bilinear", antialias=True)
    small = _compressed(small, _Draws(small).between(0.3, 1.5))
    return functional.interpolate(small, SIZE, mode="bicubic")


def _compressed(levels: Tensor, coarseness: Tensor) -> Tensor:
    """Imitate JPEG: halve the chroma, and quantise the DCT of 8 x 8 blocks. A coarseness of 1 is about quality 70."""
    to_ycc = levels.new_tensor(_TO_YCC)
    basis = _DCT.to(levels.device)
    frequency = torch.arange(8, device=levels.device)
    steps = coarseness[..., None, None] * (7 + 0.5 * (frequency + frequency[:, None]) ** 2).clamp(max=60)

    def rounded(planes: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8))
        spectrum = torch.einsum("ui,bcyixj,vj->bcyxuv", basis, blocks, basis)
        return torch.einsum("ui,bcyxuv,vj->bcyixj", basis, (spectrum / steps).round() * steps, basis).reshape_as(planes)

    luma, chroma = torch.einsum("dc,bcyx->bdyx", to_ycc, levels).split([1, 2], dim=1)
    chroma = functional.interpolate(rounded(functional.avg_pool2d(chroma, 2)), scale_factor=2, mode="bilinear")
    return torch.einsum("dc,bcyx->bdyx", to_ycc.inverse(), torch.cat([rounded(luma), chroma], dim=1))
