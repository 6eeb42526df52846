"""Grading a labelled set with a bundle."""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from rop_clinical import ImageFindings, JoinedViews, Refusal, assess_exam
from rop_worker.config.settings import Settings
from rop_worker.datasets.groups import pick
from rop_worker.datasets.pixels import by_file, read_mask
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.similarity.duplicates import Advance, IdentifiedRow, fingerprint_rows
from rop_worker.datasets.similarity.identity import match_in_any_orientation, reshaped_fingerprint
from rop_worker.evaluation.matching import line_list
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.outlines import dice
from rop_worker.evaluation.units import Level, units_of
from rop_worker.files.photographs import is_photograph
from rop_worker.grading.bundle.card import Card
from rop_worker.grading.results import MASKS
from rop_worker.mapping import join_views
from rop_worker.pipeline.grade.lookahead import Lookahead
from rop_worker.pipeline.grade.messages import Request
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.text.errors import UserError

Track = Callable[[str, int], AbstractContextManager[Advance]]  # Shows the progress of a step with so many rows.


@dataclass(frozen=True)
class Graded:
    """One photograph's findings, and its Dice against each drawn mask."""

    findings: ImageFindings
    dice: dict[str, float]
    joined: JoinedViews = field(default_factory=JoinedViews)  # Of its exam.


def identify_rows(rows: Sequence[ManifestRow], track: Track) -> list[IdentifiedRow]:
    """Fingerprint the rows that can be decoded, and check their masks."""
    with track("Checking", len(rows)) as advance:
        found = fingerprint_rows(rows, advance, reshaped_fingerprint)
    photographs = [one for one in found if isinstance(one, IdentifiedRow)]
    for photograph in photographs:
        for name in photograph.row.masks:
            _check_mask(photograph.row, name, photograph.size)
    return photographs


def refuse_training_images(card: Card, photographs: Sequence[IdentifiedRow]) -> None:
    """Raise UserError if the model was trained on any of these, even as a resized or turned copy."""
    digests = set(card.data.get("sha256", ()))
    known = [int(text, 16) for text in card.data.get("fingerprints", ()) if text]
    lines = []
    fingerprints = []
    for photograph in photographs:
        for fingerprint in photograph.fingerprints:
            lines.append(photograph.row.line)
            fingerprints.append(fingerprint)
    copies = match_in_any_orientation(fingerprints, known)
    alike = {line for line, found in zip(lines, copies, strict=True) if found}
    seen = [one.row.line for one in photographs if one.row.line in alike or one.digest in digests]
    if seen:
        raise UserError(
            f"model {card.version} was trained on {len(seen)} of these photographs, or on copies of them "
            f"(manifest {line_list(seen)}), so its figures would mean nothing; remove those infants from the test set"
        )


def grade_rows(settings: Settings, rows: Sequence[ManifestRow], track: Track) -> dict[int, Graded]:
    """Grade every row with the settings' bundle. The results are keyed by manifest line."""
    graded = {row.line: Graded(ImageFindings(f"line {row.line}", row.eye, Refusal.UNDECODABLE), {}) for row in rows}
    requests = dict(_requests(rows))
    exams = []  # The lines of each exam that has views to join.
    for exam in _exams(rows):
        if len(exam) > 1:
            exams.append([row.line for row in pick(rows, exam)])
    to_join = set().union(*exams)
    with (
        GradingPool.from_settings(settings) as pool,
        track("Grading", len(rows)) as advance,
        tempfile.TemporaryDirectory() as scratch,
        closing(Lookahead(pool, requests.values())) as lookahead,
    ):
        for index, request in requests.items():
            row = rows[index]
            reply = lookahead.reply_to(request)
            source = f"line {row.line}"
            if reply.graded:
                graded[row.line] = _scored(row, replace(reply.graded.findings, source=source), reply.graded.masks)
            elif reply.refusal is Refusal.FAILED and not reply.fault:
                raise UserError(f"manifest line {row.line}: the grading process crashes or hangs on this photograph")
            if reply.graded and row.line in to_join:
                Path(scratch, source).write_bytes(reply.view)
            advance(1)
        for exam in exams:
            joined = join_views((graded[line].findings for line in exam), lambda name: Path(scratch, name).read_bytes())
            graded |= {line: replace(graded[line], joined=joined) for line in exam}
    return graded


def predictions_of(rows: Sequence[ManifestRow], graded: dict[int, Graded], min_views: int) -> list[Prediction]:
    """Return the rows' predictions, with each exam's priority if the manifest says which eyes they show."""
    predictions = [Prediction.of(row, graded[row.line].findings, graded[row.line].dice) for row in rows]
    for exam in _exams(rows):
        images = [graded[rows[index].line] for index in exam]
        priority = assess_exam([image.findings for image in images], min_views, images[0].joined).priority
        for index in exam:
            predictions[index] = replace(predictions[index], exam_priority=priority)
    return predictions


def _requests(rows: Sequence[ManifestRow]) -> Iterator[tuple[int, Request]]:
    """Yield each row's index and request, with the frames of one file together. An unreadable file has none."""
    for indices in by_file(rows):
        with suppress(OSError):
            is_dicom = not is_photograph(rows[indices[0]].image)
            for index in indices:
                row = rows[index]
                yield index, Request(row.image, is_dicom, row.frame - 1, row.eye, has_more=index != indices[-1])


def _exams(rows: Sequence[ManifestRow]) -> list[list[int]]:
    """Group the rows by exam. Without sides, the service's rules for an exam cannot be applied, so there are none."""
    if not any(row.eye for row in rows):
        return []
    return units_of(rows, Level.PATIENT)


def _check_mask(row: ManifestRow, name: str, size: tuple[int, int]) -> None:
    """Raise UserError unless the mask has its photograph's aspect ratio. It may be of any size."""
    width, height = size
    mask_height, mask_width = read_mask(row.masks[name]).shape
    if abs(mask_width / mask_height * height / width - 1) > 0.02:
        raise UserError(f"manifest line {row.line}, column {name}: the mask is not of its photograph's shape")


def _scored(row: ManifestRow, findings: ImageFindings, masks: bytes | None) -> Graded:
    """Compare the model's masks, which are the channels of one PNG, with those that were drawn."""
    scores = {}
    if row.masks:
        layers = Image.open(io.BytesIO(masks)) if masks else Image.new("RGB", (1, 1))
        for name, layer in zip(MASKS, layers.split(), strict=False):
            if name in row.masks:
                drawn = read_mask(row.masks[name])
                height, width = drawn.shape
                predicted = np.asarray(layer.resize((width, height), Image.Resampling.BILINEAR)) > 127
                scores[name] = dice(drawn, predicted)
    return Graded(findings, {name: score for name, score in scores.items() if score is not None})
