"""Other views and other cameras, made from a batch of training views on the device that trains."""

import math

import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.networks.inputs import blur
from rop_worker.grading.preprocess.view import SIZE

_CUT_SHARE = 0.36  # Of views that become a smaller field, as a peripheral view is.
_TO_YCC = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))
_DCT = torch.from_numpy(dct(torch.eye(8).numpy(), norm="ortho", axis=0))


def other_view(layers: Tensor) -> tuple[Tensor, Tensor]:
    """Mirror, turn and cut a batch whose channels are red, green, blue, the field and any maps.

    Also gives how much larger each has become, in area. Most normal photographs show the disc and most diseased ones do
    not: cutting both kinds removes that shortcut.
    """
    count, device = len(layers), layers.device

    def between(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, device=device)

    angle = torch.where(between(0, 1) < 0.5, between(-math.pi, math.pi), between(-0.4, 0.4))
    cut = between(0, 1) < _CUT_SHARE
    size = torch.where(cut, between(0.66, 0.9), between(0.96, 1.04))
    across, down = (size * between(0.96, 1.04) * between(-1, 1).sign() for _ in range(2))
    beyond = between(0, 0.4) * (between(0, 1) < 0.25)  # Past the rim, as far out as a nasal or a superior view.
    towards, shift = between(0, 2 * math.pi), cut * (1 - size + beyond)
    top = [across * angle.cos(), -down * angle.sin(), shift * towards.cos()]
    bottom = [across * angle.sin(), down * angle.cos(), shift * towards.sin()]
    grid = functional.affine_grid(torch.stack(top + bottom, 1).view(-1, 2, 3), list(layers.shape), align_corners=False)
    layers = functional.grid_sample(layers, grid, align_corners=False)

    places = torch.linspace(-1, 1, SIZE, device=device)
    height = torch.where(between(0, 1) < 0.15, between(0.72, 0.9), 1).view(-1, 1, 1)  # Many sensors clip the field.
    field = (layers[:, 3] > 0.99) & (torch.hypot(places, places[:, None]) < 0.985) & (places[:, None].abs() <= height)
    layers[:, 3] = 1
    return layers * field[:, None], 1 / (across * down).abs()


def other_camera(rgb: Tensor, field: Tensor) -> Tensor:
    """Values of 0-255 with another white balance, exposure, haze, focus, noise and compression."""
    count, device = len(rgb), rgb.device

    def between(low: float, high: float, share: float = 1.0) -> Tensor:
        draws = torch.rand(2, count, 1, 1, 1, device=device)
        return low + (high - low) * draws[0] * (draws[1] < share)

    def normal(*shape: int) -> Tensor:
        return torch.randn(count, *shape, device=device)

    blurred = blur(torch.cat([rgb / 255, field], 1), between(0.3, 1.6, share=0.5).flatten())
    soft = blurred[:, :3] / (blurred[:, 3:] + 1e-6)
    rgb = torch.lerp(soft, rgb / 255, 2 * (between(0, 1) < 0.15).float()).clamp(min=0)  # Some cameras sharpen.
    rgb = torch.lerp(rgb, rgb.mean(1, keepdim=True), between(-0.25, 0.35)).clamp(min=0) ** between(-0.25, 0.25).exp()
    rgb = torch.lerp(rgb, 0.4 + 0.08 * normal(3, 1, 1), between(0, 0.35, share=0.3))
    light = functional.interpolate(0.15 * normal(1, 3, 3) + 0.03 * normal(3, 3, 3), 32, mode="bicubic")
    light = functional.interpolate(light, SIZE, mode="bilinear")
    rgb = rgb * torch.exp(light + between(-0.45, 0.15) + between(0.06, 0.2) * normal(3, 1, 1))
    rgb = 255 * rgb + between(0, 2.5, share=0.4) * normal(3, SIZE, SIZE)
    compressed = _compressed(rgb.clamp(0, 255), between(0.1, 1.0))
    return torch.where(between(0, 1) < 0.6, compressed, rgb).clamp(0, 255).round() * field


def _compressed(rgb: Tensor, coarseness: Tensor) -> Tensor:
    """What JPEG does: halved colour, and rounded frequencies in blocks of 8. A coarseness of 1 is about quality 70."""
    to_ycc, basis = rgb.new_tensor(_TO_YCC), _DCT.to(rgb.device)
    frequency = torch.arange(8, device=rgb.device)
    steps = coarseness[..., None, None] * (7 + 0.5 * (frequency + frequency[:, None]) ** 2).clamp(max=60)

    def rounded(planes: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8))
        spectrum = torch.einsum("ui,bcyixj,vj->bcyxuv", basis, blocks, basis)
        return torch.einsum("ui,bcyxuv,vj->bcyixj", basis, (spectrum / steps).round() * steps, basis).reshape_as(planes)

    ycc = torch.einsum("dc,bcyx->bdyx", to_ycc, rgb)
    colour = functional.interpolate(rounded(functional.avg_pool2d(ycc[:, 1:], 2)), SIZE, mode="bilinear")
    return torch.einsum("dc,bcyx->bdyx", to_ycc.inverse(), torch.cat([rounded(ycc[:, :1]), colour], 1))
