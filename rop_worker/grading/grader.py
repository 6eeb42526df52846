"""A loaded model bundle that grades frames."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file

from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.grading.additions import Additions
from rop_worker.grading.backbone import GRID
from rop_worker.grading.bundle import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.card import Preprocessing
from rop_worker.grading.cores import usable_cores
from rop_worker.grading.device import choose_device
from rop_worker.grading.evidence import gather_evidence
from rop_worker.grading.judgement import judge
from rop_worker.grading.quality import SMALLEST_FIELD, colour_fault
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.grading.screen import Screen
from rop_worker.grading.stream import in_order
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
        card = self.card.at_site_point()
        self._thresholds = card.thresholds
        folder = model_dir or SHIPPED
        if self.card.preprocessing != PREPROCESSING:
            raise UserError(f"model bundle {folder} needs preprocessing that this release does not have")
        if threads:
            torch.set_num_threads(threads)
        lanes = min(threads or usable_cores(), 6)
        self.in_flight = lanes + 1
        self._pool = ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(1,))
        cv2.setNumThreads(1)  # Its threads would fight torch's for the same cores.
        where = self._device = choose_device(device)
        try:
            weights = load_file(folder / WEIGHTS)
            self._screen = Screen(card, model_dir, weights, where)
            self._additions = Additions(card, weights, operating_point, where)
        except (SafetensorError, RuntimeError, TypeError) as error:
            raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not fit the network") from error

    @property
    def gpu_bytes(self) -> int:
        return torch.cuda.memory_reserved(self._device) if self._device.type == "cuda" else 0

    def grade_many(self, frames: Iterable[tuple[Array, str, Laterality | None]]) -> Iterator[GradedImage]:
        """One result for each (rgb, source, laterality), in order, with at most `in_flight` taken and unanswered.

        `frames` is read on the caller's thread while earlier frames are graded, so it may decode as it goes, but it
        must not wait for a result. An exception, in grading a frame or from `frames`, is raised in that frame's turn
        and ends the stream.
        """
        return in_order(lambda frame: self._pool.submit(self.grade, *frame), frames, self.in_flight)

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        size = (rgb.shape[1], rgb.shape[0])
        zoom = min(1.0, _PREVIEW_SIZE / max(size))
        small = (max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom)))
        preview = _encode(cv2.resize(rgb, small, interpolation=cv2.INTER_AREA), "JPEG", quality=88)

        view = find_view(rgb)
        refusal = Refusal.TOO_SMALL if min(size) < SMALLEST_FIELD * 0.75 else plain_refusal(view)
        if view is None or refusal:
            return GradedImage(ImageFindings(source, laterality, refusal), size, preview, None)
        structures, description = self._screen.look(view)
        detected = self._additions.detect(view)
        evidence = gather_evidence(view, structures, description, self._screen.heads, detected)
        opinion = self._additions.opine(view, description, evidence, detected)
        findings = judge(evidence, self._thresholds, self._point, source, laterality, opinion)
        if not findings.gradable:
            return GradedImage(findings, size, preview, None)

        layers = np.dstack([structures.ridge & bool(findings.ridge), structures.vessels, structures.disc])
        masks = view.paste(layers.astype(np.uint8) * 255, small, zoom) > 127
        picture = masks.astype(np.uint8) * 255
        if opinion.heat is not None:
            picture = np.dstack([picture, view.paste((255 * opinion.heat * view.field).astype(np.uint8), small, zoom)])
        return GradedImage(findings, size, preview, _encode(picture, "PNG", compress_level=1))


def plain_refusal(view: View | None) -> Refusal | None:
    """What rules a frame out before any network sees it."""
    if view is None:
        return Refusal.DARK
    return Refusal.TOO_SMALL if view.scale * SIZE < SMALLEST_FIELD else colour_fault(view)


def _encode(rgb: Array, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **options)
    return buffer.getvalue()
