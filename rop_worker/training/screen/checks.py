"""Figures of the screen that no manifest has labels for: landmarks, false ridges, and simulated healthy exams."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rop_clinical import Laterality, Priority, assess_exam
from rop_worker.training.screen.descriptions import Variant
from rop_worker.training.screen.judged import Judged, only
from rop_worker.training.screen.model_labels import landmark

_EXAMS = 1000


def share(outcomes: Sequence[bool]) -> dict[str, int]:
    return {"count": int(sum(outcomes)), "of": len(outcomes)}


def ridges(originals: Sequence[Judged]) -> dict[str, Any]:
    return {
        "found": share([item.findings.shows_rop for item in originals if "ridge" in item.seen.row.masks]),
        "false": share([item.findings.shows_rop for item in originals if item.seen.row.labels.rop is False]),
    }


def healthy_exams(judged: Sequence[Judged]) -> dict[str, Any]:
    """Priorities of simulated healthy exams.

    An eye has the protocol's five fundus views: three normal photographs and two cut-outs without the disc, drawn
    at random from one camera and, where the landmark labels tell it, from that side.
    """
    rng = np.random.default_rng(0)
    normal = [item for item in judged if item.seen.row.labels.rop is False]
    cameras = sorted({item.seen.row.camera for item in normal})
    priorities: Counter[str] = Counter()
    for exam in range(_EXAMS):
        images = []
        for side in Laterality:
            for variant, count in ((Variant.ORIGINAL, 3), (Variant.WITHOUT_DISC, 2)):
                pool = [
                    item.findings
                    for item in only(normal, variant)
                    if item.seen.row.camera == cameras[exam % len(cameras)]
                    and _labelled_side(item.seen.row.image) in (side, None)
                ]
                images += [replace(pool[at], laterality=side) for at in rng.permutation(len(pool))[:count]]
        priorities[assess_exam(images).priority] += 1
    return {priority: round(priorities[priority] / _EXAMS, 3) for priority in Priority}


def _labelled_side(image: Path) -> Laterality | None:
    disc, fovea = (landmark(image, name).position for name in ("disc", "fovea"))
    if not disc or not fovea:
        return None
    return Laterality.RIGHT if disc[0] > fovea[0] else Laterality.LEFT


def landmarks(originals: Sequence[Judged]) -> dict[str, Any]:
    discs = [(item.seen.evidence, landmark(item.seen.row.image, "disc")) for item in originals]
    foveas = [(item.seen.evidence, landmark(item.seen.row.image, "fovea").position) for item in originals]
    errors = [
        np.hypot(*np.subtract(seen.fovea, label)) / (2 * seen.disc.radius)
        for seen, label in foveas
        if seen.disc and seen.fovea and label
    ]
    sides = [
        item.seen.evidence.side is side
        for item in originals
        if item.seen.evidence.side and (side := _labelled_side(item.seen.row.image))
    ]
    return {
        "disc_found": share([bool(seen.disc) for seen, label in discs if label.in_view]),
        "false_disc": share([bool(seen.disc) for seen, label in discs if label.in_view is False]),
        "fovea_found": share([bool(seen.fovea) for seen, label in foveas if label]),
        "fovea_median_error_in_disc_diameters": round(float(np.median(errors)), 2),
        "side_right": share(sides),
    }
