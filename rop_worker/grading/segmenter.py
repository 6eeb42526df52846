"""The first witness: a small U-Net that draws the ridge, the vessels and the optic disc."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rop_worker.grading import mobilenet, transfers
from rop_worker.grading.folding import Norm
from rop_worker.grading.preprocess.view import SIZE, Array, View
from rop_worker.grading.results import MASKS

CROP = 192  # The side of a training crop.
_STRIDE = 16
_WIDTHS = (16, 32, 48, 96)


def _conv(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, Norm(outputs, "relu"))


class Segmenter(nn.Module):
    """Flattened views in, one logit map per mask out, at half the resolution."""

    def __init__(self, *, pretrained: bool = False) -> None:
        super().__init__()
        self.encoder = mobilenet.make_encoder(CROP, pretrained=pretrained)
        *skipped, deepest = mobilenet.WIDTHS
        self.context = nn.Sequential(_conv(deepest, _WIDTHS[3], dilation=2), _conv(_WIDTHS[3], _WIDTHS[3]))
        self.narrow = nn.ModuleList(nn.Conv2d(_WIDTHS[level + 1], _WIDTHS[level], 1) for level in range(3))
        self.skip = nn.ModuleList(nn.Conv2d(width, _WIDTHS[level], 1) for level, width in enumerate(skipped))
        self.merge = nn.ModuleList(_conv(width, width) for width in _WIDTHS[:3])
        self.head = nn.Conv2d(_WIDTHS[0], len(MASKS), 3, padding=1)
        nn.init.constant_(self.head.get_parameter("bias"), -3.0)

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for stage in self.encoder:
            x = stage(x)
            features.append(x)
        x = self.context(x)
        for level in (2, 1, 0):
            x = functional.interpolate(self.narrow[level](x), scale_factor=2, mode="bilinear")
            x = self.merge[level](x + self.skip[level](features[level]))
        return self.head(x)

    def segment(self, view: View) -> Array:
        """SIZE x SIZE x 3 probabilities, in the order of MASKS."""
        (result,) = self.run([self.stage(view)])
        transfers.finish(self.head.weight.device)
        return self.unstage(view, result)

    def stage(self, view: View) -> Tensor:
        return transfers.stage(view.flat[_rows(view)], self.head.weight.device, self.head.weight.dtype)

    @torch.inference_mode()
    def run(self, staged: Sequence[Tensor]) -> list[Tensor]:
        """Only views of one height share a pass: padding would change what is seen near their edges."""
        results: dict[int, Tensor] = {}
        for height in {len(rows) for rows in staged}:
            places = [place for place, rows in enumerate(staged) if len(rows) == height]
            batch = transfers.upload([staged[place] for place in places], self.head.weight.device, height)
            logits = functional.interpolate(
                self(batch.permute(0, 3, 1, 2)).contiguous(), scale_factor=2, mode="bilinear"
            )
            results.update(zip(places, transfers.download(logits.sigmoid_()), strict=True))
        return [results[place] for place in range(len(staged))]

    @staticmethod
    def unstage(view: View, result: Tensor) -> Array:
        rows = _rows(view)
        planes = np.zeros((len(MASKS), SIZE, SIZE), np.float32)
        np.multiply(transfers.unstage(result), view.field[rows], out=planes[:, rows])
        return planes.transpose(1, 2, 0)


def _rows(view: View) -> slice:
    """Those that hold the field, which many cameras cut off above and below."""
    rows = np.flatnonzero(view.field.any(axis=1))
    return slice(rows[0] // _STRIDE * _STRIDE, (rows[-1] // _STRIDE + 1) * _STRIDE)
