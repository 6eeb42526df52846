"""Grading files on disk, with no ledger and no PACS: what `rop grade` does."""

import io
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

from PIL import Image
from pydicom.uid import MediaStorageDirectoryStorage

from dicom_node import Header, Kind, OverLimitError, UnreadableError, read_dataset, read_header
from dicom_node.conformance import DOCUMENT_CLASSES
from reports import OtherExam, Picture, Report, SourceImage, is_own_object, wording
from rop_clinical import Visit, assess_exam
from rop_worker import __version__
from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.grading.results import MASKS, GradedImage
from rop_worker.photographs import PHOTOGRAPH_SUFFIXES, find_files, side_from_name, side_of_folder
from rop_worker.pipeline.grade.frames import File, Frame, grade_files
from rop_worker.pipeline.grade.supervisor import Supervisor
from rop_worker.records.grouping import is_same_visit, taken_at
from rop_worker.records.infants import Sighting


@dataclass(frozen=True)
class LocalFile:
    path: Path
    header: Header | None  # None for a photograph, or a file that cannot be read.
    stem: str  # Unique among the files of one command, so that outputs never overwrite each other.


def group_into_exams(paths: Sequence[Path], *, each: bool) -> list[list[LocalFile]]:
    """DICOM files go by study, patient and visit. Other files go by folder, or together if named one by one."""
    exams: dict[Hashable, list[LocalFile]] = {}
    strays: list[tuple[Hashable, LocalFile]] = []
    by_place: dict[Hashable, set[Hashable]] = {}
    stems: set[str] = set()
    named = set(paths)
    headers = {
        path: header for path in find_files(paths) if not (header := _header(path)) or _may_show_an_eye(path, header)
    }
    visits = _visits(filter(None, headers.values()))
    for path, header in headers.items():
        file = LocalFile(path, header, _unused(path.stem, stems))
        folder = path.parent.parent if side_of_folder(path.parent) else path.parent
        place: Hashable = None if path in named else folder
        if each:
            exams[path] = [file]
        elif header or path.suffix.lower() in PHOTOGRAPH_SUFFIXES:
            key = (_identity(header), visits[_identity(header), taken_at(header)]) if header else place
            exams.setdefault(key, []).append(file)
            by_place.setdefault(place, set()).add(key)
        else:
            strays.append((place, file))
    for place, file in strays:  # An unreadable file belongs to the exam beside it, if there is just one.
        beside = by_place.get(place, set())
        exams.setdefault(next(iter(beside)) if len(beside) == 1 else place, []).append(file)
    if not exams:
        raise UserError("none of these files is an image to grade")
    return list(exams.values()) if each else _oldest_first(list(exams.values()))


def grade_exams(exams: Iterable[Sequence[LocalFile]], supervisor: Supervisor) -> Iterator[Iterator[Frame]]:
    """The frames of each file of each exam in turn. The next exam is being graded while one is reported."""
    paths = (file.path for files in exams for file in files)
    return grade_files(supervisor, (File(path, str(path), side_from_name(path)) for path in paths))


def report_exam(
    files: Iterable[LocalFile],
    graded: Iterator[Iterator[Frame]],
    model_version: str,
    settings: Settings,
    *,
    scratch: Path,
    masks: Path | None,
) -> Report:
    """Takes these files' frames from `graded`. Pictures wait in `scratch` until the report is drawn."""
    findings, images, speaker = [], {}, None
    for file in files:
        if file.header and (file.header.frames or speaker is None):  # An image's header is the fuller one.
            speaker = file.path
        for frame in next(graded):
            stem = file.stem if frame.number is None else f"{file.stem}.{frame.number}"
            load = None
            if frame.graded:
                (scratch / f"{stem}.jpg").write_bytes(frame.graded.preview)
                (scratch / f"{stem}.png").write_bytes(frame.graded.masks or b"")
                load = partial(_load_picture, scratch, stem, frame.graded.size)
                if masks:
                    _write_masks(frame.graded, masks, stem)
            findings.append(frame.findings)
            label = file.path.name if frame.number is None else f"{file.path.name}, frame {frame.number}"
            images[frame.findings.source] = SourceImage(load_picture=load, label=label)
    return Report(
        id=uuid4().hex,
        revision=1,
        created=datetime.now().astimezone(),
        software_version=__version__,
        model_version=model_version,
        exam=assess_exam(findings, settings.min_views),
        header=read_dataset(speaker) if speaker else None,
        images=images,
    )


class ExamsSoFar:
    """The exams that one command has graded, as the history of those that follow."""

    def __init__(self) -> None:
        self._by_infant: dict[Hashable, list[tuple[Sighting, OtherExam]]] = {}

    def add(self, report: Report) -> Report:
        """The report with its history."""
        ours = Sighting.of(report.header)
        if ours is None:
            return report
        known = self._by_infant.setdefault(ours.infant, [])
        history = tuple(replace(exam, doubt=ours.doubt(theirs)) for theirs, exam in known)
        keys = {eye.laterality: wording.key_image(eye) for eye in report.exam.eyes if eye.laterality}
        pictures = {side: (_in_memory(report.image(image)), image) for side, image in keys.items()}
        known.append((ours, OtherExam(Visit.of(report.exam, ours.when, report.model_version), pictures)))
        return replace(report, history=history)


def _in_memory(source: SourceImage) -> SourceImage:
    picture = source.load_picture() if source.load_picture else None
    return SourceImage(load_picture=lambda: picture)


def _oldest_first(exams: list[list[LocalFile]]) -> list[list[LocalFile]]:
    """Each patient's exams, in the places that they hold among the rest."""
    by_patient: dict[Hashable, list[tuple[datetime, int]]] = {}
    for place, files in enumerate(exams):
        header = files[0].header
        if header and header.patient_id and (taken := taken_at(header)):
            by_patient.setdefault((header.patient_id, header.issuer), []).append((taken, place))
    ordered = list(exams)
    for visits in by_patient.values():
        for (_, place), (_, source) in zip(visits, sorted(visits), strict=True):
            ordered[place] = exams[source]
    return ordered


def _header(path: Path) -> Header | None:
    try:
        return None if path.suffix.lower() in PHOTOGRAPH_SUFFIXES else read_header(path)
    except (UnreadableError, OverLimitError, OSError):
        return None


def _may_show_an_eye(path: Path, header: Header) -> bool:
    """Raw Data and private classes may wrap photographs, so they stay, to be listed as not graded."""
    if header.kind is Kind.NOT_AN_IMAGE:
        return header.sop_class_uid not in (*DOCUMENT_CLASSES, MediaStorageDirectoryStorage)
    return not is_own_object(read_dataset(path))


def _identity(header: Header) -> Hashable:
    return header.study_uid, header.patient_id, header.issuer


def _visits(headers: Iterable[Header]) -> dict[tuple[Hashable, datetime | None], datetime | None]:
    """For each identity and time, when that visit began: as the service finds if images arrive in the order taken."""
    times: dict[Hashable, set[datetime | None]] = {}
    for header in headers:
        times.setdefault(_identity(header), set()).add(taken_at(header))
    visits: dict[tuple[Hashable, datetime | None], datetime | None] = {}
    for identity, moments in times.items():
        first = visits[identity, None] = None
        for taken in sorted(filter(None, moments)):
            first = visits[identity, taken] = first if first and is_same_visit(first, taken) else taken
    return visits


def _unused(stem: str, used: set[str]) -> str:
    name, number = stem, 1
    while name.casefold() in used:
        number += 1
        name = f"{stem}-{number}"
    used.add(name.casefold())
    return name


def _load_picture(scratch: Path, stem: str, size: tuple[int, int]) -> Picture:
    return Picture(size, (scratch / f"{stem}.jpg").read_bytes(), (scratch / f"{stem}.png").read_bytes() or None)


def _write_masks(graded: GradedImage, folder: Path, stem: str) -> None:
    """White on black, at the source's size. An image that was not graded gets empty masks."""
    layers = Image.open(io.BytesIO(graded.masks)) if graded.masks else Image.new("RGB", (1, 1))
    for name, layer in zip(MASKS, layers.split(), strict=False):
        mask = layer.resize(graded.size, Image.Resampling.BILINEAR).point(lambda value: 255 * (value > 127))
        mask.save(folder / f"{stem}.{name}.png")
