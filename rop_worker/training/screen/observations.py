"""What a model that never saw a photograph measures in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rop_clinical import Refusal
from rop_worker.datasets.pixels import read_mask
from rop_worker.datasets.rows import Row
from rop_worker.evaluation.outlines import dice
from rop_worker.grading.evidence import Evidence, gather_evidence
from rop_worker.grading.heads import Heads
from rop_worker.grading.preprocess.view import View
from rop_worker.grading.quality import colour_fault
from rop_worker.grading.results import MASKS
from rop_worker.grading.segmenter import Segmenter
from rop_worker.grading.structures import Structures, find_structures
from rop_worker.training.screen.descriptions import Descriptions, Variant, variant_view
from rop_worker.training.screen.samples import Sample


@dataclass(frozen=True)
class Observation:
    row: Row
    variant: Variant
    plain_refusal: Refusal | None
    evidence: Evidence
    dice: Mapping[str, float]  # For each mask that was drawn, at the photograph's own size.


def observe(sample: Sample, segmenter: Segmenter, heads: Heads, descriptions: Descriptions) -> Iterator[Observation]:
    for variant in Variant:
        view, description = variant_view(sample, variant), descriptions.of_sample(sample, variant)
        if view and description:
            structures = find_structures(segmenter.segment(view))
            overlaps = _dice(sample.row, view, structures) if variant is Variant.ORIGINAL else {}
            evidence = gather_evidence(view, structures, description, heads)
            yield Observation(sample.row, variant, colour_fault(view), evidence, overlaps)


def _dice(row: Row, view: View, structures: Structures) -> dict[str, float]:
    scores = {}
    for name in MASKS:
        if name in row.masks:
            drawn = read_mask(row.masks[name])
            found = view.paste(getattr(structures, name).astype(np.uint8) * 255, drawn.shape[::-1]) > 127
            scores[name] = dice(drawn, found) or 0.0
    return scores
