"""Everything measured in one view, before any threshold is applied."""

from dataclasses import dataclass

import cv2
import numpy as np

from rop_clinical import Circle, Grade, Laterality, Point, Zone
from rop_worker.grading.backbone import Description
from rop_worker.grading.geometry import Landmarks
from rop_worker.grading.heads import Heads
from rop_worker.grading.opinion import NO_OPINION, Opinion
from rop_worker.grading.preprocess.fingerprint import fingerprint
from rop_worker.grading.preprocess.view import View
from rop_worker.grading.quality import Quality, assess_quality, is_lit, is_warm
from rop_worker.grading.ridge import measure_ridge
from rop_worker.grading.structures import Structures
from rop_worker.grading.vessels import Vessels, measure_vessels


@dataclass(frozen=True)
class Ridge:
    look: list[float]
    zone: Grade[Zone]
    clock_hours: frozenset[int]
    outlines: tuple[tuple[Point, ...], ...]


@dataclass(frozen=True)
class Evidence:
    """Positions are in the source frame."""

    whole_score: float
    patch_score: float
    ridge_strength: float
    adult_score: float
    novelty: float
    quality: Quality
    ridge: Ridge | None
    vessels: Vessels | None
    disc: Circle | None
    fovea: Point | None
    zone_one: Circle | None
    side: Laterality | None
    shows_temporal: bool
    fingerprint: int
    warm: bool = True

    @property
    def witnesses(self) -> list[float]:
        return [self.whole_score, self.patch_score, self.ridge_strength]


def gather_evidence(
    view: View, structures: Structures, description: Description, heads: Heads, detected: Opinion = NO_OPINION
) -> Evidence:
    # A drawn disc is more exact than a boxed one; a detector's fovea has better labels behind it than the head's.
    fovea = detected.fovea or heads.find_fovea(description)
    landmarks = Landmarks.checked(view.field, structures.disc_circle or detected.disc, fovea)
    disc = landmarks.disc
    return Evidence(
        whole_score=heads.whole_score(description),
        patch_score=heads.patch_score(description),
        ridge_strength=structures.ridge_strength,
        adult_score=heads.adult_score(description),
        novelty=heads.novelty(description),
        quality=assess_quality(view),
        warm=is_warm(view),
        ridge=_ridge(view, structures, landmarks),
        vessels=measure_vessels(view, structures.vessels, disc) if disc and landmarks.whole_disc else None,
        disc=_in_source(view, disc),
        fovea=landmarks.fovea and view.to_source(landmarks.fovea),
        zone_one=_in_source(view, landmarks.zone_one),
        side=landmarks.side,
        shows_temporal=is_lit(view, landmarks.temporal_point),
        fingerprint=fingerprint(view),
    )


def _ridge(view: View, structures: Structures, landmarks: Landmarks) -> Ridge | None:
    mask = structures.ridge
    if not mask.any():
        return None
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlines = (cv2.approxPolyDP(contour, 1.0, closed=True)[:, 0] for contour in contours)
    look = measure_ridge(view, mask)
    if look is None:
        return None
    return Ridge(
        look=look,
        zone=landmarks.zone(mask),
        clock_hours=landmarks.clock_hours(mask),
        outlines=tuple(tuple(view.to_source(point) for point in outline) for outline in outlines if len(outline) > 2),
    )


def _in_source(view: View, circle: Circle | None) -> Circle | None:
    return circle and Circle(view.to_source(circle.centre), round(circle.radius * view.scale, 1))
