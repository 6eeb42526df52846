"""Grading the exams that `rop grade` has found, and building their documents by the service's own rules."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from PIL import Image
from pydicom import Dataset

from dicom_node import MAX_FRAMES, ObjectKind, read_dataset
from reports import OtherExam, Picture, ReportDocument, SourceImage
from rop_clinical.record import Details, Doubt, Examined, Fact, unstored_fact
from rop_worker.config.site import Site
from rop_worker.grading.results import MASKS, GradedImage
from rop_worker.ledger.storage.grades import FrameResult
from rop_worker.ledger.tables import Precedence
from rop_worker.local.exams import LocalExam
from rop_worker.local.typed_patient import TypedPatient
from rop_worker.mapping import matching_exams
from rop_worker.pipeline.grade.frames import ImageFile, grade_files
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.records.exams.grouping import (
    ExamKey,
    is_same_patient,
    precedence_of,
)
from rop_worker.records.exams.wrong_patient import MOST_COMPARED_EXAMS, MOST_COMPARED_VIEWS
from rop_worker.records.patients.identity import Tokens, details_of, differing_details
from rop_worker.records.results.documents import ExamImages, NewRevision, build_document, identity_flags
from rop_worker.records.results.header_fields import stated_in
from rop_worker.records.results.reporting import ExamInRecord


def grade_exams(
    exams: Iterable[LocalExam], pool: GradingPool, typed: TypedPatient | None
) -> Iterator[Iterator[FrameResult]]:
    """Yield the results of each file of each exam in turn. The next exam is graded while one is reported."""

    def files() -> Iterator[ImageFile]:
        for exam in exams:
            room = MAX_FRAMES  # The frames that the exam may still have. A file that is refused counts as one.
            own = exam.own_names(typed)
            for file in exam.files:
                yield ImageFile(file.path, str(file.path), file.side(own), room)
                frames = 1
                if file.header and file.header.kind is ObjectKind.STILL_IMAGE and file.header.frames <= room:
                    frames = file.header.frames
                room -= frames

    return grade_files(pool, files())


class LocalReports:
    """Builds one command's documents. Each exam becomes the history of its infant's later ones."""

    def __init__(
        self, site: Site, model_version: str, scratch: Path, masks: Path | None, typed: TypedPatient | None = None
    ) -> None:
        self._site = site
        self._model_version = model_version
        self._scratch = scratch
        self._masks = masks
        self._typed = typed
        self._sizes: dict[str, tuple[int, int]] = {}
        self._earlier: dict[str, list[tuple[ExamKey, Fact[Examined]]]] = {}  # By patient ID.
        self._reported: dict[str, OtherExam] = {}  # By exam id.
        self._recent: deque[tuple[ExamKey, list[bytes]]] = deque(maxlen=MOST_COMPARED_EXAMS)  # The latest first.

    def document(self, exam: LocalExam, graded: Iterator[Iterator[FrameResult]]) -> ReportDocument:
        """Take this exam's results from `graded`, and build its document."""
        images = self._take_results(exam, graded)
        details = {file.path: details_of(file.header) for file in exam.files if file.header}
        header = _fullest_header(details)
        facts: list[Fact[Any]] = self._facts_of(exam.key)
        typed_id = ""
        if self._typed:
            now = datetime.now(UTC).astimezone(self._site.time_zone)
            header = self._typed.complete(header or Dataset(), now.date())
            facts.append(self._typed.as_fact(now))
            typed_id = self._typed.patient_id
        flags = []
        if exam.key:
            patient_id = exam.key.patient_id or typed_id
            flags = list(identity_flags(patient_id, details.values(), shared_study=exam.shared_study))
        fact = self._examined(exam, header, [images.view_of(source) for source in images.sources])
        placed = ExamInRecord.of(fact.infant_id, facts, fact, self._site.advice)
        from_record = placed.for_report(self._reported.get, shares_study=exam.shared_study)
        revision = NewRevision(
            exam_id=fact.event.exam_id, model_version=self._model_version, historical=fact.event.is_historical
        )
        document = build_document(self._site, revision, images, header=header, record=from_record, flags=flags)
        if exam.key and exam.key.patient_id:
            reported = replace(fact, event=placed.as_reported(document))
            self._earlier.setdefault(exam.key.patient_id, []).append((exam.key, reported))
            self._reported[document.exam_id] = document.as_other_exam()
        return placed.with_duties(document)

    def _take_results(self, exam: LocalExam, graded: Iterator[Iterator[FrameResult]]) -> ExamImages:
        findings = []
        sources = {}
        views = {}
        for file in exam.files:
            for result in next(graded):
                label = file.path.name
                stem = file.stem
                if result.number:
                    label += f", frame {result.number}"
                    stem += f".{result.number}"
                picture = self._keep_picture(result.graded, stem) if result.graded else None
                findings.append(result.findings)
                sources[result.findings.source] = SourceImage(label=label, picture=picture)
                views[result.findings.source] = result.view
        return ExamImages(findings, sources, views.__getitem__)

    def _examined(self, exam: LocalExam, header: Dataset | None, views: list[bytes]) -> Fact[Examined]:
        """Return the exam as the service would enter it, if it arrived now."""
        arrived = datetime.now(UTC).astimezone(self._site.time_zone)
        stated = Details()
        taken = None
        if header is not None:
            stated, taken = stated_in(header, self._site.time_zone)
        precedences = {precedence_of(each, arrived.date()) for each in exam.headers}
        doubts = set()
        if exam.key and exam.key.patient_id and self._matches_another_infant(exam.key, views):
            doubts.add(Doubt.SAME_VESSELS)
        if differing_details(map(details_of, exam.headers)):
            doubts.add(Doubt.MIXED_DETAILS)
        is_historical = precedences == {Precedence.HISTORICAL}
        examined = Examined(
            exam_id=uuid4().hex,
            taken=taken,
            arrived=arrived,
            details=stated,
            is_historical=is_historical,
            is_recent=exam.is_recent and not is_historical,
            doubts=frozenset(doubts),
        )
        return unstored_fact("", examined, arrived, number=len(self._reported))

    def _facts_of(self, key: ExamKey | None) -> list[Fact[Examined]]:
        """Return the facts of this patient's exams that have been reported so far."""
        if key is None:
            return []
        return [fact for other, fact in self._earlier.get(key.patient_id, ()) if is_same_patient(key, other)]

    def _matches_another_infant(self, key: ExamKey, views: list[bytes]) -> bool:
        same_day = [
            seen for other, seen in self._recent if other.visit == key.visit and not is_same_patient(key, other)
        ]
        self._recent.appendleft((key, views[:MOST_COMPARED_VIEWS]))
        return bool(matching_exams(views, dict(enumerate(same_day))))

    def picture(self, key: str) -> Picture:
        """Load a picture that a document names."""
        preview = (self._scratch / f"{key}.jpg").read_bytes()
        masks = (self._scratch / f"{key}.png").read_bytes()
        return Picture(self._sizes[key], preview, masks or None)

    def forget_pictures(self, document: ReportDocument) -> None:
        """Delete a document's pictures, except for those that a later exam's report may show."""
        kept = {source.picture for source, _ in document.key_images().values() if document.subject.id}
        for key in {source.picture for source in document.images.values() if source.picture} - kept:
            del self._sizes[key]
            for suffix in ("jpg", "png"):
                (self._scratch / f"{key}.{suffix}").unlink()

    def _keep_picture(self, graded: GradedImage, stem: str) -> str:
        key = uuid4().hex
        (self._scratch / f"{key}.jpg").write_bytes(graded.preview)
        (self._scratch / f"{key}.png").write_bytes(graded.masks or b"")
        self._sizes[key] = graded.size
        if self._masks:
            _write_masks(graded, self._masks, stem)
        return key


def _fullest_header(details: Mapping[Path, Tokens]) -> Dataset | None:
    """Read the header that is most complete in its name, birth date and sex."""
    if not details:
        return None
    fullest = max(details, key=lambda path: sum(map(bool, details[path].values())))
    return read_dataset(fullest)


def _write_masks(graded: GradedImage, folder: Path, stem: str) -> None:
    """Write each mask white on black, at the source's size. An image that was not graded gets empty masks."""
    layers = Image.open(io.BytesIO(graded.masks)) if graded.masks else Image.new("RGB", (1, 1))
    for name, layer in zip(MASKS, layers.split(), strict=False):
        mask = layer.resize(graded.size, Image.Resampling.BILINEAR).point(lambda value: 255 if value > 127 else 0)
        mask.save(folder / f"{stem}.{name}.png")
