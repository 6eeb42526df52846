"""Plus, measured once for an eye: the vessels around the disc on its map, from every view that shows some of them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rop_clinical import EyeMap, PlacedView
from rop_worker.grading.decide.plus import vascular_score
from rop_worker.grading.measure.stored_trace import read_trace
from rop_worker.grading.measure.vessels import QuadrantVessels, Trace, Vessels, measure_quadrants
from rop_worker.mapping.coverage import Coverage
from rop_worker.mapping.vessel_pattern import PIXEL, MappedView


def with_plus(eye: EyeMap, placed: Mapping[MappedView, PlacedView], diameter: float) -> EyeMap:
    """Give the map its vascular score and plus, if enough vessel is in view. `diameter` is the disc's, on the map."""
    traced = [view for view in placed if view.pattern.trace]
    scale = next((view.image.vessel_scale for view in traced if view.image.vessel_scale), None)
    if scale is None:
        return eye
    coverage = Coverage.of(eye, [view.image for view in traced])
    parts = [_part_in(placed[view], read_trace(view.pattern.trace), eye, diameter, coverage) for view in traced]
    vascular = vascular_score(Vessels.of(parts), scale)
    if vascular is None:
        return eye
    return replace(eye, vascular=vascular, plus=scale.grade(vascular))


def _part_in(
    view: PlacedView, trace: Trace, eye: EyeMap, diameter: float, coverage: Coverage
) -> dict[int, QuadrantVessels]:
    """Measure one view's part. Retina that several views show is shared between them, so that it counts once."""
    if not len(trace.places):
        return {}
    places = eye.to_map(view, trace.places)
    # The disc may lie outside this view, so its size here follows from the view's magnification.
    one_pixel = float(np.median(np.abs(eye.to_map(view, trace.places + view.radius * PIXEL) - places)))
    shares = 1 / np.maximum(coverage.views_at(places), 1)
    return measure_quadrants(trace, places / diameter, diameter / one_pixel, shares)
