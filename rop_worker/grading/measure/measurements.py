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
    """All that `decide` needs to know of one view."""

    logits: Mapping[str, float]
    quality: Quality
    vessels: Vessels | None
    located: ImageFindings  # With no grades yet: the landmarks, and any ridge with its zone and clock hours.


def measure(view: View, prediction: NetworkOutput) -> Measurements:
    """Measure a view and what the network drew on it. The positions in the result are in the source frame."""
    structures = prediction.structures
    landmarks = Landmarks.checked(view.field, structures.disc_circle, structures.fovea)
    disc = landmarks.disc
    ridge = structures.ridge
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
    vessels = None
    if disc and landmarks.has_whole_disc:
        vessels = measure_vessels(view, structures.vessels, disc, located.unseen)
    return Measurements(prediction.logits, quality, vessels, located)


def _outlines(view: View, mask: Array, tolerance: float = 1.0) -> tuple[tuple[Point, ...], ...]:
    """Return a polygon in the source frame around each piece of a mask, true to within `tolerance` pixels."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlines = []
    for contour in contours:
        corners = cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0]
        if len(corners) > 2:
            outlines.append(tuple(view.to_source(corner) for corner in corners))
    return tuple(outlines)


def _in_source(view: View, circle: Circle | None) -> Circle | None:
    if circle is None:
        return None
    return Circle(view.to_source(circle.centre), round(circle.radius * view.scale, 1))
