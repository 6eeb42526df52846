"""A small U-Net on MobileNetV3, which draws maps at half a view's resolution."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import timm
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from rop_worker.grading.networks.inputs import resize
from rop_worker.grading.networks.shape import DECODER_WIDTHS, ENCODER_ARCHITECTURE, ENCODER_WIDTHS

_LEVELS = range(len(DECODER_WIDTHS) - 1)  # The decoder's steps, from the finest. Each joins one stage of the encoder.


class UNet(nn.Module):
    """Draws so many `maps`. For a network that is yet to be trained, give the `pretrained` weights of its encoder."""

    def __init__(self, maps: int, pretrained: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        source: Any = timm.create_model(ENCODER_ARCHITECTURE)
        if pretrained:
            source.load_state_dict(pretrained)
        stages = source.blocks
        first = nn.Sequential(source.conv_stem, source.bn1, stages[0])
        last = nn.Sequential(stages[3], stages[4])
        self.encoder = nn.ModuleList([first, stages[1], stages[2], last])
        coarsest = DECODER_WIDTHS[-1]
        self.context = nn.Sequential(_conv(ENCODER_WIDTHS[-1], coarsest, dilation=2), _conv(coarsest, coarsest))
        self.narrow = nn.ModuleList(nn.Conv2d(DECODER_WIDTHS[level + 1], DECODER_WIDTHS[level], 1) for level in _LEVELS)
        self.skip = nn.ModuleList(nn.Conv2d(ENCODER_WIDTHS[level], DECODER_WIDTHS[level], 1) for level in _LEVELS)
        self.merge = nn.ModuleList(_conv(DECODER_WIDTHS[level], DECODER_WIDTHS[level]) for level in _LEVELS)
        self.head = nn.Conv2d(DECODER_WIDTHS[0], maps, 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), -4.0)

    def forward(self, pictures: Tensor, context: Tensor | float = 0.0) -> tuple[Tensor, list[Tensor]]:
        """Return the maps' logits, and the decoder's features from coarse to fine.

        `context` is added to the encoder's output.
        """
        features = pictures
        encoded = []
        for stage in self.encoder:
            features = stage(features)
            encoded.append(features)
        decoded = [self.context(features + context)]
        for level in reversed(_LEVELS):
            enlarged = resize(self.narrow[level](decoded[-1]), encoded[level].shape[-1])
            decoded.append(self.merge[level](enlarged + self.skip[level](encoded[level])))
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
