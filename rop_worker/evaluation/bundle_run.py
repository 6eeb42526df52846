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
        photographs = [
            one for one in fingerprint_rows(rows, advance, reshaped_fingerprint) if isinstance(one, IdentifiedRow)
        ]
    for photograph in photographs:
        for name in photograph.row.masks:
            _check_mask(photograph.row, name, photograph.size)
    return photographs


def refuse_training_images(card: Card, photographs: Sequence[IdentifiedRow]) -> None:
    """Raise UserError if the model was trained on any of these, even as a resized or turned copy."""
    digests = set(card.data.get("sha256", ()))
    known = [int(text, 16) for text in card.data.get("fingerprints", ()) if text]
    marks = [(one.row.line, mark) for one in photographs for mark in one.fingerprints]
    copies = match_in_any_orientation([mark for _, mark in marks], known)
    alike = {line for (line, _), found in zip(marks, copies, strict=True) if found}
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
    exams = [[rows[at].line for at in exam] for exam in _exams(rows) if len(exam) > 1]
    to_join = {line for exam in exams for line in exam}
    with (
        GradingPool.from_settings(settings) as pool,
        track("Grading", len(rows)) as advance,
        tempfile.TemporaryDirectory() as scratch,
        closing(Lookahead(pool, requests.values())) as lookahead,
    ):
        for place, request in requests.items():
            row, reply = rows[place], lookahead.reply_to(request)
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
    """The rows' predictions, with each exam's priority if the manifest says which eyes they show."""
    predictions = [Prediction.of(row, graded[row.line].findings, graded[row.line].dice) for row in rows]
    for exam in _exams(rows):
        images = [graded[rows[at].line] for at in exam]
        priority = assess_exam([image.findings for image in images], min_views, images[0].joined).priority
        for at in exam:
            predictions[at] = replace(predictions[at], exam_priority=priority)
    return predictions


def _requests(rows: Sequence[ManifestRow]) -> Iterator[tuple[int, Request]]:
    """Each row's place and request, with the frames of one file together. A file that cannot be read has none."""
    for places in by_file(rows):
        with suppress(OSError):
            is_dicom = not is_photograph(rows[places[0]].image)
            for place in places:
                row = rows[place]
                yield place, Request(row.image, is_dicom, row.frame - 1, row.eye, has_more=place != places[-1])


def _exams(rows: Sequence[ManifestRow]) -> list[list[int]]:
    return units_of(rows, Level.PATIENT) if any(row.eye for row in rows) else []


def _check_mask(row: ManifestRow, name: str, size: tuple[int, int]) -> None:
    """It may be of any size, but must have its photograph's shape."""
    mask = read_mask(row.masks[name])
    if abs(mask.shape[1] / mask.shape[0] * size[1] / size[0] - 1) > 0.02:
        raise UserError(f"manifest line {row.line}, column {name}: the mask is not of its photograph's shape")


def _scored(row: ManifestRow, findings: ImageFindings, masks: bytes | None) -> Graded:
    scores = {}
    if row.masks:
        layers = Image.open(io.BytesIO(masks)) if masks else Image.new("RGB", (1, 1))
        for name, layer in zip(MASKS, layers.split(), strict=False):
            if name in row.masks:
                drawn = read_mask(row.masks[name])
                predicted = np.asarray(layer.resize((drawn.shape[1], drawn.shape[0]), Image.Resampling.BILINEAR)) > 127
                scores[name] = dice(drawn, predicted)
    return Graded(findings, {name: score for name, score in scores.items() if score is not None})
