"""A PACS export. The manifest gets codes in place of patient IDs and dates."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dicom_node import MAX_FRAMES, DicomError, Header, ObjectKind, read_dataset
from dicom_node.objects.dataset import text
from dicom_node.objects.header import header_of
from reports import is_own_object
from rop_clinical import Laterality
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import ManifestRow
from rop_worker.records.exams.grouping import ExamKey, group_into_exams, taken_at
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class ExportedImage:
    """A frame of the export, with the details by which a sheet of grades may name it."""

    row: ManifestRow
    name: PurePosixPath = field(repr=False)
    patient_id: str = field(repr=False)
    accession: str = field(repr=False)
    visit: str  # A code for the patient and the day, which may have several exams.
    days: frozenset[date] = field(repr=False)  # Of the visit and of the picture, which midnight may part.


class _File(NamedTuple):
    header: Header
    site: str
    accession: str


class _Codes(NamedTuple):
    """The codes that stand for an exam's identifiers in the manifest."""

    patient: str
    joined: str  # The name that a split keeps the patient with.
    visit: str
    exam: str = ""


def read_export(source: ImportSource, notes: Notes) -> list[ExportedImage]:
    """Return every frame of every DICOM photograph, in the exam that the service would put it in."""
    files = {}
    for name, path in source.files.items():
        if name.name.upper() != "DICOMDIR":
            file = _read(path, notes)
            if file:
                files[name] = file
    if not files:
        raise UserError(f"{source.path} holds no DICOM photograph")
    exams = group_into_exams({name: file.header for name, file in files.items()})
    codes = _codes({exams[name]: file.header for name, file in files.items()})
    # Two cameras may spell one hospital differently, and an exam is at one site.
    sites = {exams[name]: file.site for name, file in reversed(files.items()) if file.site}

    images = []
    for name, file in files.items():
        exam = exams[name]
        header = file.header
        day_of_visit = exam.visit if taken_at(header) else None
        days = frozenset(filter(None, (day_of_visit, header.acquisition_date)))
        for number, side in enumerate(header.lateralities, 1):
            eye = Laterality(side) if side else None
            row = ManifestRow(
                source.files[name],
                codes[exam].patient,
                frame=number,
                exam=codes[exam].exam,
                eye=eye,
                site=sites.get(exam, ""),
                camera=header.model_name or header.manufacturer,
                joined=codes[exam].joined,
            )
            images.append(ExportedImage(row, name, header.patient_id, file.accession, codes[exam].visit, days))
    return images


def code(*details: object) -> str:
    """Return a hash that is the same in every export, so that an infant stays one patient when manifests are merged."""
    return hashlib.sha256("\0".join(map(str, details)).casefold().encode()).hexdigest()[:12]


def _read(path: Path, notes: Notes) -> _File | None:
    try:
        dataset = read_dataset(path)
    except (DicomError, OSError):
        notes.add("Files left out, because they are not DICOM or are damaged", path)
        return None
    header = header_of(dataset)
    if header.kind is not ObjectKind.STILL_IMAGE or is_own_object(dataset) or header.frames > MAX_FRAMES:
        notes.add("DICOM files left out, because they are reports, videos or otherwise not photographs", path)
        return None
    if not header.patient_id:
        notes.add("Files with no patient ID, each study counted as its own patient", path)
    return _File(header, text(dataset, "InstitutionName"), text(dataset, "AccessionNumber"))


def _codes(exams: Mapping[ExamKey, Header]) -> dict[ExamKey, _Codes]:
    """Return each exam's codes. An exam has its visit's code, unless that visit has several exams."""
    issuers: dict[str, set[str]] = defaultdict(set)
    for exam in exams:
        if exam.issuer:
            issuers[exam.patient_id.casefold()].add(exam.issuer.casefold())

    visits = {}
    for exam, header in exams.items():
        infant = code(exam.patient_id or exam.study_uid)
        occasion = exam.visit if taken_at(header) else exam.study_uid
        patient = f"p-{infant}"
        visit = f"e-{code(infant, occasion)}"
        # One camera writes the issuer and another does not, so it counts only where an ID has two.
        if len(issuers[exam.patient_id.casefold()]) > 1:
            visits[exam] = _Codes(f"p-{code(patient, exam.issuer)}", patient, f"e-{code(visit, exam.issuer)}")
        else:
            visits[exam] = _Codes(patient, "", visit)

    exams_in = Counter(visits.values())
    codes = {}
    for exam, of_visit in visits.items():
        exam_code = of_visit.visit
        if exams_in[of_visit] > 1:
            exam_code = f"e-{code(of_visit.visit, exam.study_uid)}"
        codes[exam] = of_visit._replace(exam=exam_code)
    return codes
