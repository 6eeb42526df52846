"""A small U-Net on MobileNetV3, which draws maps at half a view's resolution."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import timm
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from rop_worker.grading.networks.inputs import resize

WIDTHS = (16, 32, 48, 96)  # Of the decoder, at strides 2, 4, 8 and 16.
_ENCODER_WIDTHS = (16, 24, 40, 112)


class UNet(nn.Module):
    """`pretrained` is the weights of timm's MobileNetV3, for a network that is yet to be trained."""

    def __init__(self, maps: int, pretrained: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        source: Any = timm.create_model("mobilenetv3_large_100")
        if pretrained:
            source.load_state_dict(pretrained)
        stages = source.blocks
        first, last = nn.Sequential(source.conv_stem, source.bn1, stages[0]), nn.Sequential(stages[3], stages[4])
        self.encoder = nn.ModuleList([first, stages[1], stages[2], last])
        self.context = nn.Sequential(_conv(_ENCODER_WIDTHS[3], WIDTHS[3], dilation=2), _conv(WIDTHS[3], WIDTHS[3]))
        self.narrow = nn.ModuleList(nn.Conv2d(WIDTHS[level + 1], WIDTHS[level], 1) for level in range(3))
        self.skip = nn.ModuleList(nn.Conv2d(_ENCODER_WIDTHS[level], WIDTHS[level], 1) for level in range(3))
        self.merge = nn.ModuleList(_conv(width, width) for width in WIDTHS[:3])
        self.head = nn.Conv2d(WIDTHS[0], maps, 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), -4.0)

    def forward(self, x: Tensor, context: Tensor | float = 0.0) -> tuple[Tensor, list[Tensor]]:
        """The maps' logits, and the decoder's features from coarse to fine. `context` joins the encoder's output."""
        encoded = []
        for stage in self.encoder:
            x = stage(x)
            encoded.append(x)
        decoded = [self.context(x + context)]
        for level in (2, 1, 0):
            x = resize(self.narrow[level](decoded[-1]), encoded[level].shape[-1])
            decoded.append(self.merge[level](x + self.skip[level](encoded[level])))
        return self.head(decoded[-1]), decoded


def fold_normalisation(network: nn.Module) -> None:
    """Join each batch normalisation to its convolution. The network is then faster, but cannot be trained or saved."""
    for parent in list(network.eval().requires_grad_(False).modules()):
        for (name, convolution), (next_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                parent.register_module(name, fuse_conv_bn_eval(convolution, norm))
                parent.register_module(next_name, norm.act)


def _conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, BatchNormAct2d(outputs))
