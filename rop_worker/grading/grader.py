"""A loaded model bundle that grades one frame at a time."""

import io
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file

from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.grading.backbone import GRID, Backbone
from rop_worker.grading.bundle import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.card import Preprocessing
from rop_worker.grading.device import choose_device
from rop_worker.grading.evidence import gather_evidence
from rop_worker.grading.fetch import backbone_path
from rop_worker.grading.heads import Heads
from rop_worker.grading.judgement import judge
from rop_worker.grading.quality import SMALLEST_FIELD, colour_fault
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.grading.segmenter import Segmenter
from rop_worker.grading.structures import find_structures
from rop_worker.grading.view import ILLUMINATION_SIGMA, SIZE, Array, View, find_view

PREPROCESSING = Preprocessing(view_size=SIZE, illumination_sigma=ILLUMINATION_SIGMA, backbone_grid=GRID)
_PREVIEW_SIZE = 640


class Grader:
    def __init__(
        self,
        model_dir: Path | None = None,
        *,
        operating_point: OperatingPoint = OperatingPoint.BALANCED,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.card = read_card(model_dir)
        self.version = self.card.version
        self._point = operating_point
        self._thresholds = thresholds = self.card.thresholds
        if site := self.card.site_point:
            normal_below = thresholds.normal_below | {OperatingPoint.BALANCED: site.normal_below}
            self._thresholds = thresholds.model_copy(update={"normal_below": normal_below})
        folder = model_dir or SHIPPED
        if self.card.preprocessing != PREPROCESSING:
            raise UserError(f"model bundle {folder} needs preprocessing that this release does not have")
        if threads:
            torch.set_num_threads(threads)
        cv2.setNumThreads(1)  # Its threads would fight torch's for the same cores.
        where = self._device = choose_device(device)
        pin = self.card.backbone
        self._backbone = Backbone(pin.architecture, backbone_path(pin, model_dir), where)
        self._segmenter = Segmenter().eval()
        self._segmenter.to(where, memory_format=torch.channels_last)  # type: ignore[call-overload]
        try:
            weights = load_file(folder / WEIGHTS)
            self._segmenter.load_state_dict(_under("segmenter.", weights))
            self._heads = Heads(**{name: head.numpy() for name, head in _under("heads.", weights).items()})
        except (SafetensorError, RuntimeError, TypeError) as error:
            raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not fit the network") from error

    @property
    def gpu_bytes(self) -> int:
        return torch.cuda.memory_reserved(self._device) if self._device.type == "cuda" else 0

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        size = (rgb.shape[1], rgb.shape[0])
        zoom = min(1.0, _PREVIEW_SIZE / max(size))
        small = (max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom)))
        preview = _encode(cv2.resize(rgb, small, interpolation=cv2.INTER_AREA), "JPEG", quality=88)

        view = find_view(rgb)
        refusal = Refusal.TOO_SMALL if min(size) < SMALLEST_FIELD * 0.75 else plain_refusal(view)
        if view is None or refusal:
            return GradedImage(ImageFindings(source, laterality, refusal), size, preview, None)
        structures = find_structures(self._segmenter.segment(view))
        evidence = gather_evidence(view, structures, self._backbone.describe(view), self._heads)
        findings = judge(evidence, self._thresholds, self._point, source, laterality)
        if not findings.gradable:
            return GradedImage(findings, size, preview, None)

        layers = np.dstack([structures.ridge & bool(findings.ridge), structures.vessels, structures.disc])
        masks = view.paste(layers.astype(np.uint8) * 255, small, zoom) > 127
        return GradedImage(findings, size, preview, _encode(masks.astype(np.uint8) * 255, "PNG", compress_level=1))


def plain_refusal(view: View | None) -> Refusal | None:
    """What rules a frame out before any network sees it."""
    if view is None:
        return Refusal.DARK
    return Refusal.TOO_SMALL if view.scale * SIZE < SMALLEST_FIELD else colour_fault(view)


def _under(prefix: str, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


def _encode(rgb: Array, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **options)
    return buffer.getvalue()
