"""A loaded model bundle that grades frames."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.errors import UserError
from rop_worker.grading.backbone import GRID
from rop_worker.grading.bundle.card import Preprocessing
from rop_worker.grading.bundle.folder import SHIPPED, WEIGHTS, read_card
from rop_worker.grading.cores import usable_cores
from rop_worker.grading.device import choose_device
from rop_worker.grading.evidence import gather_evidence
from rop_worker.grading.judgement import judge
from rop_worker.grading.lanes import Lanes
from rop_worker.grading.opinion import NO_OPINION
from rop_worker.grading.pictures import masks_png, preview_jpeg
from rop_worker.grading.preprocess.view import ILLUMINATION_SIGMA, SIZE, Array, View, thumbnail
from rop_worker.grading.quality import admit, is_external
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.grading.screen import Screen
from rop_worker.grading.stream import in_order

PREPROCESSING = Preprocessing(view_size=SIZE, illumination_sigma=ILLUMINATION_SIGMA, backbone_grid=GRID)

# These bound a CPU worker's memory on any number of cores: with the shipped model, under 1.5 GB.
_MOST_LANES = 4
_MOST_LANES_WITH_DETECTOR = 2
_FRAME_BYTES_PER_LANE = 16 * 2**20

_MOST_BATCHED_LANES = 32

Frame = tuple[Array, str, Laterality | None]  # The pixels, their source and their side.


class Grader:
    """`threads` is the cores to use, by default all. `batch_size` limits a GPU's batches; a CPU is faster without."""

    def __init__(
        self,
        model_dir: Path | None = None,
        *,
        operating_point: OperatingPoint = OperatingPoint.BALANCED,
        device: str = "auto",
        threads: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.card = read_card(model_dir)
        self.version = self.card.version
        self._point = operating_point
        card = self.card.at_site_point()
        self._thresholds = card.thresholds
        folder = model_dir or SHIPPED
        if self.card.preprocessing != PREPROCESSING:
            raise UserError(f"model bundle {folder} needs preprocessing that this release does not have")
        where = self._device = choose_device(device)
        try:
            weights = load_file(folder / WEIGHTS)
            self.screen = Screen(card, model_dir, weights, where, batch_size)
            self._additions = None
            if card.experts or card.classifier or card.detector:
                from rop_worker.grading.additions import Additions  # With timm and torchvision, which load slowly.

                self._additions = Additions(card, weights, operating_point, where)
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            raise UserError(f"the model cannot be loaded on {where}: {str(error).splitlines()[0]}") from error
        except (SafetensorError, RuntimeError, TypeError) as error:
            raise UserError(f"model bundle {folder} is damaged: {WEIGHTS} does not fit the network") from error

        cores = threads or usable_cores()
        if self.screen.batcher:  # Half of the lanes prepare frames while the rest wait for their batch.
            lanes = min(2 * cores, _MOST_BATCHED_LANES)
        else:
            lanes = min(cores, _MOST_LANES_WITH_DETECTOR if card.detector else _MOST_LANES)
        self._lanes = Lanes(lanes, cores)
        self._frame_bytes = lanes * _FRAME_BYTES_PER_LANE
        # Added networks take one view at a time, and a GPU's memory would not hold a pass for every lane.
        self._additions_turn = Lock() if where.type == "cuda" else nullcontext()
        self.in_flight = 2 * lanes  # So that no lane idles behind an earlier, slower frame.
        grey = View(np.full((SIZE, SIZE, 3), 128, np.uint8), np.ones((SIZE, SIZE), bool), (0, 0), 1)
        try:
            self._lanes.submit(self.screen.look, grey).result()
        except (RuntimeError, FloatingPointError) as error:
            raise UserError(f"the model cannot compute on {where}: {str(error).splitlines()[0]}") from error

    @property
    def gpu_bytes(self) -> int:
        return torch.cuda.memory_reserved(self._device) if self._device.type == "cuda" else 0

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        return self._start((rgb, source, laterality)).result()

    def grade_many(self, frames: Iterable[Frame]) -> Iterator[GradedImage]:
        """One result for each frame, in order, with at most `in_flight` taken and unanswered; fewer if they are huge.

        `frames` is read on the caller's thread while earlier frames are graded, so it may decode as it goes, but it
        must not wait for a result. An exception, in grading a frame or from `frames`, is raised in that frame's turn
        and ends the stream.
        """
        return in_order(self._start, frames, self.in_flight, lambda frame: frame[0].nbytes / self._frame_bytes)

    def _start(self, frame: Frame) -> Future[GradedImage]:
        return self._lanes.submit(self._grade, *frame)

    def _grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        size = (rgb.shape[1], rgb.shape[0])
        small = thumbnail(rgb)
        preview = preview_jpeg(small)
        view, refusal = admit(rgb, small)
        if view is None or refusal:
            return GradedImage(_refused(ImageFindings(source, laterality, refusal), view), size, preview, None)

        self._lanes.take_cores()
        structures, description = self.screen.look(view)
        with self._additions_turn:
            opinion = self._additions.detect(view) if self._additions else NO_OPINION
        evidence = gather_evidence(view, structures, description, self.screen.heads, opinion)
        with self._additions_turn:
            opinion = self._additions.opine(view, description, evidence, opinion) if self._additions else NO_OPINION
        findings = judge(evidence, self._thresholds, self._point, source, laterality, opinion)
        if not findings.gradable:
            return GradedImage(_refused(findings, view), size, preview, None)

        masks = structures.ridge & bool(findings.ridge), structures.vessels, structures.disc
        zoom = max(small.shape[:2]) / max(size)
        png = masks_png(view, masks, opinion.heat, (small.shape[1], small.shape[0]), zoom)
        return GradedImage(findings, size, preview, png)


def _refused(findings: ImageFindings, view: View | None) -> ImageFindings:
    """Only what was already refused as no retina can be the iris view."""
    strange = findings.refusal in (Refusal.WRONG_COLOUR, Refusal.NOT_INFANT_FUNDUS)
    return replace(findings, refusal=Refusal.NO_VESSELS) if strange and view and is_external(view) else findings
