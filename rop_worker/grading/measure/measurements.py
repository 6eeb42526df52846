"""Everything measured in one view, before any threshold is applied."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from rop_clinical import Circle, ImageFindings, Point
from rop_worker.grading.measure.framing import measure_framing
from rop_worker.grading.measure.geometry import Landmarks
from rop_worker.grading.measure.quality import Quality, assess_quality, shows_temporal_periphery
from rop_worker.grading.measure.structures import NetworkOutput
from rop_worker.grading.measure.vessels import Vessels, measure_vessels
from rop_worker.grading.measure.visibility import map_visibility, to_pixels, without_holes
from rop_worker.grading.preprocess.fingerprint import fingerprint
from rop_worker.grading.preprocess.view import Array, View


@dataclass(frozen=True)
class Measurements:
    logits: Mapping[str, float]
    quality: Quality
    vessels: Vessels | None
    located: ImageFindings  # With no grades yet: the landmarks, and any ridge with its zone and clock hours.


def measure(view: View, prediction: NetworkOutput) -> Measurements:
    """Positions are in the source frame."""
    structures = prediction.structures
    landmarks = Landmarks.checked(view.field, structures.disc_circle, structures.fovea)
    disc, ridge = landmarks.disc, structures.ridge
    visibility = map_visibility(view, structures.disc)
    quality = assess_quality(visibility, landmarks, ridge)
    located = ImageFindings(
        "",
        None,
        quality=round(quality.usable, 2),
        unseen=_outlines(view, to_pixels(without_holes(visibility.unseen)), tolerance=3.0),
        disc=_in_source(view, disc),
        fovea=landmarks.fovea and view.to_source(landmarks.fovea),
        zone_one=_in_source(view, landmarks.zone_one),
        implied_laterality=landmarks.side,
        shows_temporal=shows_temporal_periphery(visibility, landmarks),
        framing=measure_framing(visibility, landmarks),
        fingerprint=fingerprint(view),
    )
    if ridge.any():
        hours = landmarks.clock_hours(ridge)
        located = replace(located, ridge=_outlines(view, ridge), zone=landmarks.zone(ridge), clock_hours=hours)
    vessels = measure_vessels(view, structures.vessels, disc, located.unseen) if disc and landmarks.whole_disc else None
    return Measurements(prediction.logits, quality, vessels, located)


def _outlines(view: View, mask: Array, tolerance: float = 1.0) -> tuple[tuple[Point, ...], ...]:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlines = (cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0] for contour in contours)
    return tuple(tuple(view.to_source(point) for point in outline) for outline in outlines if len(outline) > 2)


def _in_source(view: View, circle: Circle | None) -> Circle | None:
    return circle and Circle(view.to_source(circle.centre), round(circle.radius * view.scale, 1))
