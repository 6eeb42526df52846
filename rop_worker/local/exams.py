"""Finding the exams among some files on disk, for `rop grade`, which has no ledger and no PACS."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from dicom_node import Header, ObjectKind, read_dataset
from reports import is_own_object
from rop_clinical import Laterality
from rop_clinical.record import Examined, believed_time
from rop_worker.files.finding import NO_IMAGE_CLASSES, find_files, header_of_file, in_full
from rop_worker.files.photographs import is_photograph
from rop_worker.files.sides import OwnNames, side_from_name, side_of_folder
from rop_worker.local.typed_patient import TypedPatient
from rop_worker.records.exams.grouping import (
    ExamKey,
    group_into_exams,
    sharing_a_study,
    taken_at,
)
from rop_worker.text.errors import UserError

_RECENT = timedelta(days=365)


@dataclass(frozen=True)
class LocalFile:
    """A file that is to be graded, or listed as not graded."""

    path: Path
    header: Header | None  # None unless it is DICOM.
    stem: str  # Unique among the files of one command, so that outputs never overwrite each other.

    def side(self, own: OwnNames) -> Laterality | None:
        """Return the side that its name or its folder gives, even if that is the current folder."""
        return side_from_name(in_full(self.path), own)


@dataclass
class LocalExam:
    """The files that are reported together."""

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
        """Return what its DICOM files and the person who typed its details call the infant."""
        patient_ids = {header.patient_id for header in self.headers}
        names = {header.patient_name for header in self.headers}
        if typed:
            patient_ids.add(typed.patient_id)
            names.add(typed.details.name or "")
        return OwnNames(tuple(patient_ids), tuple(names))


def find_exams(paths: Sequence[Path], *, each: bool, passed_over: Callable[[Path], None]) -> list[LocalExam]:
    """Group DICOM files by study, patient and visit, and the rest by folder, or together if named one by one."""
    files = []
    stems: set[str] = set()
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
    # A file that counts against several exams comes last, so that it gives its name to none of them.
    for file in sorted(files, key=lambda file: len(owners[file.path]) > 1):
        for owner in owners[file.path]:
            key = owner if isinstance(owner, ExamKey) else None
            exams.setdefault(owner, LocalExam(file.stem, key)).files.append(file)
    for key in sharing_a_study(set(keys.values())):
        exams[key].shared_study = True
    return _oldest_first(list(exams.values()))


def _owners(paths: Sequence[Path], keys: Mapping[Path, ExamKey], named: set[Path]) -> dict[Path, list[Hashable]]:
    """Return the exams of each file. An exam is known by its key or, if it has no DICOM file, by its folder.

    A photograph joins the exam beside it, if there is just one. A file that cannot be graded counts against each exam
    that it may be of. `named` holds the paths that the user gave one by one.
    """

    def folder_of(path: Path) -> Path | None:
        """Files that were named one by one belong together, and a folder such as "OD" is part of its parent."""
        if path in named:
            return None
        if side_of_folder(path.parent) is not None:
            return path.parent.parent
        return path.parent

    owners: dict[Path, list[Hashable]] = {}
    # The exams in each folder, and those anywhere under it. The inner dictionaries are sets that keep their order.
    beside: defaultdict[Path | None, dict[Hashable, None]] = defaultdict(dict)
    below: defaultdict[Path, dict[Hashable, None]] = defaultdict(dict)

    def assign(path: Path, owner: Hashable) -> None:
        owners[path] = [owner]
        beside[folder_of(path)][owner] = None
        for folder in path.parents:
            below[folder][owner] = None

    def exams_near(path: Path) -> list[Hashable]:
        if beside[folder_of(path)]:
            return list(beside[folder_of(path)])
        nearest = next((below[folder] for folder in path.parents if below[folder]), {})
        if len(nearest) == 1:
            return list(nearest)
        return [folder_of(path)]

    for path, key in keys.items():
        assign(path, key)
    for path in paths:
        if path not in keys and _is_photograph(path):
            neighbours = list(beside[folder_of(path)])
            owner = neighbours[0] if len(neighbours) == 1 else folder_of(path)
            assign(path, owner)
    for path in paths:
        if path not in owners:
            owners[path] = exams_near(path)
    return owners


def _oldest_first(exams: list[LocalExam]) -> list[LocalExam]:
    """Sort each patient's exams by their believed time, within the places that they hold in the list."""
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
    """Return the stem, with a number if it has been used, and add the result to `used`."""
    name = stem
    number = 1
    while name.casefold() in used:
        number += 1
        name = f"{stem}-{number}"
    used.add(name.casefold())
    return name
