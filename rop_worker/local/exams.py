"""Grading files on disk, with no ledger and no PACS: what `rop grade` does, by the service's own rules."""

import io
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from PIL import Image
from pydicom import Dataset

from dicom_node import MAX_FRAMES, Header, ObjectKind, read_dataset
from reports import OtherExam, Picture, ReportDocument, SourceImage, is_own_object
from rop_clinical import Laterality
from rop_clinical.record import Details, Doubt, Examined, Fact, believed_time, unstored_fact
from rop_worker.config.site import Site
from rop_worker.files.finding import NO_IMAGE_CLASSES, find_files, header_of_file, in_full
from rop_worker.files.photographs import is_photograph
from rop_worker.files.sides import OwnNames, side_from_name, side_of_folder
from rop_worker.grading.results import MASKS, GradedImage
from rop_worker.ledger.storage.grades import FrameResult
from rop_worker.ledger.tables import Precedence
from rop_worker.local.typed_patient import TypedPatient
from rop_worker.mapping import matching_exams
from rop_worker.pipeline.grade.frames import ImageFile, grade_files
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.records.exams.grouping import (
    ExamKey,
    group_into_exams,
    is_same_patient,
    precedence_of,
    sharing_a_study,
    taken_at,
)
from rop_worker.records.patients.identity import details_of, differing_details
from rop_worker.records.results.documents import ExamImages, NewRevision, build_document, identity_flags
from rop_worker.records.results.header_fields import stated_in
from rop_worker.records.results.reporting import ExamInRecord
from rop_worker.text.errors import UserError

_RECENT = timedelta(days=365)


@dataclass(frozen=True)
class LocalFile:
    path: Path
    header: Header | None  # None unless it is DICOM.
    stem: str  # Unique among the files of one command, so that outputs never overwrite each other.

    def side(self, own: OwnNames) -> Laterality | None:
        """The side that its name or its folder gives, even if that is the current folder."""
        return side_from_name(in_full(self.path), own)


@dataclass
class LocalExam:
    name: str  # For its outputs: the stem of its first file of its own.
    key: ExamKey | None = None  # None unless it has DICOM files.
    files: list[LocalFile] = field(default_factory=list)
    shared_study: bool = False
    is_recent: bool = False  # Its patient has a recent exam among the files, so this one cannot be years old.

    @property
    def headers(self) -> list[Header]:
        """The headers of its DICOM files."""
        return [file.header for file in self.files if file.header]

    def own_names(self, typed: TypedPatient | None) -> OwnNames:
        """What its DICOM files and the person who typed its details call the infant."""
        patient_ids = {header.patient_id for header in self.headers}
        names = {header.patient_name for header in self.headers}
        if typed:
            patient_ids.add(typed.patient_id)
            names.add(typed.details.name or "")
        return OwnNames(tuple(patient_ids), tuple(names))


def find_exams(paths: Sequence[Path], *, each: bool, passed_over: Callable[[Path], None]) -> list[LocalExam]:
    """Group DICOM files by study, patient and visit, and the rest by folder, or together if named one by one."""
    files, stems = [], set[str]()
    for path in find_files(paths, passed_over):
        header = header_of_file(path)
        if header is None or _may_show_an_eye(path, header):
            files.append(LocalFile(path, header, _unused(path.stem, stems)))
        else:
            passed_over(path)
    if not files:
        raise UserError("none of these files is an image to grade")
    if each:
        return [LocalExam(file.stem, files=[file]) for file in files]

    keys = group_into_exams({file.path: file.header for file in files if file.header})
    owners = _owners([file.path for file in files], keys, set(paths))
    exams: dict[Hashable, LocalExam] = {}
    for file in sorted(files, key=lambda file: len(owners[file.path]) > 1):
        for owner in owners[file.path]:
            key = owner if isinstance(owner, ExamKey) else None
            exams.setdefault(owner, LocalExam(file.stem, key)).files.append(file)
    for key in sharing_a_study(set(keys.values())):
        exams[key].shared_study = True
    return _oldest_first(list(exams.values()))


def grade_exams(
    exams: Iterable[LocalExam], pool: GradingPool, typed: TypedPatient | None
) -> Iterator[Iterator[FrameResult]]:
    """The results of each file of each exam in turn. The next exam is being graded while one is reported."""

    def files() -> Iterator[ImageFile]:
        for exam in exams:
            room = MAX_FRAMES
            own = exam.own_names(typed)
            for file in exam.files:
                yield ImageFile(file.path, str(file.path), file.side(own), room)
                frames = file.header.frames if file.header and file.header.kind is ObjectKind.STILL_IMAGE else 1
                room -= frames if frames <= room else 1

    return grade_files(pool, files())


class LocalReports:
    """Builds one command's documents. Each exam becomes the history of its infant's later ones."""

    def __init__(
        self, site: Site, model_version: str, scratch: Path, masks: Path | None, typed: TypedPatient | None = None
    ) -> None:
        self._site, self._model_version, self._scratch, self._masks = site, model_version, scratch, masks
        self._typed = typed
        self._sizes: dict[str, tuple[int, int]] = {}
        self._earlier: dict[str, list[tuple[ExamKey, Fact[Examined]]]] = {}  # By patient ID.
        self._reported: dict[str, OtherExam] = {}  # By exam id.
        self._recent: deque[tuple[ExamKey, list[bytes]]] = deque(maxlen=6)  # The latest first.

    def document(self, exam: LocalExam, graded: Iterator[Iterator[FrameResult]]) -> ReportDocument:
        """Take this exam's results from `graded`, and build its document."""
        findings, images, views = [], {}, {}
        for file in exam.files:
            for result in next(graded):
                findings.append(result.findings)
                views[result.findings.source] = result.view
                label = file.path.name + (f", frame {result.number}" if result.number else "")
                stem = file.stem + (f".{result.number}" if result.number else "")
                picture = self._keep_picture(result.graded, stem) if result.graded else None
                images[result.findings.source] = SourceImage(label=label, picture=picture)
        headers = {file.path: file.header for file in exam.files if file.header}
        details = {path: details_of(header) for path, header in headers.items()}
        fullest = max(details, key=lambda path: sum(map(bool, details[path].values())), default=None)
        header = read_dataset(fullest) if fullest else None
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
        fact = self._examined(exam, header, list(views.values()))
        placed = ExamInRecord.of(fact.infant_id, facts, fact, self._site.advice)
        from_record = placed.for_report(self._reported.get, shares_study=exam.shared_study)
        revision = NewRevision(
            exam_id=fact.event.exam_id, model_version=self._model_version, historical=fact.event.is_historical
        )
        exam_images = ExamImages(findings, images, views.__getitem__)
        document = build_document(self._site, revision, exam_images, header=header, record=from_record, flags=flags)
        if exam.key and exam.key.patient_id:
            reported = replace(fact, event=placed.as_reported(document))
            self._earlier.setdefault(exam.key.patient_id, []).append((exam.key, reported))
            self._reported[document.exam_id] = document.as_other_exam()
        return placed.with_duties(document)

    def _examined(self, exam: LocalExam, header: Dataset | None, views: list[bytes]) -> Fact[Examined]:
        """The exam as the service would enter it, if it arrived now."""
        arrived = datetime.now(UTC).astimezone(self._site.time_zone)
        stated, taken = (Details(), None) if header is None else stated_in(header, self._site.time_zone)
        precedences = {precedence_of(file.header, arrived.date()) for file in exam.files if file.header}
        has_match = exam.key and exam.key.patient_id and self._matches_another_infant(exam.key, views)
        is_mixed = differing_details(details_of(file.header) for file in exam.files if file.header)
        doubts = {Doubt.SAME_VESSELS: has_match, Doubt.MIXED_DETAILS: is_mixed}
        is_historical = precedences == {Precedence.HISTORICAL}
        examined = Examined(
            exam_id=uuid4().hex,
            taken=taken,
            arrived=arrived,
            details=stated,
            is_historical=is_historical,
            is_recent=exam.is_recent and not is_historical,
            doubts=frozenset(doubt for doubt, holds in doubts.items() if holds),
        )
        return unstored_fact("", examined, arrived, number=len(self._reported))

    def _facts_of(self, key: ExamKey | None) -> list[Fact[Examined]]:
        """The exams of this patient that have been reported so far."""
        if key is None:
            return []
        return [fact for other, fact in self._earlier.get(key.patient_id, ()) if is_same_patient(key, other)]

    def _matches_another_infant(self, key: ExamKey, views: list[bytes]) -> bool:
        same_day = [
            seen for other, seen in self._recent if other.visit == key.visit and not is_same_patient(key, other)
        ]
        self._recent.appendleft((key, views[:12]))
        return bool(matching_exams(views, dict(enumerate(same_day))))

    def picture(self, key: str) -> Picture:
        """Load a picture that a document names."""
        preview, masks = ((self._scratch / f"{key}.{suffix}").read_bytes() for suffix in ("jpg", "png"))
        return Picture(self._sizes[key], preview, masks or None)

    def forget_pictures(self, document: ReportDocument) -> None:
        """Free the room of a document's pictures, but for those that a later exam may show."""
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


def _owners(paths: Sequence[Path], keys: Mapping[Path, ExamKey], named: set[Path]) -> dict[Path, list[Hashable]]:
    """Each file's exams: a key or a folder. A file that cannot be graded counts against each exam that it may be of."""

    def place_of(path: Path) -> Path | None:
        return None if path in named else path.parents[side_of_folder(path.parent) is not None]

    owners: dict[Path, list[Hashable]] = {}
    beside: defaultdict[Path | None, dict[Hashable, None]] = defaultdict(dict)
    below: defaultdict[Path, dict[Hashable, None]] = defaultdict(dict)

    def assign(path: Path, owner: Hashable) -> None:
        owners[path] = [owner]
        for found in (beside[place_of(path)], *(below[folder] for folder in path.parents)):
            found[owner] = None

    for path, key in keys.items():
        assign(path, key)
    for path in paths:
        if path not in keys and _is_photograph(path):
            neighbours = list(beside[place_of(path)])
            assign(path, neighbours[0] if len(neighbours) == 1 else place_of(path))
    for path in paths:
        if path not in owners:
            nearest = next((below[folder] for folder in path.parents if below[folder]), {})
            owners[path] = list(beside[place_of(path)]) or (list(nearest) if len(nearest) == 1 else [place_of(path)])
    return owners


def _oldest_first(exams: list[LocalExam]) -> list[LocalExam]:
    """Each patient's exams in their believed order, in the places that they hold among the rest."""
    places: dict[str, list[int]] = {}
    now = datetime.now().astimezone()
    for place, exam in enumerate(exams):
        if exam.key and exam.key.patient_id:
            places.setdefault(exam.key.patient_id, []).append(place)
    ordered = list(exams)
    for held in places.values():
        own = [exams[place] for place in held]
        is_recent = any(now.date() - _believed_time(exam, now).date() < _RECENT for exam in own)
        for exam in own:
            exam.is_recent = is_recent
        own.sort(key=lambda exam: _believed_time(exam, now))
        for place, exam in zip(held, own, strict=True):
            ordered[place] = exam
    return ordered


def _believed_time(exam: LocalExam, now: datetime) -> datetime:
    headers = exam.headers
    taken = taken_at(headers[0])
    examined = Examined(exam_id="", taken=taken and taken.replace(tzinfo=None), arrived=now, is_recent=exam.is_recent)
    return believed_time(examined, next((header.birth_date for header in headers if header.birth_date), None))


def _is_photograph(path: Path) -> bool:
    try:
        return is_photograph(path)
    except OSError:
        return False


def _may_show_an_eye(path: Path, header: Header) -> bool:
    """Raw Data and private classes may wrap photographs, so they stay, to be listed as not graded."""
    if header.kind is ObjectKind.NOT_AN_IMAGE:
        return header.sop_class_uid not in NO_IMAGE_CLASSES
    return not is_own_object(read_dataset(path))


def _unused(stem: str, used: set[str]) -> str:
    name, number = stem, 1
    while name.casefold() in used:
        number += 1
        name = f"{stem}-{number}"
    used.add(name.casefold())
    return name


def _write_masks(graded: GradedImage, folder: Path, stem: str) -> None:
    """White on black, at the source's size. An image that was not graded gets empty masks."""
    layers = Image.open(io.BytesIO(graded.masks)) if graded.masks else Image.new("RGB", (1, 1))
    for name, layer in zip(MASKS, layers.split(), strict=False):
        mask = layer.resize(graded.size, Image.Resampling.BILINEAR).point(lambda value: 255 * (value > 127))
        mask.save(folder / f"{stem}.{name}.png")
