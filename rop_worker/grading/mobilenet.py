"""The first five stages of MobileNetV3-Large, under timm's names so that its pretrained weights fit.

Only training needs timm itself, whose import doubles the time that a worker needs to start.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading.folding import Activation, Norm

PRETRAINED = "mobilenetv3_large_100.ra_in1k"
WIDTHS = (16, 24, 40, 112)  # Of the encoder's four outputs, at strides 2, 4, 8 and 16.


class LocalExcitation(nn.Module):
    """Squeeze-and-excitation that, on a whole view, averages over no more than a training crop's area.

    The stock block averages over all of its input, and a whole view's averages are unlike any crop's.
    """

    def __init__(self, width: int, squeezed: int, crop_size: int) -> None:
        super().__init__()
        self.conv_reduce, self.conv_expand = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
        self._cell = crop_size // 6

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return x * self._gate(x.mean((2, 3), keepdim=True))
        cells = functional.avg_pool2d(x, self._cell, ceil_mode=True)
        local = functional.avg_pool2d(cells, 7, stride=1, padding=3, count_include_pad=False)
        return x * functional.interpolate(self._gate(local), size=x.shape[2:], mode="bilinear")

    def _gate(self, averages: Tensor) -> Tensor:
        return functional.hardsigmoid(self.conv_expand(self.conv_reduce(averages).relu()))


class _Separable(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False), Norm(width, "relu")
        self.conv_pw, self.bn2 = nn.Conv2d(width, width, 1, bias=False), Norm(width, "none")

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv_pw(self.bn1(self.conv_dw(x)))) + x


class _Inverted(nn.Module):
    def __init__(
        self,
        widths: tuple[int, int, int],
        activation: Activation,
        size: int = 3,
        stride: int = 1,
        excitation: tuple[int, int] | None = None,
    ) -> None:
        super().__init__()
        inputs, inner, outputs = widths
        self.conv_pw, self.bn1 = nn.Conv2d(inputs, inner, 1, bias=False), Norm(inner, activation)
        self.conv_dw = nn.Conv2d(inner, inner, size, stride, size // 2, groups=inner, bias=False)
        self.bn2 = Norm(inner, activation)
        self.se = LocalExcitation(inner, *excitation) if excitation else nn.Identity()
        self.conv_pwl, self.bn3 = nn.Conv2d(inner, outputs, 1, bias=False), Norm(outputs, "none")
        self._residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn2(self.conv_dw(self.bn1(self.conv_pw(x))))
        result = self.bn3(self.conv_pwl(self.se(inner)))
        return result + x if self._residual else result


def make_encoder(crop: int, *, pretrained: bool) -> nn.ModuleList:
    """Four modules, each of which halves the resolution. `crop` is the side of a training crop."""
    stem = nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False), Norm(16, "hardswish")
    stages = [
        nn.Sequential(_Separable(16)),
        nn.Sequential(_Inverted((16, 64, 24), "relu", stride=2), _Inverted((24, 72, 24), "relu")),
        nn.Sequential(
            _Inverted((24, 72, 40), "relu", size=5, stride=2, excitation=(24, crop // 8)),
            *(_Inverted((40, 120, 40), "relu", size=5, excitation=(32, crop // 8)) for _ in range(2)),
        ),
        nn.Sequential(
            _Inverted((40, 240, 80), "hardswish", stride=2),
            *(_Inverted((80, inner, 80), "hardswish") for inner in (200, 184, 184)),
        ),
        nn.Sequential(
            _Inverted((80, 480, 112), "hardswish", excitation=(120, crop // 16)),
            _Inverted((112, 672, 112), "hardswish", excitation=(168, crop // 16)),
        ),
    ]
    if pretrained:
        import timm

        source: Any = timm.create_model(PRETRAINED, pretrained=True)
        for ours, theirs in zip([*stem, *stages], [source.conv_stem, source.bn1, *source.blocks[:5]], strict=True):
            ours.load_state_dict(theirs.state_dict())
    return nn.ModuleList([nn.Sequential(*stem, stages[0]), stages[1], stages[2], nn.Sequential(*stages[3:])])
