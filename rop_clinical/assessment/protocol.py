"""Which of the imaging protocol's six views an eye's photographs show, and what to do about those that they do not.

Nothing here depends on disease, so it can be shown to whoever takes the photographs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from rop_clinical.assessment.eye import EyeResult, Gap
from rop_clinical.assessment.eye_map import EyeMap
from rop_clinical.assessment.findings import FieldPart, ImageFindings
from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.grades import Laterality

# An aim is the point of the retina at the middle of a photograph. It is a complex number, temporal + superior * 1j,
# measured from the disc. Distances are in radii of the camera's field.
_FOVEA = 0.5
_POSTERIOR_POLE = 0.2  # A view of the disc is aimed at it, or between it and the fovea.
_NEAR_THE_POLE = 0.38
_AWAY_FROM_THE_POLE = 0.42
_CLEARLY_ONE_WAY = 1.15  # An aim between two quadrants is placed in neither.

_FAULTS = {
    Refusal.BLURRED: "blurred",
    Refusal.DARK: "too dark, or in shadow",
    Refusal.GLARE: "dazzled by glare",
    Refusal.HAZY: "hazy",
    Refusal.POOR: "too poor",
}


class ProtocolView(StrEnum):
    """The six views of each eye, in the order in which they are taken."""

    IRIS = "iris"
    DISC = "disc"
    TEMPORAL = "temporal"
    NASAL = "nasal"
    SUPERIOR = "superior"
    INFERIOR = "inferior"


class ViewState(StrEnum):
    """Whether a view has a good photograph, only poor ones, or none."""

    GOOD = "good"
    POOR = "poor"
    MISSING = "missing"


@dataclass(frozen=True)
class Placement:
    """One photograph, with the view of the protocol that it counts as."""

    image: ImageFindings
    view: ProtocolView | None  # None if that is not certain.
    fault: str = ""  # Why it must be taken again, if it must.


@dataclass(frozen=True)
class ViewCheck:
    """One of an eye's six views."""

    side: Laterality
    view: ProtocolView
    best: Placement | None  # A good photograph of it, or else the last poor one.

    @property
    def state(self) -> ViewState:
        """Whether some photograph of it is good, all are poor, or there is none."""
        if self.best is None:
            return ViewState.MISSING
        if self.best.fault:
            return ViewState.POOR
        return ViewState.GOOD

    @property
    def name(self) -> str:
        """The eye and the view, such as "Right temporal"."""
        return f"{self.side.name.capitalize()} {self.view}"

    @property
    def advice(self) -> str:
        """What to tell the photographer, such as "blurred, take it again"."""
        if self.best is None:
            return "not yet imaged"
        if self.best.fault:
            return f"{self.best.fault}, take it again"
        return "good"


def check_views(side: Laterality, placements: Sequence[Placement]) -> list[ViewCheck]:
    """Return the six views of an eye, given its photographs in the order in which they came."""
    checks = []
    for view in ProtocolView:
        of_view = [each for each in placements if each.view is view]
        good = [each for each in of_view if not each.fault]
        candidates = good or of_view
        best = candidates[-1] if candidates else None
        checks.append(ViewCheck(side, view, best))
    return checks


def lacks_retinal_view(side: Laterality, eye: EyeResult | None) -> bool:
    """Whether any of an eye's five views of the retina is poor or missing."""
    checks = check_views(side, place_images(eye))
    return any(check.state is not ViewState.GOOD for check in checks if check.view is not ProtocolView.IRIS)


def place_images(eye: EyeResult | None) -> list[Placement]:
    """Place an eye's photographs, in the order of their sources. Those of no known side are not placed."""
    if eye is None:
        return []
    placements: list[Placement] = []
    for image in sorted(eye.images, key=lambda image: image.source):
        has_iris = any(each.view is ProtocolView.IRIS for each in placements)
        placements.append(_place(eye, image, has_iris=has_iris))
    return placements


def _place(eye: EyeResult, image: ImageFindings, *, has_iris: bool) -> Placement:
    if image.outcome is Outcome.IRIS_VIEW:
        if has_iris and image.refusal is Refusal.NO_VESSELS:  # It may have been meant for the retina.
            return Placement(image, None, "no retina is in view")
        if eye.laterality is None:
            return Placement(image, None)
        return Placement(image, ProtocolView.IRIS)
    view = None
    if eye.laterality and not image.side_conflict:
        aim = _aim(image, eye.laterality, eye.map)
        if aim is not None:
            view = _view_at(aim, image)
    return Placement(image, view, _fault(eye, image, view))


def _aim(image: ImageFindings, side: Laterality, eye_map: EyeMap | None) -> complex | None:
    """Return where the photograph is aimed, going by the eye's map, or else by the disc or the fovea."""
    placed = eye_map.view(image.source) if eye_map else None
    if eye_map and placed:
        return _in_the_eye(eye_map.to_map(placed, complex(*placed.centre)) * eye_map.unit, side)
    if image.framing and image.framing.disc:
        return _in_the_eye(-complex(*image.framing.disc), side)
    if image.framing and image.framing.fovea:
        return _in_the_eye(-complex(*image.framing.fovea), side) + _FOVEA
    return None


def _in_the_eye(step: complex, side: Laterality) -> complex:
    """Turn a step across and down a photograph into an aim. A right eye's temporal retina lies to the left."""
    temporal = -step.real if side is Laterality.RIGHT else step.real
    return complex(temporal, -step.imag)


def _view_at(aim: complex, image: ImageFindings) -> ProtocolView | None:
    step = aim - _POSTERIOR_POLE
    has_disc = bool(image.disc or (image.framing and image.framing.disc))
    if abs(step) < _NEAR_THE_POLE:
        return ProtocolView.DISC if has_disc else None
    if abs(step) < _AWAY_FROM_THE_POLE:
        return None
    if abs(step.real) > _CLEARLY_ONE_WAY * abs(step.imag):
        return ProtocolView.TEMPORAL if step.real > 0 else ProtocolView.NASAL
    if abs(step.imag) > _CLEARLY_ONE_WAY * abs(step.real):
        return ProtocolView.SUPERIOR if step.imag > 0 else ProtocolView.INFERIOR
    return None


def _fault(eye: EyeResult, image: ImageFindings, view: ProtocolView | None) -> str:
    """Return why a photograph must be taken again, or "" if it is good.

    A temporal or disc view is good only if the report will not go on to ask for that view.
    """
    if image.outcome is Outcome.UNREAD:
        return "it cannot be read"
    if image.outcome is Outcome.NEEDS_READER:
        return "it cannot be checked"
    fault = image.refusal or image.retake
    if fault is None and view and eye.laterality and image.framing:
        fault = image.framing.hidden.get(_part_that_matters(view, eye.laterality))
    if fault:
        return _FAULTS.get(fault, fault.label)
    if view is ProtocolView.TEMPORAL and not image.shows_temporal:
        return "it must show the fovea and the retina well beyond it"
    if view is ProtocolView.DISC and Gap.PLUS_NOT_ASSESSED in eye.gaps:
        return "the vessels around the disc are not clear enough"
    return ""


def _part_that_matters(view: ProtocolView, side: Laterality) -> FieldPart:
    """Return the part of the field for whose sake a view is taken."""
    parts = {
        ProtocolView.DISC: FieldPart.MIDDLE,
        ProtocolView.SUPERIOR: FieldPart.TOP,
        ProtocolView.INFERIOR: FieldPart.BOTTOM,
    }
    if side is Laterality.RIGHT:
        parts |= {ProtocolView.TEMPORAL: FieldPart.LEFT, ProtocolView.NASAL: FieldPart.RIGHT}
    else:
        parts |= {ProtocolView.TEMPORAL: FieldPart.RIGHT, ProtocolView.NASAL: FieldPart.LEFT}
    return parts[view]
