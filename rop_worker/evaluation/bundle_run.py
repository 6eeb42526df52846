"""Grading a labelled set with a bundle."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from rop_clinical import ImageFindings, Laterality, Refusal, assess_exam
from rop_worker.datasets.identity import Identity, identify, match_fingerprints
from rop_worker.datasets.pixels import read_mask, read_row
from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.evaluation.intervals import Array
from rop_worker.evaluation.matching import line_list
from rop_worker.evaluation.outlines import dice
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.units import Level, units_of
from rop_worker.grading.card import Card
from rop_worker.grading.results import MASKS, GradedImage
from rop_worker.settings import Settings

Track = Callable[[Sequence[Row], str], Iterable[Row]]  # Shows progress.


class RowGrader(Protocol):
    def grade(self, rgb: Array, source: str, laterality: Laterality | None) -> GradedImage: ...


@dataclass(frozen=True)
class Graded:
    findings: ImageFindings
    dice: dict[str, float]


def load_grader(folder: Path | None, settings: Settings) -> RowGrader:
    from rop_worker.grading.grader import Grader  # Slow to load, and a CSV of predictions does not need it.

    return Grader(folder, operating_point=settings.operating_point, device=settings.device)


def identify_rows(rows: Sequence[Row], track: Track) -> dict[int, Identity]:
    """By line. A photograph that cannot be decoded has no identity; it will be counted as ungradable."""
    identities = {}
    for row in track(rows, "Checking"):
        if (rgb := _pixels(row)) is not None:
            identities[row.line] = identify(row, rgb)
            for name in row.masks:
                _drawn(row, name, rgb)
    return identities


def refuse_training_images(card: Card, identities: dict[int, Identity]) -> None:
    """Even resized, saved again or wrapped in DICOM."""
    digests = set(card.data.get("sha256", ()))
    known = [int(text, 16) for text in card.data.get("fingerprints", ()) if text]
    copies = match_fingerprints([fingerprint for _, fingerprint in identities.values()], known)
    seen = [
        line
        for (line, (digest, _)), found in zip(identities.items(), copies, strict=True)
        if found or digest in digests
    ]
    if seen:
        raise UserError(
            f"model {card.version} was trained on {len(seen)} of these photographs, or on copies of them "
            f"(manifest {line_list(seen)}), so its figures would mean nothing; remove those infants from the test set"
        )


def grade_rows(grader: RowGrader, rows: Sequence[Row], track: Track) -> dict[int, Graded]:
    """By line."""
    return {row.line: _grade(grader, row) for row in track(rows, "Grading")}


def predictions_of(rows: Sequence[Row], graded: dict[int, Graded], min_views: int) -> list[Prediction]:
    """With each exam's priority, unless the manifest never says which eye: then no exam could be routine."""
    predictions = [Prediction.of(row, graded[row.line].findings, graded[row.line].dice) for row in rows]
    for exam in units_of(rows, Level.PATIENT) if any(row.eye for row in rows) else ():
        priority = assess_exam([graded[rows[at].line].findings for at in exam], min_views).priority
        for at in exam:
            predictions[at] = replace(predictions[at], exam_priority=priority)
    return predictions


def _pixels(row: Row) -> Array | None:
    try:
        return read_row(row)
    except UserError:
        return None


def _drawn(row: Row, name: str, rgb: Array) -> Array:
    """A mask of any size, but of its photograph's shape."""
    mask = read_mask(row.masks[name])
    if abs(mask.shape[1] / mask.shape[0] * rgb.shape[0] / rgb.shape[1] - 1) > 0.02:
        raise UserError(f"manifest line {row.line}, column {name}: the mask is not of its photograph's shape")
    return mask


def _grade(grader: RowGrader, row: Row) -> Graded:
    source = f"line {row.line}"
    if (rgb := _pixels(row)) is None:
        return Graded(ImageFindings(source, row.eye, Refusal.UNDECODABLE), {})
    graded = grader.grade(rgb, source, row.eye)
    scores = {}
    if row.masks:
        layers = Image.open(io.BytesIO(graded.masks)) if graded.masks else Image.new("RGB", (1, 1))
        for name, layer in zip(MASKS, layers.split(), strict=False):
            if name in row.masks:
                drawn = _drawn(row, name, rgb)
                predicted = np.asarray(layer.resize((drawn.shape[1], drawn.shape[0]), Image.Resampling.BILINEAR)) > 127
                scores[name] = dice(drawn, predicted)
    findings = replace(graded.findings, ridge=())  # Outlines are most of its size, and no figure reads them.
    return Graded(findings, {name: score for name, score in scores.items() if score is not None})
