"""Grades one frame: all that is done before and after the networks. This module does not import torch."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.grading.bundle.card import Format1Card
from rop_worker.grading.cores import usable_cores
from rop_worker.grading.decide.findings import decide
from rop_worker.grading.inference.interface import NetworkName, Networks
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.measure.format1 import Format1Heads
from rop_worker.grading.measure.measurements import measure
from rop_worker.grading.measure.second_look import predict
from rop_worker.grading.measure.stored_trace import store_trace
from rop_worker.grading.measure.structures import NetworkOutput, finite
from rop_worker.grading.pictures import masks_png, preview_jpeg
from rop_worker.grading.preprocess.admission import admit, is_external
from rop_worker.grading.preprocess.view import Array, View, grey_view, thumbnail
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.grading.second_opinion import second_opinion
from rop_worker.text.errors import UserError

_NO_RETINA = (Refusal.WRONG_COLOUR, Refusal.NOT_INFANT_FUNDUS)


class Grader:
    """Grades with networks that may run in another process. It tries them at once, and raises UserError."""

    def __init__(self, networks: Networks, operating_point: OperatingPoint = OperatingPoint.BALANCED) -> None:
        self.card = networks.card
        self.version = self.card.version
        self._networks = networks
        self._point = operating_point
        self._format1_heads = None
        if isinstance(self.card.network, Format1Card):
            self._format1_heads = Format1Heads(self.card.network, networks.heads, operating_point)
        try:
            self._examine(grey_view())
        except FloatingPointError as error:
            raise UserError(f"the model cannot compute: {error}") from error

    @classmethod
    def load(
        cls,
        model_dir: Path | None = None,
        *,
        operating_point: OperatingPoint = OperatingPoint.BALANCED,
        device: str = "auto",
    ) -> Self:
        """A grader whose networks run in this process, for a program that grades one frame after another."""
        return cls(load_networks(model_dir, device, threads=usable_cores()), operating_point)

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        """The findings and pictures of one frame."""
        size, small = (rgb.shape[1], rgb.shape[0]), thumbnail(rgb)
        view, refusal = admit(rgb, small)
        quality, framing = None, None
        if view and not refusal:
            findings, masks, heat = self._examine(view)
            if findings.gradable:
                png = masks_png(view, masks, heat, (small.shape[1], small.shape[0]), max(small.shape[:2]) / max(size))
                findings = replace(findings, source=source, laterality=laterality)
                return GradedImage(findings, size, preview_jpeg(small), png, store_trace(view, masks[1], findings))
            refusal, quality, framing = findings.refusal, findings.quality, findings.framing
        if view and refusal in _NO_RETINA and is_external(view):
            refusal = Refusal.NO_VESSELS
        refused = ImageFindings(source, laterality, refusal, quality=quality, framing=framing)
        return GradedImage(refused, size, preview_jpeg(small), None)

    def _examine(self, view: View) -> tuple[ImageFindings, list[Array], Array | None]:
        """The view's findings, its masks, and any heat map."""
        prediction = self._predict(view)
        structures = prediction.structures
        opinion = second_opinion(self._networks, view, self._point)
        prediction = replace(prediction, structures=opinion.with_landmarks(structures))
        findings = decide(measure(view, prediction), self.card.thresholds, self._point)
        if findings.refusal in _NO_RETINA:
            return findings, [], None
        findings = opinion.with_grades(findings)
        masks = [structures.ridge & bool(findings.ridge), structures.vessels, structures.disc]
        return findings, masks, opinion.heat_map(findings)

    def _predict(self, view: View) -> NetworkOutput:
        if self._format1_heads:
            return self._format1_heads.interpret(view, self._run(view.pixels))
        return predict(view, self._run)

    def _run(self, pixels: Array) -> list[Array]:
        return [finite(output) for output in self._networks.run(NetworkName.GRADING, pixels)]
