"""A convolution, its batch normalisation and its activation: three steps in training, one in inference."""

from collections.abc import Callable
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

Activation = Literal["none", "relu", "hardswish"]  # As oneDNN names them.

_IN_PLACE: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "hardswish": lambda x: functional.hardswish(x, inplace=True),
}


class Norm(nn.BatchNorm2d):
    """Batch normalisation, then an activation. Register it straight after its convolution, for `fold` to find."""

    def __init__(self, width: int, activation: Activation) -> None:
        super().__init__(width)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return _IN_PLACE[self.activation](super().forward(x))


class _Folded(nn.Module):
    def __init__(self, convolution: nn.Conv2d, norm: Norm) -> None:
        super().__init__()
        self.convolution = fuse_conv_bn_eval(convolution, norm)
        self._activation = norm.activation

    def forward(self, x: Tensor) -> Tensor:
        layer = self.convolution
        if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            shape = layer.padding, layer.stride, layer.dilation, layer.groups
            return torch.ops.mkldnn._convolution_pointwise(
                x, layer.weight, layer.bias, *shape, self._activation, [], ""
            )
        return _IN_PLACE[self._activation](layer(x))


def fold(network: nn.Module) -> None:
    """Make a trained network faster, in place. It can then be neither trained nor saved."""
    for parent in list(network.eval().requires_grad_(False).modules()):
        for (name, convolution), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, Norm):
                parent.register_module(name, _Folded(convolution, norm))
                parent.register_module(next_name, nn.Identity())
