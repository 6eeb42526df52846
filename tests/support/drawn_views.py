"""Drawn photographs as a faultless grader would return them, for tests of the map that need no model."""

from dataclasses import replace
from functools import cache
from itertools import count

import cv2
import numpy as np

from harness.fake_grader import FakeGrader, picture
from harness.findings import normal, report_of, ridge
from reports import Picture
from rop_clinical import Circle, Laterality, Plus, PlusCutOffs, Stage, VesselScale, Zone, not_assessed
from rop_worker.demo.phantom import Aim, Eye, photograph
from rop_worker.grading.measure.stored_trace import store_trace
from rop_worker.grading.preprocess.view import find_view
from rop_worker.grading.results import GradedImage
from rop_worker.mapping import describe_view

RIGHT = Eye(Laterality.RIGHT, seed=1, stage=Stage.TWO, ridge_distance=13)
LEFT = Eye(Laterality.LEFT, seed=2)
STRANGER = Eye(Laterality.RIGHT, seed=3, stage=Stage.TWO, ridge_distance=7.5)  # In zone I.
EYES = RIGHT, LEFT, STRANGER
SCALE = VesselScale(5.4, 3.3, 18.6, -1.07, PlusCutOffs(3.1, 3.7))  # Near that of real infants.
_photograph = cache(photograph)
_graded = {}
_tokens = count()


def view(eye, aim=Aim.DISC, take=0, **changes):
    """The findings of one view, whose source `views` and `pictures` know. Its own zone is left open."""
    source = f"{eye.side}{eye.seed}-{eye.stage}-{eye.ridge_distance}-{aim}-{take}"
    if source not in _graded:
        _graded[source] = _grade(source, eye, _photograph(eye, aim, take))
    return replace(_graded[source].findings, **changes)


def traced(eye, aim=Aim.DISC, **changes):
    """One view with its vessels traced for the map, and with no plus of its own."""
    source = f"traced-{eye}-{aim}-{changes}"
    if source not in _graded:
        phantom = _photograph(eye, aim, 0)
        graded = _grade(source, eye, phantom)
        unmeasured = {"vascular": None, "plus": not_assessed(Plus), "vessel_scale": SCALE}
        findings = replace(graded.findings, **(unmeasured | changes))
        field = find_view(phantom.rgb)
        trace = store_trace(field, field.crop(phantom.vessel_mask.astype(np.uint8)) > 0, findings)
        _graded[source] = replace(graded, findings=findings, trace=trace)
    return _graded[source].findings


def protocol(eye):
    return [view(eye, aim) for aim in Aim]


@cache
def views(source):
    return describe_view(_graded[source]) if source in _graded else b""


def pictures(source):
    graded = _graded.get(source)
    return graded and Picture(graded.size, graded.preview, graded.masks)


def mapped_report(images, **changes):
    return report_of(images, given={"views": views, **changes.pop("given", {})}, **changes)


def token(eye, aim):
    """A tiny picture that `DrawnGrader` takes for a view of one of `EYES`."""
    rgb = picture(seed=next(_tokens))
    rgb[0, 0] = EYES.index(eye), list(Aim).index(aim), 0
    return rgb


class DrawnGrader(FakeGrader):
    def grade(self, rgb, source, laterality):
        findings = view(EYES[rgb[0, 0, 0]], list(Aim)[rgb[0, 0, 1]])
        return replace(_graded[findings.source], findings=replace(findings, source=source, laterality=laterality))


def _grade(source, eye, phantom):
    disc = phantom.disc and Circle(phantom.disc, float(np.sqrt(phantom.disc_mask.sum() / np.pi)))
    findings = normal(source, eye.side, disc=disc, fovea=phantom.fovea, zone_one=None)
    contours, _ = cv2.findContours(phantom.ridge_mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if contours:
        outlines = tuple(tuple(map(tuple, contour[:, 0].astype(float).tolist())) for contour in contours)
        found = ridge(source, eye.side, eye.stage, disc=disc, fovea=phantom.fovea, zone_one=None, ridge=outlines)
        findings = replace(found, zone=not_assessed(Zone), clock_hours=frozenset())
    masks = np.dstack([phantom.disc_mask, phantom.vessel_mask, phantom.ridge_mask]) * np.uint8(255)
    preview = cv2.imencode(".jpg", phantom.rgb[..., ::-1])[1].tobytes()
    return GradedImage(findings, phantom.rgb.shape[1::-1], preview, cv2.imencode(".png", masks)[1].tobytes())
