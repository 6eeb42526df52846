"""Grades one frame: all that is done before and after the networks. This module does not import torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.grading.bundle.card import NetworkCard
from rop_worker.grading.cores import usable_cores
from rop_worker.grading.decide.findings import decide
from rop_worker.grading.inference.interface import NetworkName, Networks
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.measure.measurements import measure
from rop_worker.grading.measure.second_look import predict
from rop_worker.grading.measure.stored_trace import store_trace
from rop_worker.grading.measure.structures import NetworkOutput, Structures, finite, interpret
from rop_worker.grading.pictures import masks_png, preview_jpeg
from rop_worker.grading.preprocess.admission import admit, is_external
from rop_worker.grading.preprocess.view import Array, View, grey_view, size_of, thumbnail
from rop_worker.grading.results import GradedImage, OperatingPoint
from rop_worker.grading.second_opinion import second_opinion
from rop_worker.text.errors import UserError

_NO_RETINA = (Refusal.WRONG_COLOUR, Refusal.NOT_INFANT_FUNDUS)


@dataclass(frozen=True)
class _ExaminedView:
    findings: ImageFindings
    structures: Structures
    heat_map: Array | None = None


class Grader:
    """Grades frames with networks that may run in another process.

    It tries the networks as it is made, and raises UserError if they cannot compute.
    """

    def __init__(self, networks: Networks, operating_point: OperatingPoint = OperatingPoint.BALANCED) -> None:
        self.card = networks.card
        self.version = self.card.version
        self._networks = networks
        self._point = operating_point
        self._format1_heads = None
        if not isinstance(self.card.network, NetworkCard):
            from rop_worker.grading.format1.heads import Format1Heads  # It brings scikit-image, which loads slowly.

            self._format1_heads = Format1Heads(self.card, networks.heads, operating_point)
        try:
            self._examine(grey_view(), may_look_again=False)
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
        """Return a grader whose networks run in this process, for a program that grades one frame after another."""
        return cls(load_networks(model_dir, device, threads=usable_cores()), operating_point)

    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage:
        """Return the findings and pictures of one frame."""
        small = thumbnail(rgb)
        view, refusal = admit(rgb, small)
        refused = ImageFindings(source, laterality, refusal)
        if view and not refusal:
            examined = self._examine(view)
            findings = replace(examined.findings, source=source, laterality=laterality)
            if findings.gradable:
                masks = _draw_masks(view, examined, size_of(rgb), size_of(small))
                trace = store_trace(view, examined.structures.vessels, findings)
                return GradedImage(findings, size_of(rgb), preview_jpeg(small), masks, trace)
            refused = replace(refused, refusal=findings.refusal, quality=findings.quality, framing=findings.framing)
        if view and refused.refusal in _NO_RETINA and is_external(view):
            refused = replace(refused, refusal=Refusal.NO_VESSELS)
        return GradedImage(refused, size_of(rgb), preview_jpeg(small), None)

    def _examine(self, view: View, *, may_look_again: bool = True) -> _ExaminedView:
        """Run every network of the bundle on a view, measure what they draw, and decide the findings."""
        prediction = self._predict(view, may_look_again=may_look_again)
        opinion = second_opinion(self._networks, view, self._point)
        prediction = replace(prediction, structures=opinion.with_landmarks(prediction.structures))
        findings = decide(measure(view, prediction), self.card.thresholds, self._point)
        if findings.refusal in _NO_RETINA:
            return _ExaminedView(findings, prediction.structures)
        if self._format1_heads:
            findings = self._format1_heads.with_added_grades(findings, prediction)
        findings = opinion.with_grades(findings)
        return _ExaminedView(findings, prediction.structures, opinion.heat_map(findings))

    def _predict(self, view: View, *, may_look_again: bool) -> NetworkOutput:
        if self._format1_heads:
            return self._format1_heads.interpret(view, self._run(view.pixels))
        if may_look_again:
            return predict(view, self._run)
        return interpret(view, self._run(view.pixels))

    def _run(self, pixels: Array) -> list[Array]:
        return [finite(output) for output in self._networks.run(NetworkName.GRADING, pixels)]


def _draw_masks(
    view: View, examined: _ExaminedView, frame_size: tuple[int, int], preview_size: tuple[int, int]
) -> bytes:
    """Return the masks that go over the preview. A ridge is drawn only if the findings report it."""
    structures = examined.structures
    ridge = structures.ridge & bool(examined.findings.ridge)
    zoom = max(preview_size) / max(frame_size)
    return masks_png(view, [ridge, structures.vessels, structures.disc], examined.heat_map, preview_size, zoom)
