"""What the networks see of a batch of views. It is in torch so that training can alter photographs on a GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.measure.structures import finite
from rop_worker.grading.preprocess.view import ILLUMINATION_SIGMA, Array, View

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels_of(view: View) -> Tensor:
    """`View.pixels` as a tensor."""
    return torch.from_numpy(view.pixels)


def to_array(result: Tensor) -> Array:
    """In full precision. Raises FloatingPointError after an overflow."""
    return finite(result.cpu().float().numpy())


def flatten(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Two pictures of each view in a batch of `pixels_of`, channels first.

    The first is each channel's departure from its surroundings, at one contrast however hazy the eye. The second adds
    the broad colours, muted and at one exposure; its values are 0-1.
    """
    layers = pixels.permute(0, 3, 1, 2).float()
    rgb, field = layers[:, :3], layers[:, 3:]
    small = functional.avg_pool2d(layers, 4)
    blurred = blur(small, torch.full((len(small),), ILLUMINATION_SIGMA / 4, device=small.device))
    light = blurred[:, :3] / (blurred[:, 3:] + 1e-6)
    area = small[:, 3:].mean((2, 3), keepdim=True)
    exposure = (light * small[:, 3:]).mean((1, 2, 3), keepdim=True) / area + 5
    light = torch.cat([light, 1 / (light.mean(1, keepdim=True) + 10)], dim=1)
    light = functional.interpolate(light, scale_factor=4, mode="bilinear")
    relief = (rgb - light[:, :3]) * (light[:, 3:] * field)
    relief = relief / (1.5 * (relief[:, 1:2].abs().mean((2, 3), keepdim=True) / area + 0.004))
    flat = torch.log(relief + torch.sqrt(relief * relief + 1))  # asinh, in a fraction of its time.
    enhanced = (0.25 / exposure * light[:, :3] + 0.11 * flat - 0.25).clamp(-0.5, 0.5) * field + 0.5
    return flat, enhanced


def blur(pictures: Tensor, sigmas: Tensor) -> Tensor:
    """A Gaussian of its own width over each square picture of a batch."""
    places = torch.arange(pictures.shape[-1], device=pictures.device)
    weights = torch.softmax(-0.5 * ((places - places[:, None]) / sigmas.view(-1, 1, 1, 1)) ** 2, dim=-1)
    weights = weights * (weights > 1e-9)  # Denormal numbers slow a CPU many times over.
    return weights @ pictures @ weights.mT


def standardise(pictures: Tensor) -> Tensor:
    """Values of 0-1, channels first, as networks pretrained on ImageNet expect them."""
    return (pictures - pictures.new_tensor(_MEAN).view(3, 1, 1)) / pictures.new_tensor(_STD).view(3, 1, 1)


def resize(maps: Tensor, side: int) -> Tensor:
    """Bilinear. In training it is two matrix products, whose gradient on a GPU is the same in every run."""
    if not maps.requires_grad:
        return functional.interpolate(maps, (side, side), mode="bilinear")
    weights = functional.interpolate(torch.eye(maps.shape[-1], device=maps.device)[None], side, mode="linear")[0]
    return (weights.T @ maps @ weights).contiguous(memory_format=torch.channels_last)
