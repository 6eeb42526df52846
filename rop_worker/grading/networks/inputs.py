"""What the networks see of a batch of views. It is in torch so that training can alter photographs on a GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from rop_worker.grading.measure.structures import finite
from rop_worker.grading.networks.shape import COLOURS, FIELD, GREEN
from rop_worker.grading.preprocess.view import ILLUMINATION_SIGMA, Array, View

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_SHRINK = 4  # The illumination is smooth, so it is worked out at a quarter of the resolution.


def pixels_of(view: View) -> Tensor:
    """Return `View.pixels` as a tensor."""
    return torch.from_numpy(view.pixels)


def field_of(pixels: Tensor) -> Tensor:
    """Return the field of each view in a batch of `pixels_of`, as a picture with one channel."""
    return pixels[:, None, ..., FIELD].float()


def to_array(result: Tensor) -> Array:
    """Return a network's result as an array in full precision. Raises FloatingPointError after an overflow."""
    return finite(result.cpu().float().numpy())


def flatten(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Even out the illumination of a batch of `pixels_of`, and return two pictures of each view, channels first.

    The flat picture is each channel's departure from its surroundings, at one contrast however hazy the eye. The
    enhanced one adds the broad colours, muted and at one exposure; its values are 0-1.
    """
    layers = pixels.permute(0, 3, 1, 2).float()
    rgb = layers[:, COLOURS]
    field = layers[:, FIELD:]

    small = functional.avg_pool2d(layers, _SHRINK)
    small_field = small[:, FIELD:]
    blurred = blur(small, torch.full((len(small),), ILLUMINATION_SIGMA / _SHRINK, device=small.device))
    small_light = blurred[:, COLOURS] / (blurred[:, FIELD:] + 1e-6)
    area = small_field.mean((2, 3), keepdim=True)
    exposure = (small_light * small_field).mean((1, 2, 3), keepdim=True) / area + 5
    small_gain = 1 / (small_light.mean(1, keepdim=True) + 10)

    # Both are enlarged in one step.
    enlarged = functional.interpolate(
        torch.cat([small_light, small_gain], dim=1), scale_factor=_SHRINK, mode="bilinear"
    )
    light = enlarged[:, COLOURS]
    gain = enlarged[:, COLOURS.stop :]

    relief = (rgb - light) * (gain * field)
    contrast = relief[:, GREEN : GREEN + 1].abs().mean((2, 3), keepdim=True) / area
    relief = relief / (1.5 * (contrast + 0.004))
    flat = torch.log(relief + torch.sqrt(relief * relief + 1))  # This is asinh, in a fraction of its time.
    enhanced = (0.25 / exposure * light + 0.11 * flat - 0.25).clamp(-0.5, 0.5) * field + 0.5
    return flat, enhanced


def blur(pictures: Tensor, sigmas: Tensor) -> Tensor:
    """Blur each square picture of a batch with a Gaussian of its own width."""
    places = torch.arange(pictures.shape[-1], device=pictures.device)
    weights = torch.softmax(-0.5 * ((places - places[:, None]) / sigmas.view(-1, 1, 1, 1)) ** 2, dim=-1)
    weights = torch.where(weights > 1e-9, weights, 0)  # Denormal numbers slow a CPU many times over.
    return weights @ pictures @ weights.mT


def standardise(pictures: Tensor) -> Tensor:
    """Scale pictures with values of 0-1, channels first, as networks pretrained on ImageNet expect them."""
    mean = pictures.new_tensor(_IMAGENET_MEAN).view(3, 1, 1)
    deviation = pictures.new_tensor(_IMAGENET_DEVIATION).view(3, 1, 1)
    return (pictures - mean) / deviation


def resize(maps: Tensor, side: int) -> Tensor:
    """Resize square maps bilinearly.

    In training that is done by two matrix products, whose gradient on a GPU is the same in every run.
    """
    if not maps.requires_grad:
        return functional.interpolate(maps, (side, side), mode="bilinear")
    identity = torch.eye(maps.shape[-1], device=maps.device)
    weights = functional.interpolate(identity[None], side, mode="linear")[0]
    return (weights.T @ maps @ weights).contiguous(memory_format=torch.channels_last)
